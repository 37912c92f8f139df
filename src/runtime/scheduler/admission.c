// Admission and preemption: which replies run, and the memory for their state.
#include <stdlib.h>

#include "prompt_cache/prompt_cache.h"
#include "runtime/scheduler/state.h"
#include "runtime/step/layer_major.h"

void moe_save_reply(moe_scheduler *self, moe_reply *reply, bool checkpoint) {
    moe_prompt_cache *cache = self->engine->prompt_cache;
    if (!cache)
        return;
    moe_scheduler_leave(self);
    moe_sequence_save(reply->sequence, checkpoint);
    moe_scheduler_come_back(self);
    moe_prompt_cache_take_note(cache, &reply->cache_note);
}

void moe_end_phase(moe_scheduler *self, moe_reply *reply, bool decoding) {
    *(decoding ? &reply->decode : &reply->prefill) =
        moe_meter_since(self->engine, reply->phase_start);
    reply->phase_start = moe_meter_read(self->engine);
}

// The link to an idle sequence, or else the list's last.
static moe_sequence **idle_link(moe_scheduler *self, const moe_sequence *sequence) {
    moe_sequence **link = &self->idle;
    while (*link && *link != sequence)
        link = &(*link)->next;
    return link;
}

void moe_end_idleness(moe_scheduler *self, moe_sequence *sequence) {
    moe_sequence **link = idle_link(self, sequence);
    if (*link)
        *link = sequence->next;
    sequence->next = NULL;
}

void moe_free_discarded(moe_scheduler *self) {
    while (self->discarded) {
        moe_sequence *sequence = self->discarded;
        self->discarded = sequence->next;
        moe_sequence_clear(sequence);
        free(sequence);
    }
}

// State that no reply is using can be computed again, so it goes first.
bool moe_reclaim_state(moe_scheduler *self) {
    moe_sequence *oldest = self->idle;
    if (self->discarded) {
        moe_free_discarded(self);
        return true;
    }
    if (oldest) {
        moe_end_idleness(self, oldest);
        moe_sequence_clear(oldest);
    }
    return oldest;
}

void moe_scheduler_drop_idle(moe_scheduler *scheduler) {
    while (moe_reclaim_state(scheduler))
        continue;
}

bool moe_scheduler_make_room(moe_scheduler *scheduler, moe_sequence *sequence, size_t length,
                             moe_error *error) {
    moe_scheduler_lock(scheduler);
    moe_end_idleness(scheduler, sequence);
    moe_sequence_clear(sequence);
    moe_error shortage;
    do
        shortage = (moe_error){0};
    while (!moe_sequence_reserve(sequence, length, &shortage) &&
           shortage.status == MOE_ERROR_MEMORY && moe_reclaim_state(scheduler));
    *idle_link(scheduler, NULL) = sequence;
    moe_scheduler_unlock(scheduler);
    *error = shortage;
    return !moe_failed(error);
}

void moe_unlist_reply(moe_scheduler *self, moe_reply *reply, moe_ending ending) {
    moe_reply **link = &self->replies;
    while (*link != reply)
        link = &(*link)->next;
    *link = reply->next;
    *idle_link(self, NULL) = reply->sequence;
    *(reply->running ? &self->status.running : &self->status.waiting) -= 1;
    moe_reply_end(reply, ending);
    moe_update_claim(self, reply);
    pthread_cond_broadcast(&self->news);
}

void moe_finish_reply(moe_scheduler *self, moe_reply *reply, moe_ending ending) {
    moe_layer_major_drop(reply->sequence);
    moe_drop_images(self, reply);
    if (reply->begun)
        moe_end_phase(self, reply, moe_reply_length(reply) > 0);
    if (reply->running)
        moe_save_reply(self, reply, true);
    moe_unlist_reply(self, reply, ending);
}

static void set_running(moe_scheduler *self, moe_reply *reply, bool running) {
    reply->running = running;
    self->status.running += running ? 1 : -1;
    self->status.waiting -= running ? 1 : -1;
}

// Its tokens are run again later, which gives the same bits and so the same reply.
static void preempt(moe_scheduler *self, moe_reply *reply) {
    moe_save_reply(self, reply, true);
    moe_sequence_clear(reply->sequence);
    moe_drop_images(self, reply);
    moe_drafts_drop(&reply->drafts);
    set_running(self, reply, false);
}

static moe_reply *youngest_running(const moe_scheduler *self) {
    moe_reply *youngest = NULL;
    for (moe_reply *reply = self->replies; reply && reply->running; reply = reply->next)
        youngest = reply;
    return youngest;
}

// It takes the place of the first that waits, so that those that run stay in front.
static void start(moe_scheduler *self, moe_reply **waiting, moe_reply **chosen) {
    moe_reply *reply = *chosen;
    *chosen = reply->next;
    reply->next = *waiting;
    *waiting = reply;
    moe_update_claim(self, reply);
    if (!reply->begun)
        reply->phase_start = moe_meter_read(self->engine);
    // The last token always runs, since its logits are needed.
    moe_sequence_keep_prefix(reply->sequence, reply->tokens.ids, reply->tokens.count - 1);
    reply->sequence->images = reply->images.count ? &reply->images : NULL;
    set_running(self, reply, true);
}

static void restore(moe_scheduler *self, moe_reply *reply) {
    enum { WORTH_A_CHECKPOINT = 2 * MOE_PAGE_POSITIONS };
    moe_prompt_cache *cache = self->engine->prompt_cache;
    moe_scheduler_leave(self);
    size_t known =
        moe_sequence_restore(reply->sequence, reply->tokens.ids, reply->tokens.count - 1);
    moe_scheduler_come_back(self);
    moe_prompt_cache_take_note(cache, &reply->cache_note);
    if (reply->begun)
        return;
    reply->begun = true;
    reply->cached_tokens = reply->prefilled = reply->sequence->length;
    // Two prompts have parted here, so a third may.
    if (known >= reply->cached_tokens + WORTH_A_CHECKPOINT)
        reply->checkpoints[reply->checkpoint_count++] = known;
}

static bool reserve(moe_scheduler *self, moe_reply *reply, moe_error *error) {
    if (reply->tokens.count <= reply->sequence->reserved)
        return true;
    moe_scheduler_leave(self);
    moe_sequence_reserve(reply->sequence, reply->tokens.count, error);
    moe_scheduler_come_back(self);
    return !moe_failed(error);
}

// For a reply that runs alone and still has no room, which other models may be holding.
static bool await_other_models(moe_scheduler *self) {
    moe_scheduler_leave(self);
    bool again = moe_shortage_relieved(self->engine->on_shortage);
    moe_scheduler_come_back(self);
    return again;
}

// When state runs short the youngest reply gives way, so the oldest can always finish. False if
// this one has none for now, and none after it may start.
static bool find_room(moe_scheduler *self, moe_reply *reply) {
    for (;;) {
        moe_error shortage = {0};
        if (reserve(self, reply, &shortage))
            return true;
        if (moe_reclaim_state(self))
            continue;
        moe_reply *youngest = youngest_running(self);
        if (youngest->microbatches)
            return false;
        bool waits = self->status.running == 1 && await_other_models(self);
        preempt(self, youngest);
        if (youngest != reply)
            continue;
        if (self->status.running || waits)
            return false;
        reply->error = shortage;
        moe_finish_reply(self, reply, MOE_ENDED_BY_ERROR);
        return true;
    }
}

static moe_reply *first_cancelled(const moe_scheduler *self) {
    moe_reply *reply = self->replies;
    while (reply && !(reply->cancelled && !reply->microbatches))
        reply = reply->next;
    return reply;
}

static bool can_step(const moe_scheduler *self, const moe_reply *reply) {
    return !reply->choosing_now && !reply->cancelled && !moe_failed(&reply->failure.error) &&
           moe_reply_may_step(self, reply);
}

// In a cluster the replies are spread over as many steps as there are ranks to work on them.
static size_t most_in_a_step(const moe_scheduler *self) {
    size_t replies = moe_min(self->status.running + self->status.waiting, moe_most_running(self));
    return moe_ceil_div(replies, moe_max(self->depth - 1, 1));
}

// A prefill's next chunk need not wait for the one before it to land.
static void admit_further_chunk(const moe_scheduler *self, moe_batch *batch) {
    moe_reply *least = NULL;
    for (moe_reply *reply = self->replies; reply && reply->running; reply = reply->next)
        if (reply->microbatches && can_step(self, reply) && moe_ready_tokens(reply) &&
            (!least || reply->microbatches < least->microbatches))
            least = reply;
    if (least)
        batch->replies[batch->microbatch.count++] = least;
}

// Replies with no step under way go first, or a long prompt would take every place.
void moe_admit(moe_scheduler *self, moe_batch *batch) {
    for (moe_reply *reply; (reply = first_cancelled(self));)
        moe_finish_reply(self, reply, MOE_ENDED_BY_CALLER);
    size_t *count = &batch->microbatch.count, most = most_in_a_step(self);
    *count = 0;
    for (moe_reply **link = &self->replies; *link && *count < most;) {
        bool starting = !(*link)->running;
        moe_reply **chosen = starting ? moe_next_to_start(self, link) : link;
        if (!chosen)
            break;
        if (starting)
            start(self, link, chosen);
        moe_reply *reply = *link;
        if (starting || (!reply->microbatches && can_step(self, reply))) {
            if (!find_room(self, reply))
                break;
            if (reply->ending)
                continue;
            if (starting)
                restore(self, reply);
            bool waits = moe_waits_for_image(self, reply);
            if (reply->ending)
                continue;
            if (!waits && !moe_prefills_by_layer(self, reply)) {
                if (reply->alone)
                    *count = 0, most = 1;
                batch->replies[(*count)++] = reply;
            }
        }
        link = &reply->next;
    }
    if (!*count)
        admit_further_chunk(self, batch);
}
