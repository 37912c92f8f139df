#include "cluster/leader.h"

#include <stdlib.h>
#include <string.h>

struct moe_lead {
    moe_engine *engine;
    moe_fault broken;
    moe_meter elsewhere;
    moe_flight *flights; // in the air, oldest first
    moe_order_part parts[MOE_MAX_SEQUENCES];
    int32_t *tokens; // a step's

    // The order that is waited for, and where its results go.
    moe_order *asked;
    moe_fault *asker_fault;
    const moe_step_hooks *hooks;
    moe_sink *state_sink;
    void *state_context;
};

static void land(moe_lead *self, const moe_fault *trouble) {
    moe_flight *flight = self->flights;
    self->flights = flight->next;
    flight->landed = true;
    flight->torn = moe_failed(trouble);
    if (flight->torn && !moe_failed(&flight->fault))
        flight->fault = *trouble;
}

static bool take_result(moe_lead *self, const moe_order *result) {
    moe_engine *engine = self->engine;
    const moe_architecture *shape = &engine->model->architecture;
    const moe_step_hooks *hooks = self->flights ? &self->flights->hooks : self->hooks;
    moe_fault *fault = self->flights ? &self->flights->fault : self->asker_fault;
    if (result->kind == MOE_RESULT_STATE) {
        char bytes[MOE_STATE_PIECE];
        if (!moe_order_take(engine->ring, result, 0, bytes, sizeof bytes, &self->broken))
            return false;
        if (!moe_failed(fault))
            self->state_sink(self->state_context, bytes, result->load_bytes[0], fault);
        return true;
    }
    if (!moe_order_take(engine->ring, result, 0, engine->logits, shape->vocabulary * sizeof(float),
                        &self->broken) ||
        !moe_order_take(engine->ring, result, 1, engine->hidden, shape->hidden * sizeof(float),
                        &self->broken))
        return false;
    if (moe_failed(fault))
        return true;
    if (result->kind == MOE_RESULT_CHOICE)
        hooks->take(hooks->context, result->count, &result->choice, fault);
    else
        hooks->sink(hooks->context, result->count, result->length, engine->logits, fault);
    return true;
}

static bool arrived(void *context, moe_fault *broken) {
    moe_lead *self = context;
    moe_order order;
    moe_fault trouble;
    if (!moe_order_receive(self->engine->ring, &order, &trouble, broken))
        return false;
    if (order.kind >= MOE_RESULT_CHOICE)
        return take_result(self, &order);
    if (order.kind == MOE_ORDER_STEP) {
        moe_meter_add(&self->elsewhere, &order.spent);
        land(self, &trouble);
        return true;
    }
    *self->asked = order;
    self->asked = NULL;
    if (order.failed && !moe_failed(self->asker_fault))
        *self->asker_fault = trouble;
    return true;
}

void moe_lead_listen(moe_lead *lead) {
    if (!moe_failed(&lead->broken) && arrived(lead, &lead->broken))
        return;
    while (lead->flights)
        land(lead, &lead->broken);
}

bool moe_lead_idle(const moe_lead *lead) {
    return !lead->flights;
}

const moe_meter *moe_lead_spent(const moe_lead *lead) {
    return &lead->elsewhere;
}

static void send(moe_lead *self, const moe_order *order, const void *const *loads) {
    if (!moe_failed(&self->broken))
        moe_order_send(self->engine->ring, order, loads, NULL, &(moe_ring_meanwhile){arrived, self},
                       &self->broken);
}

void moe_lead_tell(moe_lead *lead, const moe_order *order, const void *load) {
    send(lead, order, (const void *[MOE_ORDER_LOADS]){load});
}

bool moe_lead_ask(moe_lead *lead, moe_order *order, const void *load, moe_fault *fault) {
    moe_order sent;
    memcpy(&sent, order, sizeof sent);
    lead->asked = order;
    lead->asker_fault = fault;
    moe_lead_tell(lead, &sent, load);
    while (lead->asked && !moe_failed(&lead->broken))
        moe_lead_listen(lead);
    if (lead->asked && !moe_failed(fault))
        *fault = lead->broken;
    lead->asked = NULL;
    lead->asker_fault = NULL;
    return !moe_failed(fault);
}

void moe_lead_step(moe_lead *lead, moe_flight *flight) {
    size_t rows = 0;
    for (size_t i = 0; i < flight->count; rows += flight->parts[i++].count) {
        const moe_step_part *part = &flight->parts[i];
        moe_order_part *sent = &lead->parts[i];
        sent->sequence = (uintptr_t)part->sequence;
        sent->length = part->sequence->length - part->count;
        sent->count = part->count;
        sent->outputs = part->outputs;
        sent->chooses = part->choosing;
        if (part->choosing)
            sent->choosing = *part->choosing;
        memcpy(lead->tokens + rows, part->tokens, part->count * sizeof(int32_t));
    }
    moe_flight **end = &lead->flights;
    while (*end)
        end = &(*end)->next;
    *end = flight;
    flight->next = NULL;
    flight->landed = false;

    moe_order order;
    moe_order_init(&order, MOE_ORDER_STEP, NULL);
    order.flag = flight->hooks.hidden;
    order.load_bytes[0] = flight->count * sizeof *lead->parts;
    order.load_bytes[1] = rows * sizeof(int32_t);
    order.load_bytes[2] = rows * moe_flow_width(&lead->engine->model->architecture) * sizeof(float);
    send(lead, &order, (const void *[]){lead->parts, lead->tokens, lead->engine->residual});
}

bool moe_lead_project(moe_lead *lead, const float *hidden, size_t first, size_t count,
                      const moe_step_hooks *hooks, moe_fault *fault) {
    moe_order order;
    moe_order_init(&order, MOE_ORDER_PROJECT, NULL);
    order.flag = hooks->hidden;
    order.length = first;
    order.count = count;
    order.load_bytes[0] = count * lead->engine->model->architecture.hidden * sizeof(float);
    // The sink may write where `hidden` lies, and can be called before the sending is over.
    memcpy(lead->engine->residual, hidden, order.load_bytes[0]);
    lead->hooks = hooks;
    return moe_lead_ask(lead, &order, lead->engine->residual, fault);
}

bool moe_lead_visit(moe_lead *lead, const moe_sequence *sequence, moe_sink *sink, void *context,
                    moe_fault *fault) {
    moe_order order;
    moe_order_init(&order, MOE_ORDER_VISIT, sequence);
    lead->state_sink = sink;
    lead->state_context = context;
    return moe_lead_ask(lead, &order, NULL, fault);
}

moe_lead *moe_lead_open(moe_engine *engine, moe_fault *fault) {
    moe_lead *lead = calloc(1, sizeof *lead);
    if (!lead || !(lead->tokens = calloc(engine->plan.chunk, sizeof(int32_t)))) {
        free(lead);
        moe_fail_memory(fault);
        return NULL;
    }
    lead->engine = engine;
    moe_order hello;
    moe_order_init(&hello, MOE_ORDER_HELLO, NULL);
    hello.traits = engine->traits;
    if (!moe_lead_ask(lead, &hello, NULL, fault)) {
        moe_lead_close(lead);
        return NULL;
    }
    engine->traits = hello.traits;
    return lead;
}

void moe_lead_close(moe_lead *lead) {
    if (!lead)
        return;
    moe_order stop;
    moe_order_init(&stop, MOE_ORDER_STOP, NULL);
    moe_lead_tell(lead, &stop, NULL);
    free(lead->tokens);
    free(lead);
}
