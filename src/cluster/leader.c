#include "cluster/leader.h"

#include <stdlib.h>
#include <string.h>

struct moe_leader {
    moe_engine *engine;
    moe_error broken;
    moe_meter elsewhere;
    moe_microbatch *microbatches; // in flight, oldest first
    moe_message_part parts[MOE_MAX_SEQUENCES];
    int32_t *tokens; // a step's

    // The command that is waited for, and where its results go.
    moe_message *asked;
    moe_error *asker_error;
    const moe_step_hooks *hooks;
    moe_sink *state_sink;
    void *state_context;
};

static void land(moe_leader *self, const moe_error *trouble) {
    moe_microbatch *microbatch = self->microbatches;
    self->microbatches = microbatch->next;
    microbatch->landed = true;
    microbatch->torn = moe_failed(trouble);
    if (microbatch->torn && !moe_failed(&microbatch->error))
        microbatch->error = *trouble;
}

static bool take_result(moe_leader *self, const moe_message *message) {
    moe_engine *engine = self->engine;
    const moe_architecture *shape = &engine->model->architecture;
    const moe_step_hooks *hooks = self->microbatches ? &self->microbatches->hooks : self->hooks;
    moe_error *error = self->microbatches ? &self->microbatches->error : self->asker_error;
    if (message->kind == MOE_RESULT_STATE) {
        char bytes[MOE_STATE_PIECE];
        if (!moe_message_take(engine->ring, message, 0, bytes, sizeof bytes, &self->broken))
            return false;
        if (!moe_failed(error))
            self->state_sink(self->state_context, bytes, message->payload_bytes[0], error);
        return true;
    }
    if (!moe_message_take(engine->ring, message, 0, engine->logits,
                          shape->vocabulary * sizeof(float), &self->broken) ||
        !moe_message_take(engine->ring, message, 1, engine->hidden, shape->hidden * sizeof(float),
                          &self->broken))
        return false;
    if (moe_failed(error))
        return true;
    if (message->kind == MOE_RESULT_CHOICE)
        hooks->take(hooks->context, message->result.part, &message->result.choice, error);
    else
        hooks->sink(hooks->context, message->result.part, message->result.position, engine->logits,
                    error);
    return true;
}

static bool arrived(void *context, moe_error *broken) {
    moe_leader *self = context;
    moe_message message;
    moe_error trouble;
    if (!moe_message_receive(self->engine->ring, &message, &trouble, broken))
        return false;
    if (message.kind >= MOE_RESULT_CHOICE)
        return take_result(self, &message);
    if (message.kind == MOE_MESSAGE_STEP) {
        moe_meter_add(&self->elsewhere, &message.step.spent);
        land(self, &trouble);
        return true;
    }
    *self->asked = message;
    self->asked = NULL;
    if (message.failed && !moe_failed(self->asker_error))
        *self->asker_error = trouble;
    return true;
}

void moe_leader_listen(moe_leader *leader) {
    if (!moe_failed(&leader->broken) && arrived(leader, &leader->broken))
        return;
    while (leader->microbatches)
        land(leader, &leader->broken);
}

bool moe_leader_idle(const moe_leader *leader) {
    return !leader->microbatches;
}

const moe_meter *moe_leader_spent(const moe_leader *leader) {
    return &leader->elsewhere;
}

static void send(moe_leader *self, const moe_message *message, const void *const *payloads) {
    if (!moe_failed(&self->broken))
        moe_message_send(self->engine->ring, message, payloads, NULL,
                         &(moe_ring_meanwhile){arrived, self}, &self->broken);
}

void moe_leader_tell(moe_leader *leader, const moe_message *message, const void *payload) {
    send(leader, message, (const void *[MOE_MESSAGE_PAYLOADS]){payload});
}

bool moe_leader_ask(moe_leader *leader, moe_message *message, const void *payload,
                    moe_error *error) {
    moe_message sent;
    memcpy(&sent, message, sizeof sent);
    leader->asked = message;
    leader->asker_error = error;
    moe_leader_tell(leader, &sent, payload);
    while (leader->asked && !moe_failed(&leader->broken))
        moe_leader_listen(leader);
    if (leader->asked && !moe_failed(error))
        *error = leader->broken;
    leader->asked = NULL;
    leader->asker_error = NULL;
    return !moe_failed(error);
}

void moe_leader_step(moe_leader *leader, moe_microbatch *microbatch) {
    size_t rows = 0;
    for (size_t i = 0; i < microbatch->count; rows += microbatch->parts[i++].count) {
        const moe_step_part *part = &microbatch->parts[i];
        moe_message_part *sent = &leader->parts[i];
        sent->sequence = (uintptr_t)part->sequence;
        sent->length = part->sequence->length - part->count;
        sent->count = part->count;
        sent->outputs = part->outputs;
        sent->chooses = part->choosing;
        if (part->choosing)
            sent->choosing = *part->choosing;
        memcpy(leader->tokens + rows, part->tokens, part->count * sizeof(int32_t));
    }
    moe_microbatch **end = &leader->microbatches;
    while (*end)
        end = &(*end)->next;
    *end = microbatch;
    microbatch->next = NULL;
    microbatch->landed = false;

    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_STEP, NULL);
    message.step.hidden = microbatch->hooks.hidden;
    message.payload_bytes[0] = microbatch->count * sizeof *leader->parts;
    message.payload_bytes[1] = rows * sizeof(int32_t);
    if (!moe_layer_major_count(microbatch->parts->sequence))
        message.payload_bytes[2] =
            rows * moe_hidden_states_width(&leader->engine->model->architecture) * sizeof(float);
    send(leader, &message,
         (const void *[]){leader->parts, leader->tokens, leader->engine->residual});
}

bool moe_leader_project(moe_leader *leader, const float *hidden, size_t first, size_t count,
                        const moe_step_hooks *hooks, moe_error *error) {
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_PROJECT, NULL);
    message.project.hidden = hooks->hidden;
    message.project.position = first;
    message.project.rows = count;
    message.payload_bytes[0] = count * leader->engine->model->architecture.hidden * sizeof(float);
    // The sink may write where `hidden` lies, and can be called before the sending is over.
    memcpy(leader->engine->residual, hidden, message.payload_bytes[0]);
    leader->hooks = hooks;
    return moe_leader_ask(leader, &message, leader->engine->residual, error);
}

bool moe_leader_visit(moe_leader *leader, const moe_sequence *sequence, moe_sink *sink,
                      void *context, moe_error *error) {
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_VISIT, sequence);
    leader->state_sink = sink;
    leader->state_context = context;
    return moe_leader_ask(leader, &message, NULL, error);
}

moe_leader *moe_leader_open(moe_engine *engine, moe_error *error) {
    moe_leader *leader = calloc(1, sizeof *leader);
    if (!leader || !(leader->tokens = calloc(engine->plan.chunk, sizeof(int32_t)))) {
        free(leader);
        moe_fail_memory(error);
        return NULL;
    }
    leader->engine = engine;
    moe_message greeting;
    moe_message_init(&greeting, MOE_MESSAGE_HELLO, NULL);
    greeting.hello = engine->traits;
    if (!moe_leader_ask(leader, &greeting, NULL, error)) {
        moe_leader_close(leader);
        return NULL;
    }
    engine->traits = greeting.hello;
    return leader;
}

void moe_leader_close(moe_leader *leader) {
    if (!leader)
        return;
    moe_message stop;
    moe_message_init(&stop, MOE_MESSAGE_STOP, NULL);
    moe_leader_tell(leader, &stop, NULL);
    free(leader->tokens);
    free(leader);
}
