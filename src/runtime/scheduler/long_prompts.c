// Long prompts are prefilled layer by layer, one at a time, between the other replies' steps.
#include "runtime/scheduler/state.h"
#include "runtime/step/layer_major.h"

// While a span is under way, a prompt of up to so many chunks takes ordinary steps beside it. A
// longer one would read more that way than by waiting for its own span.
enum { CHUNKS_BESIDE = 4 };

bool moe_prefills_by_layer(moe_scheduler *self, moe_reply *reply) {
    moe_sequence *sequence = reply->sequence;
    size_t left = moe_ready_tokens(reply);
    if (self->engine->layer_major)
        return moe_layer_major_count(sequence) || left > CHUNKS_BESIDE * self->engine->plan.chunk;
    if (left < 2)
        return false;
    moe_prefill_request request = {.sequence = sequence,
                                   .tokens = reply->tokens.ids + sequence->length,
                                   .count = left,
                                   .outputs = sequence->length + left == reply->tokens.count,
                                   .needed = {reply->checkpoints, reply->checkpoint_count},
                                   .optional = {reply->boundaries, reply->boundary_count}};
    moe_scheduler_leave(self);
    bool begun = moe_layer_major_begin(&request);
    moe_scheduler_come_back(self);
    return begun;
}

static moe_reply *owner_of_span(const moe_scheduler *self) {
    moe_reply *reply = self->engine->layer_major ? self->replies : NULL;
    while (reply && !moe_layer_major_count(reply->sequence))
        reply = reply->next;
    return reply;
}

static void advance(moe_scheduler *self, moe_reply *reply) {
    moe_error error = {0};
    double start = moe_now();
    moe_scheduler_leave(self);
    bool advanced = moe_layer_major_advance(self->engine, &error);
    moe_scheduler_come_back(self);
    self->span_credit -= moe_now() - start;
    if (!advanced) {
        reply->error = error;
        moe_finish_reply(self, reply, MOE_ENDED_BY_ERROR);
        return;
    }
    size_t reached = reply->sequence->length + moe_layer_major_progress(self->engine);
    reply->prefilled = moe_max(reply->prefilled, moe_min(reached, reply->request.prompt_count));
}

// After each step of the others the span gets as much time, and at least one tile.
void moe_give_span_its_turn(moe_scheduler *self, moe_batch *batch) {
    moe_reply *reply = owner_of_span(self);
    if (!reply || (batch->microbatch.count && self->span_credit <= 0))
        return;
    batch->microbatch.count = 0;
    if (moe_layer_major_progress(self->engine) < moe_layer_major_count(reply->sequence))
        advance(self, reply);
    else
        batch->replies[batch->microbatch.count++] = reply;
}
