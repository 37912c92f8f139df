#include "cluster/worker.h"

#include <stdlib.h>
#include <string.h>

#include "cluster/protocol.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/step/outputs.h"

// This rank's share of one of rank 0's sequences.
typedef struct replica {
    uintptr_t id;
    moe_sequence sequence;
    struct replica *next;
} replica;

typedef struct {
    moe_engine *engine;
    bool last;
    moe_error *broken; // the ring's failure
    replica *replicas;
    moe_meter reported;

    moe_message message;
    moe_error trouble; // the command's failure
    moe_message_part parts[MOE_MAX_SEQUENCES];
    int32_t *tokens; // room for the context
    char state[MOE_STATE_PIECE];
} worker;

static replica **link_to(worker *self, uintptr_t id) {
    replica **link = &self->replicas;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

static void forget(replica **link) {
    replica *gone = *link;
    if (!gone)
        return;
    *link = gone->next;
    moe_sequence_clear(&gone->sequence);
    free(gone);
}

// Cut to the length that it has on rank 0. It is shorter only after a step has failed here.
static moe_sequence *find(worker *self, uintptr_t id, size_t length) {
    replica **link = link_to(self, id);
    if (!*link && (*link = calloc(1, sizeof **link)))
        **link = (replica){.id = id, .sequence.engine = self->engine};
    if (!*link) {
        moe_fail_memory(&self->trouble);
        return NULL;
    }
    moe_sequence *sequence = &(*link)->sequence;
    if (sequence->length < length) {
        moe_fail(&self->trouble, MOE_ERROR_DEVICE, "an earlier step failed; send the prompt again");
        return NULL;
    }
    sequence->length = length;
    return sequence;
}

static bool send_result(worker *self, const moe_message *result, const void *first,
                        const void *second, moe_error *error) {
    if (!moe_message_send(self->engine->ring, result,
                          (const void *[MOE_MESSAGE_PAYLOADS]){first, second}, NULL, NULL,
                          self->broken))
        *error = *self->broken;
    return !moe_failed(error);
}

static bool send_choice(void *context, size_t part, const moe_choice *choice, moe_error *error) {
    moe_message message;
    moe_message_init(&message, MOE_RESULT_CHOICE, NULL);
    message.result.part = part;
    message.result.choice = *choice;
    return send_result(context, &message, NULL, NULL, error);
}

static bool wants_hidden(const moe_message *message) {
    return message->kind == MOE_MESSAGE_STEP ? message->step.hidden : message->project.hidden;
}

static bool send_logits(void *context, size_t part, size_t position, float *logits,
                        moe_error *error) {
    worker *self = context;
    const moe_architecture *shape = &self->engine->model->architecture;
    moe_message message;
    moe_message_init(&message, MOE_RESULT_LOGITS, NULL);
    message.result.part = part;
    message.result.position = position;
    message.payload_bytes[0] = shape->vocabulary * sizeof(float);
    message.payload_bytes[1] = wants_hidden(&self->message) ? shape->hidden * sizeof(float) : 0;
    return send_result(self, &message, logits, self->engine->hidden, error);
}

static bool send_state(void *context, const void *bytes, size_t length, moe_error *error) {
    moe_message message;
    moe_message_init(&message, MOE_RESULT_STATE, NULL);
    message.payload_bytes[0] = length;
    return send_result(context, &message, bytes, NULL, error);
}

static moe_step_hooks hooks_of(worker *self) {
    return (moe_step_hooks){.sink = send_logits,
                            .take = send_choice,
                            .context = self,
                            .hidden = wants_hidden(&self->message)};
}

static void step(worker *self) {
    size_t count = self->message.payload_bytes[0] / sizeof *self->parts;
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
    if (!moe_failed(&self->trouble) && !self->message.payload_bytes[2])
        moe_finish_tile(parts, &hooks, &self->trouble);
    else if (!moe_failed(&self->trouble))
        moe_forward(self->engine, parts, count, &hooks, &self->trouble);
    moe_meter spent = moe_meter_since(self->engine, self->reported);
    moe_meter_add(&self->reported, &spent);
    moe_meter_add(&self->message.step.spent, &spent);
}

static void restore(worker *self, moe_sequence *sequence) {
    moe_message *message = &self->message;
    moe_prompt_cache_restore(self->engine->prompt_cache, sequence, self->tokens,
                             message->restore.least);
    message->restore.least = moe_min(message->restore.least, sequence->length);
    message->restore.most = moe_max(message->restore.most, sequence->length);
}

static void open_span(worker *self, moe_sequence *sequence) {
    if (!moe_open_tiles(sequence, self->tokens, &self->message.span_shape))
        moe_fail_memory(&self->trouble);
}

static void execute_on(worker *self, moe_sequence *sequence) {
    moe_message *message = &self->message;
    if (message->kind == MOE_MESSAGE_RESERVE_DRAFTS)
        message->reserve.drafts_fit &=
            moe_sequence_allow_drafts(sequence, message->reserve.positions);
    else if (message->kind == MOE_MESSAGE_RESERVE)
        moe_sequence_reserve(sequence, message->reserve.positions, &self->trouble);
    else if (message->kind == MOE_MESSAGE_RETRACT)
        moe_sequence_retract(sequence, message->retract.rows, message->retract.kept);
    else if (message->kind == MOE_MESSAGE_SAVE)
        moe_sequence_save(sequence, message->save.checkpoint);
    else if (message->kind == MOE_MESSAGE_RESTORE)
        restore(self, sequence);
    else if (message->kind == MOE_MESSAGE_SPAN_OPEN)
        open_span(self, sequence);
    else if (message->kind == MOE_MESSAGE_SPAN_TILE)
        moe_run_tile(self->engine, message->span_tile, message->payload_bytes, &self->trouble);
    else if (message->kind == MOE_MESSAGE_VISIT)
        moe_sequence_visit_state(sequence, send_state, self, &self->trouble);
    else if (message->kind == MOE_MESSAGE_MTP_UPDATE && self->last)
        moe_mtp_apply_update(sequence, &message->mtp_update);
    else if (message->kind == MOE_MESSAGE_DRAFT && self->last)
        moe_mtp_serve_request(sequence, &message->draft_request, &self->trouble);
}

static void execute(worker *self) {
    moe_engine *engine = self->engine;
    moe_message *message = &self->message;
    if (message->kind == MOE_MESSAGE_HELLO) {
        moe_traits_merge(&message->hello, &engine->traits);
    } else if (message->kind == MOE_MESSAGE_STEP) {
        step(self);
    } else if (message->kind == MOE_MESSAGE_PROJECT && self->last) {
        moe_step_hooks hooks = hooks_of(self);
        moe_project_hidden(engine, engine->residual, message->project.position,
                           message->project.rows, &hooks, &self->trouble);
    } else if (message->kind == MOE_MESSAGE_SPAN_QUERY) {
        moe_answer_prefill_query(engine, &message->span_query);
    } else if (message->kind == MOE_MESSAGE_SPAN_DROP && engine->layer_major) {
        moe_layer_major_drop(engine->layer_major->sequence);
    } else if (message->kind == MOE_MESSAGE_CLEAR) {
        forget(link_to(self, message->sequence));
    } else if (message->sequence) {
        moe_sequence *sequence = find(self, message->sequence, message->length);
        if (sequence)
            execute_on(self, sequence);
    }
}

typedef struct {
    void *memory[MOE_MESSAGE_PAYLOADS];
    size_t capacity[MOE_MESSAGE_PAYLOADS];
} buffers;

static buffers buffers_for(worker *self) {
    const moe_engine *engine = self->engine;
    size_t tokens = moe_max(engine->plan.context, engine->plan.chunk) * sizeof(int32_t);
    size_t hidden_states =
        engine->plan.chunk * moe_hidden_states_width(&engine->model->architecture) * sizeof(float);
    switch (self->message.kind) {
    case MOE_MESSAGE_STEP:
        return (buffers){{self->parts, self->tokens, engine->residual},
                         {sizeof self->parts, tokens, hidden_states}};
    case MOE_MESSAGE_RESTORE:
    case MOE_MESSAGE_SPAN_OPEN:
        return (buffers){{self->tokens}, {tokens}};
    case MOE_MESSAGE_PROJECT:
    case MOE_MESSAGE_SPAN_TILE:
        return (buffers){{engine->residual}, {hidden_states}};
    case MOE_RESULT_STATE:
        return (buffers){{self->state}, {sizeof self->state}};
    default:
        return (buffers){{engine->speculation.embeddings},
                         {moe_mtp_update_bytes(&engine->model->architecture)}};
    }
}

static bool pass_on(worker *self, buffers payloads) {
    moe_message *message = &self->message;
    if (self->last && message->kind < MOE_MESSAGE_HELLO)
        return true;
    if (!message->failed && moe_failed(&self->trouble)) {
        size_t rank = moe_ring_rank(self->engine->ring);
        moe_error_prefix(&self->trouble, "rank %zu on %s", rank,
                         moe_ring_host(self->engine->ring, rank));
        message->failed = true;
    }
    if (message->failed || (self->last && message->kind != MOE_RESULT_STATE))
        memset(message->payload_bytes, 0, sizeof message->payload_bytes);
    return moe_message_send(self->engine->ring, message, (const void *const *)payloads.memory,
                            &self->trouble, NULL, self->broken);
}

static bool serve_one(worker *self) {
    moe_ring *ring = self->engine->ring;
    if (!moe_message_receive(ring, &self->message, &self->trouble, self->broken))
        return false;
    buffers payloads = buffers_for(self);
    for (size_t i = 0; i < MOE_MESSAGE_PAYLOADS; i++)
        if (!moe_message_take(ring, &self->message, i, payloads.memory[i], payloads.capacity[i],
                              self->broken))
            return false;
    if (!self->message.failed)
        execute(self);
    return !moe_failed(self->broken) && pass_on(self, payloads) &&
           self->message.kind != MOE_MESSAGE_STOP;
}

bool moe_worker_run(moe_engine *engine, moe_error *error) {
    worker self = {.engine = engine,
                   .last = moe_ring_rank(engine->ring) + 1 == moe_ring_size(engine->ring),
                   .broken = error,
                   .reported = moe_meter_read(engine),
                   .tokens =
                       calloc(moe_max(engine->plan.context, engine->plan.chunk), sizeof(int32_t))};
    if (!self.tokens)
        return moe_fail_memory(error);
    while (serve_one(&self))
        continue;
    while (self.replicas)
        forget(&self.replicas);
    free(self.tokens);
    return !moe_failed(error);
}
