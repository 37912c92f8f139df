// Backpressure on what replies hold beside their state: tokens, text and log-probabilities.
//
// Most replies may be as long as the context and are far shorter, so claiming each one's worst case
// would leave room for one at a time. Instead the worst case is kept free for the oldest reply, and
// the others share the rest. One that finds no room pauses, and is the oldest in the end.
#include "runtime/scheduler/state.h"

void moe_scheduler_limit_replies(moe_scheduler *scheduler, size_t bytes) {
    moe_scheduler_lock(scheduler);
    scheduler->reply_memory = bytes;
    moe_scheduler_unlock(scheduler);
}

size_t moe_scheduler_reply_limit(const moe_scheduler *scheduler) {
    return scheduler->reply_memory ? scheduler->reply_memory / 4 * 3 : SIZE_MAX;
}

void moe_count_reply_memory(moe_scheduler *self, moe_reply *reply) {
    size_t bytes = moe_reply_bytes(reply);
    self->reply_memory_used += bytes - reply->counted_bytes;
    reply->counted_bytes = bytes;
}

static size_t bytes_in_queue(const moe_scheduler *self) {
    size_t bytes = 0;
    for (const moe_reply *reply = self->replies; reply; reply = reply->next)
        bytes += reply->counted_bytes;
    return bytes;
}

bool moe_reply_may_grow(const moe_scheduler *self, const moe_reply *reply) {
    if (!self->reply_memory)
        return true;
    const moe_reply *oldest = self->replies;
    size_t used = self->reply_memory_used, kept_free = moe_scheduler_reply_limit(self);
    // The others may each be a step past their share. They wait for it, so it cannot wait for them.
    if (reply == oldest)
        return used < self->reply_memory || used == bytes_in_queue(self);
    return used + kept_free - moe_min(kept_free, oldest->counted_bytes) < self->reply_memory;
}

bool moe_replies_can_move(const moe_scheduler *self) {
    for (const moe_reply *reply = self->replies; reply; reply = reply->next)
        if (reply->cancelled || (reply == self->replies && moe_reply_may_grow(self, reply)))
            return true;
    return false;
}

void moe_scheduler_release(moe_scheduler *scheduler, moe_reply *reply) {
    if (!reply)
        return;
    moe_scheduler_lock(scheduler);
    scheduler->reply_memory_used -= reply->counted_bytes;
    pthread_cond_signal(&scheduler->work);
    moe_scheduler_unlock(scheduler);
    moe_reply_destroy(reply);
}
