// Claims on the memory for what replies hold beside their state: tokens, text and
// log-probabilities.
//
// A reply starts only once it has its claim, and keeps what it has used until it is released. One
// with log-probabilities claims all that it can come to need. Together those get three quarters, so
// that however slowly they are read, plain replies still start.
//
// A plain reply may be as long as the context and is mostly far shorter, so claiming its worst case
// would leave room for one at a time. It claims a place's share of a quarter, and more as it grows.
// The oldest may grow to the limit, and the others within that quarter: one that finds no room
// pauses, and is the oldest in the end.
#include "runtime/scheduler/state.h"

void moe_scheduler_limit_replies(moe_scheduler *scheduler, size_t bytes) {
    moe_scheduler_lock(scheduler);
    scheduler->reply_memory = bytes;
    moe_scheduler_unlock(scheduler);
}

size_t moe_scheduler_reply_limit(const moe_scheduler *scheduler) {
    return scheduler->reply_memory ? scheduler->reply_memory / 4 * 3 : SIZE_MAX;
}

static void set_claim(moe_scheduler *self, moe_reply *reply, size_t bytes) {
    self->claimed += bytes - reply->claimed_bytes;
    if (reply->request.logprobs)
        self->claimed_for_logprobs += bytes - reply->claimed_bytes;
    reply->claimed_bytes = bytes;
}

static size_t first_claim(const moe_scheduler *self, const moe_reply *reply) {
    return reply->request.logprobs ? reply->most_bytes
                                   : self->reply_memory / 4 / moe_most_running(self);
}

void moe_update_claim(moe_scheduler *self, moe_reply *reply) {
    size_t least = reply->ending || !self->reply_memory ? 0 : first_claim(self, reply);
    set_claim(self, reply, moe_max(moe_reply_bytes(reply), least));
}

static const moe_reply *oldest_plain(const moe_scheduler *self) {
    const moe_reply *reply = self->replies;
    while (reply && (reply->request.logprobs || !reply->claimed_bytes))
        reply = reply->next;
    return reply;
}

static bool plain_may_add(const moe_scheduler *self, const moe_reply *reply, size_t bytes) {
    const moe_reply *oldest = oldest_plain(self);
    size_t younger = 0;
    for (const moe_reply *other = oldest ? oldest->next : NULL; other; other = other->next)
        younger += other->request.logprobs ? 0 : other->claimed_bytes;
    return self->claimed + bytes <= self->reply_memory &&
           (reply == oldest || younger + bytes <= self->reply_memory / 4);
}

static bool has_room(const moe_scheduler *self, const moe_reply *reply) {
    return reply->request.logprobs || moe_reply_bytes(reply) < reply->claimed_bytes ||
           plain_may_add(self, reply, 1);
}

// Others may each be a step past their claim, or wait for the first reply's state. If none of them
// can move and none is about to be released, the first cannot wait for them.
static bool all_wait_for_the_first(const moe_scheduler *self) {
    size_t claimed = 0;
    for (const moe_reply *reply = self->replies; reply; reply = reply->next) {
        if (reply->running && has_room(self, reply))
            return false;
        claimed += reply->claimed_bytes;
    }
    return claimed == self->claimed;
}

static bool waits_for_logprobs(const moe_scheduler *self, const moe_reply *reply) {
    return reply->request.logprobs && !reply->claimed_bytes &&
           self->claimed_for_logprobs + reply->most_bytes > moe_scheduler_reply_limit(self);
}

bool moe_reply_may_step(const moe_scheduler *self, const moe_reply *reply) {
    if (!self->reply_memory)
        return true;
    if (reply->claimed_bytes)
        return has_room(self, reply) || (reply == self->replies && all_wait_for_the_first(self));
    size_t bytes = first_claim(self, reply);
    return reply->request.logprobs
               ? !waits_for_logprobs(self, reply) && self->claimed + bytes <= self->reply_memory
               : plain_may_add(self, reply, bytes);
}

moe_reply **moe_next_to_start(const moe_scheduler *self, moe_reply **waiting) {
    if (self->status.running == moe_most_running(self))
        return NULL;
    if (self->reply_memory && *waiting && waits_for_logprobs(self, *waiting))
        while (*waiting && (*waiting)->request.logprobs)
            waiting = &(*waiting)->next;
    return *waiting && moe_reply_may_step(self, *waiting) ? waiting : NULL;
}

bool moe_replies_can_move(moe_scheduler *self) {
    for (const moe_reply *reply = self->replies; reply; reply = reply->next)
        if (reply->cancelled || (reply->running && moe_reply_may_step(self, reply)))
            return true;
    moe_reply **waiting = &self->replies;
    while (*waiting && (*waiting)->running)
        waiting = &(*waiting)->next;
    return moe_next_to_start(self, waiting);
}

void moe_scheduler_release(moe_scheduler *scheduler, moe_reply *reply) {
    if (!reply)
        return;
    moe_scheduler_lock(scheduler);
    set_claim(scheduler, reply, 0);
    pthread_cond_signal(&scheduler->work);
    moe_scheduler_unlock(scheduler);
    moe_reply_destroy(reply);
}
