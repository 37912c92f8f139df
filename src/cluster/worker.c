#include "cluster/worker.h"

#include <stdlib.h>
#include <string.h>

#include "cluster/protocol.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/step/outputs.h"

// This rank's share of one of rank 0's sequences.
typedef struct twin {
    uintptr_t id;
    moe_sequence sequence;
    struct twin *next;
} twin;

typedef struct {
    moe_engine *engine;
    bool last;
    moe_fault *broken; // the ring's failure
    twin *twins;
    moe_meter reported;

    moe_message message;
    moe_fault trouble; // the order's failure
    moe_message_part parts[MOE_MAX_SEQUENCES];
    int32_t *tokens; // room for the context
    char state[MOE_STATE_PIECE];
} follower;

static twin **link_to(follower *self, uintptr_t id) {
    twin **link = &self->twins;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

static void forget(twin **link) {
    twin *gone = *link;
    if (!gone)
        return;
    *link = gone->next;
    moe_sequence_clear(&gone->sequence);
    free(gone);
}

// Cut to the length that it has on rank 0. It is shorter only after a step has failed here.
static moe_sequence *find(follower *self, uintptr_t id, size_t length) {
    twin **link = link_to(self, id);
    if (!*link && (*link = calloc(1, sizeof **link)))
        **link = (twin){.id = id, .sequence.engine = self->engine};
    if (!*link) {
        moe_fail_memory(&self->trouble);
        return NULL;
    }
    moe_sequence *sequence = &(*link)->sequence;
    if (sequence->length < length) {
        moe_fail(&self->trouble, MOE_FAULT_DEVICE, "an earlier step failed; send the prompt again");
        return NULL;
    }
    sequence->length = length;
    return sequence;
}

static bool send_result(follower *self, const moe_message *result, const void *first,
                        const void *second, moe_fault *fault) {
    if (!moe_message_send(self->engine->ring, result,
                          (const void *[MOE_MESSAGE_PAYLOADS]){first, second}, NULL, NULL,
                          self->broken))
        *fault = *self->broken;
    return !moe_failed(fault);
}

static bool send_choice(void *context, size_t part, const moe_choice *choice, moe_fault *fault) {
    moe_message result;
    moe_message_init(&result, MOE_RESULT_CHOICE, NULL);
    result.count = part;
    result.choice = *choice;
    return send_result(context, &result, NULL, NULL, fault);
}

static bool send_logits(void *context, size_t part, size_t position, float *logits,
                        moe_fault *fault) {
    follower *self = context;
    const moe_architecture *shape = &self->engine->model->architecture;
    moe_message result;
    moe_message_init(&result, MOE_RESULT_LOGITS, NULL);
    result.count = part;
    result.length = position;
    result.load_bytes[0] = shape->vocabulary * sizeof(float);
    result.load_bytes[1] = self->message.flag ? shape->hidden * sizeof(float) : 0;
    return send_result(self, &result, logits, self->engine->hidden, fault);
}

static bool send_state(void *context, const void *bytes, size_t length, moe_fault *fault) {
    moe_message result;
    moe_message_init(&result, MOE_RESULT_STATE, NULL);
    result.load_bytes[0] = length;
    return send_result(context, &result, bytes, NULL, fault);
}

static moe_step_hooks hooks_of(follower *self) {
    return (moe_step_hooks){
        .sink = send_logits, .take = send_choice, .context = self, .hidden = self->message.flag};
}

static void step(follower *self) {
    size_t count = self->message.load_bytes[0] / sizeof *self->parts;
    moe_step_part parts[MOE_MAX_SEQUENCES];
    for (size_t i = 0, row = 0; i < count; row += parts[i++].count) {
        const moe_message_part *sent = &self->parts[i];
        parts[i] = (moe_step_part){.sequence = find(self, sent->sequence, sent->length),
                                   .tokens = self->tokens + row,
                                   .count = sent->count,
                                   .outputs = sent->outputs,
                                   .choosing = sent->chooses ? &sent->choosing : NULL};
    }
    moe_step_hooks hooks = hooks_of(self);
    if (!moe_failed(&self->trouble))
        moe_forward(self->engine, parts, count, &hooks, &self->trouble);
    moe_meter spent = moe_meter_since(self->engine, self->reported);
    moe_meter_add(&self->reported, &spent);
    moe_meter_add(&self->message.spent, &spent);
}

static void restore(follower *self, moe_sequence *sequence) {
    moe_message *message = &self->message;
    moe_prompt_cache_restore(self->engine->prompt_cache, sequence, self->tokens, message->least);
    message->least = moe_min(message->least, sequence->length);
    message->most = moe_max(message->most, sequence->length);
}

static void obey_for(follower *self, moe_sequence *sequence) {
    moe_message *message = &self->message;
    if (message->kind == MOE_MESSAGE_RESERVE && message->flag)
        message->drafts_fit &= moe_sequence_allow_drafts(sequence, message->count);
    else if (message->kind == MOE_MESSAGE_RESERVE)
        moe_sequence_reserve(sequence, message->count, &self->trouble);
    else if (message->kind == MOE_MESSAGE_RETRACT)
        moe_sequence_retract(sequence, message->count, message->kept);
    else if (message->kind == MOE_MESSAGE_SAVE)
        moe_sequence_save(sequence, message->flag);
    else if (message->kind == MOE_MESSAGE_RESTORE)
        restore(self, sequence);
    else if (message->kind == MOE_MESSAGE_VISIT)
        moe_sequence_visit_state(sequence, send_state, self, &self->trouble);
    else if (message->kind == MOE_MESSAGE_MTP_UPDATE && self->last)
        moe_mtp_apply_update(sequence, &message->mtp_update);
    else if (message->kind == MOE_MESSAGE_DRAFT && self->last)
        moe_mtp_serve_request(sequence, &message->draft_request, &self->trouble);
}

static void obey(follower *self) {
    moe_engine *engine = self->engine;
    moe_message *message = &self->message;
    if (message->kind == MOE_MESSAGE_HELLO) {
        moe_traits_merge(&message->traits, &engine->traits);
    } else if (message->kind == MOE_MESSAGE_STEP) {
        step(self);
    } else if (message->kind == MOE_MESSAGE_PROJECT && self->last) {
        moe_step_hooks hooks = hooks_of(self);
        moe_project_hidden(engine, engine->residual, message->length, message->count, &hooks,
                           &self->trouble);
    } else if (message->kind == MOE_MESSAGE_CLEAR) {
        forget(link_to(self, message->sequence));
    } else if (message->sequence) {
        moe_sequence *sequence = find(self, message->sequence, message->length);
        if (sequence)
            obey_for(self, sequence);
    }
}

typedef struct {
    void *memory[MOE_MESSAGE_PAYLOADS];
    size_t capacity[MOE_MESSAGE_PAYLOADS];
} berths;

static berths berths_for(follower *self) {
    const moe_engine *engine = self->engine;
    size_t tokens = moe_max(engine->plan.context, engine->plan.chunk) * sizeof(int32_t);
    size_t hidden_states =
        engine->plan.chunk * moe_hidden_states_width(&engine->model->architecture) * sizeof(float);
    switch (self->message.kind) {
    case MOE_MESSAGE_STEP:
        return (berths){{self->parts, self->tokens, engine->residual},
                        {sizeof self->parts, tokens, hidden_states}};
    case MOE_MESSAGE_RESTORE:
        return (berths){{self->tokens}, {tokens}};
    case MOE_MESSAGE_PROJECT:
        return (berths){{engine->residual}, {hidden_states}};
    case MOE_RESULT_STATE:
        return (berths){{self->state}, {sizeof self->state}};
    default:
        return (berths){{engine->speculation.embeddings},
                        {moe_mtp_update_bytes(&engine->model->architecture)}};
    }
}

static bool pass_on(follower *self, berths loads) {
    moe_message *message = &self->message;
    if (self->last && message->kind < MOE_MESSAGE_HELLO)
        return true;
    if (!message->failed && moe_failed(&self->trouble)) {
        size_t rank = moe_ring_rank(self->engine->ring);
        moe_fault_prefix(&self->trouble, "rank %zu on %s", rank,
                         moe_ring_host(self->engine->ring, rank));
        message->failed = true;
    }
    if (message->failed || (self->last && message->kind != MOE_RESULT_STATE))
        memset(message->load_bytes, 0, sizeof message->load_bytes);
    return moe_message_send(self->engine->ring, message, (const void *const *)loads.memory,
                            &self->trouble, NULL, self->broken);
}

static bool serve_one(follower *self) {
    moe_ring *ring = self->engine->ring;
    if (!moe_message_receive(ring, &self->message, &self->trouble, self->broken))
        return false;
    berths loads = berths_for(self);
    for (size_t i = 0; i < MOE_MESSAGE_PAYLOADS; i++)
        if (!moe_message_take(ring, &self->message, i, loads.memory[i], loads.capacity[i],
                              self->broken))
            return false;
    if (!self->message.failed)
        obey(self);
    return !moe_failed(self->broken) && pass_on(self, loads) &&
           self->message.kind != MOE_MESSAGE_STOP;
}

bool moe_worker_run(moe_engine *engine, moe_fault *fault) {
    follower self = {
        .engine = engine,
        .last = moe_ring_rank(engine->ring) + 1 == moe_ring_size(engine->ring),
        .broken = fault,
        .reported = moe_meter_read(engine),
        .tokens = calloc(moe_max(engine->plan.context, engine->plan.chunk), sizeof(int32_t))};
    if (!self.tokens)
        return moe_fail_memory(fault);
    while (serve_one(&self))
        continue;
    while (self.twins)
        forget(&self.twins);
    free(self.tokens);
    return !moe_failed(fault);
}
