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

    moe_order order;
    moe_fault trouble; // the order's failure
    moe_order_part parts[MOE_MAX_SEQUENCES];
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

static bool send_result(follower *self, const moe_order *result, const void *first,
                        const void *second, moe_fault *fault) {
    if (!moe_order_send(self->engine->ring, result, (const void *[MOE_ORDER_LOADS]){first, second},
                        NULL, NULL, self->broken))
        *fault = *self->broken;
    return !moe_failed(fault);
}

static bool send_choice(void *context, size_t part, const moe_choice *choice, moe_fault *fault) {
    moe_order result;
    moe_order_init(&result, MOE_RESULT_CHOICE, NULL);
    result.count = part;
    result.choice = *choice;
    return send_result(context, &result, NULL, NULL, fault);
}

static bool send_logits(void *context, size_t part, size_t position, float *logits,
                        moe_fault *fault) {
    follower *self = context;
    const moe_architecture *shape = &self->engine->model->architecture;
    moe_order result;
    moe_order_init(&result, MOE_RESULT_LOGITS, NULL);
    result.count = part;
    result.length = position;
    result.load_bytes[0] = shape->vocabulary * sizeof(float);
    result.load_bytes[1] = self->order.flag ? shape->hidden * sizeof(float) : 0;
    return send_result(self, &result, logits, self->engine->hidden, fault);
}

static bool send_state(void *context, const void *bytes, size_t length, moe_fault *fault) {
    moe_order result;
    moe_order_init(&result, MOE_RESULT_STATE, NULL);
    result.load_bytes[0] = length;
    return send_result(context, &result, bytes, NULL, fault);
}

static moe_step_hooks hooks_of(follower *self) {
    return (moe_step_hooks){
        .sink = send_logits, .take = send_choice, .context = self, .hidden = self->order.flag};
}

static void step(follower *self) {
    size_t count = self->order.load_bytes[0] / sizeof *self->parts;
    moe_step_part parts[MOE_MAX_SEQUENCES];
    for (size_t i = 0, row = 0; i < count; row += parts[i++].count) {
        const moe_order_part *sent = &self->parts[i];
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
    moe_meter_add(&self->order.spent, &spent);
}

static void restore(follower *self, moe_sequence *sequence) {
    moe_order *order = &self->order;
    moe_prompt_cache_restore(self->engine->prompt_cache, sequence, self->tokens, order->least);
    order->least = moe_min(order->least, sequence->length);
    order->most = moe_max(order->most, sequence->length);
}

static void obey_for(follower *self, moe_sequence *sequence) {
    moe_order *order = &self->order;
    if (order->kind == MOE_ORDER_RESERVE && order->flag)
        order->drafts_fit &= moe_sequence_allow_drafts(sequence, order->count);
    else if (order->kind == MOE_ORDER_RESERVE)
        moe_sequence_reserve(sequence, order->count, &self->trouble);
    else if (order->kind == MOE_ORDER_RETRACT)
        moe_sequence_retract(sequence, order->count, order->kept);
    else if (order->kind == MOE_ORDER_SAVE)
        moe_sequence_save(sequence, order->flag);
    else if (order->kind == MOE_ORDER_RESTORE)
        restore(self, sequence);
    else if (order->kind == MOE_ORDER_VISIT)
        moe_sequence_visit_state(sequence, send_state, self, &self->trouble);
    else if (order->kind == MOE_ORDER_TEACH && self->last)
        moe_tutor_give(sequence, &order->lesson);
    else if (order->kind == MOE_ORDER_ASK && self->last)
        moe_tutor_put(sequence, &order->question, &self->trouble);
}

static void obey(follower *self) {
    moe_engine *engine = self->engine;
    moe_order *order = &self->order;
    if (order->kind == MOE_ORDER_HELLO) {
        moe_traits_merge(&order->traits, &engine->traits);
    } else if (order->kind == MOE_ORDER_STEP) {
        step(self);
    } else if (order->kind == MOE_ORDER_PROJECT && self->last) {
        moe_step_hooks hooks = hooks_of(self);
        moe_project_hidden(engine, engine->residual, order->length, order->count, &hooks,
                           &self->trouble);
    } else if (order->kind == MOE_ORDER_CLEAR) {
        forget(link_to(self, order->sequence));
    } else if (order->sequence) {
        moe_sequence *sequence = find(self, order->sequence, order->length);
        if (sequence)
            obey_for(self, sequence);
    }
}

typedef struct {
    void *memory[MOE_ORDER_LOADS];
    size_t capacity[MOE_ORDER_LOADS];
} berths;

static berths berths_for(follower *self) {
    const moe_engine *engine = self->engine;
    size_t tokens = moe_max(engine->plan.context, engine->plan.chunk) * sizeof(int32_t);
    size_t flow = engine->plan.chunk * moe_flow_width(&engine->model->architecture) * sizeof(float);
    switch (self->order.kind) {
    case MOE_ORDER_STEP:
        return (berths){{self->parts, self->tokens, engine->residual},
                        {sizeof self->parts, tokens, flow}};
    case MOE_ORDER_RESTORE:
        return (berths){{self->tokens}, {tokens}};
    case MOE_ORDER_PROJECT:
        return (berths){{engine->residual}, {flow}};
    case MOE_RESULT_STATE:
        return (berths){{self->state}, {sizeof self->state}};
    default:
        return (berths){{engine->speculation.embeddings},
                        {moe_lesson_bytes(&engine->model->architecture)}};
    }
}

static bool pass_on(follower *self, berths loads) {
    moe_order *order = &self->order;
    if (self->last && order->kind < MOE_ORDER_HELLO)
        return true;
    if (!order->failed && moe_failed(&self->trouble)) {
        size_t rank = moe_ring_rank(self->engine->ring);
        moe_fault_prefix(&self->trouble, "rank %zu on %s", rank,
                         moe_ring_host(self->engine->ring, rank));
        order->failed = true;
    }
    if (order->failed || (self->last && order->kind != MOE_RESULT_STATE))
        memset(order->load_bytes, 0, sizeof order->load_bytes);
    return moe_order_send(self->engine->ring, order, (const void *const *)loads.memory,
                          &self->trouble, NULL, self->broken);
}

static bool serve_one(follower *self) {
    moe_ring *ring = self->engine->ring;
    if (!moe_order_receive(ring, &self->order, &self->trouble, self->broken))
        return false;
    berths loads = berths_for(self);
    for (size_t i = 0; i < MOE_ORDER_LOADS; i++)
        if (!moe_order_take(ring, &self->order, i, loads.memory[i], loads.capacity[i],
                            self->broken))
            return false;
    if (!self->order.failed)
        obey(self);
    return !moe_failed(self->broken) && pass_on(self, loads) && self->order.kind != MOE_ORDER_STOP;
}

bool moe_follow(moe_engine *engine, moe_fault *fault) {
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
