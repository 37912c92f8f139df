// Images are encoded one at a time, between the other replies' steps, and shortly before their rows
// run. One whose rows the prompt cache holds is never encoded.
#include "runtime/room.h"
#include "runtime/scheduler/state.h"
#include "runtime/step/layer_major.h"

size_t moe_ready_tokens(const moe_reply *reply) {
    size_t length = reply->sequence->length;
    const moe_prompt_image *image = moe_next_unencoded(&reply->images, length);
    return (image ? moe_max(image->first, length) : reply->tokens.count) - length;
}

static void close_encoder(moe_scheduler *self) {
    moe_encoder_close(self->encoder);
    self->encoder = NULL;
    self->encoding = NULL;
}

void moe_drop_images(moe_scheduler *self, moe_reply *reply) {
    if (self->encoding == reply)
        close_encoder(self);
    moe_release_images(self->engine, &reply->images, SIZE_MAX);
    reply->sequence->images = NULL;
}

// Whether the replies' next turn may free some memory.
static bool others_move(const moe_scheduler *self, const moe_reply *reply) {
    for (const moe_reply *other = self->replies; other && other->running; other = other->next)
        if (other != reply &&
            (other->microbatches || (moe_ready_tokens(other) && moe_reply_may_step(self, other))))
            return true;
    return false;
}

static void open_encoder(moe_scheduler *self, moe_reply *reply, moe_prompt_image *image,
                         moe_error *error) {
    double start = moe_now();
    moe_scheduler_leave(self);
    moe_encoder *encoder = moe_encoder_open(self->engine, reply->images.tower, image, error);
    moe_scheduler_come_back(self);
    self->encoder = encoder;
    self->encoding = encoder ? reply : NULL;
    reply->image_seconds += moe_now() - start;
}

// Where weights stream, a prompt that is cut at an image reads them once more. So the images within
// reach of one prefill step or span are encoded first, as far as there is memory.
bool moe_waits_for_image(moe_scheduler *self, moe_reply *reply) {
    moe_engine *engine = self->engine;
    size_t length = reply->sequence->length,
           reach = engine->traits.streams ? MOE_MAX_SPAN : engine->plan.chunk;
    moe_release_images(engine, &reply->images, length);
    moe_prompt_image *image = moe_next_unencoded(&reply->images, length);
    if (!image || image->first >= length + reach || moe_layer_major_count(reply->sequence))
        return false;
    bool needed = image->first <= length;
    moe_error error = {0};
    if (!self->encoder)
        open_encoder(self, reply, image, &error);
    // State that no reply is using gives way: this model's first, and then the other models'.
    for (bool elsewhere = false; error.status == MOE_ERROR_MEMORY && needed && !elsewhere;) {
        if ((elsewhere = !moe_reclaim_state(self)) && !moe_room_reclaim_elsewhere(engine))
            break;
        error = (moe_error){0};
        open_encoder(self, reply, image, &error);
    }
    if (error.status == MOE_ERROR_MEMORY && (!needed || others_move(self, reply)))
        return needed;
    if (moe_failed(&error)) {
        reply->error = error;
        moe_finish_reply(self, reply, MOE_ENDED_BY_ERROR);
    }
    return true;
}

// After each step of the others the tower gets as much time, and at least one piece.
void moe_give_tower_its_turn(moe_scheduler *self, moe_batch *batch) {
    moe_reply *reply = self->encoding;
    if (!reply || (batch->microbatch.count && self->span_credit <= 0))
        return;
    batch->microbatch.count = 0;
    const moe_prompt_image *image = moe_encoder_image(self->encoder);
    moe_error error = {0};
    double start = moe_now();
    moe_scheduler_leave(self);
    moe_encoder_advance(self->encoder, &error);
    moe_scheduler_come_back(self);
    if (image->encoded)
        close_encoder(self);
    self->span_credit -= moe_now() - start;
    reply->image_seconds += moe_now() - start;
    reply->encoded_images += image->encoded;
    if (moe_failed(&error)) {
        reply->error = error;
        moe_finish_reply(self, reply, MOE_ENDED_BY_ERROR);
    }
}
