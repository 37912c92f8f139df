#include "runtime/scheduler.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/cache/prompt_cache.h"

// While others decode, a step takes at most so many prompt tokens, so that they keep moving.
enum { SHARED_PREFILL_ROWS = 256 };

// Drawing the cache's picture is cheap, but not beside a token on a GPU.
static const double PICTURE_PERIOD = 0.1;

struct moe_scheduler {
    moe_engine *engine;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work, news;
    moe_reply *replies;      // oldest first; those that run come before those that wait
    moe_sequence *idle;      // a list of those whose reply has ended, oldest first
    moe_sequence *discarded; // a list
    size_t borrowers;        // waiting or at work
    bool busy, stopping;     // busy: a step or a borrower has the engine
    moe_scheduler_status status;
    double next_picture;

    // The step: part i belongs to stepping[i].
    moe_reply **stepping;
    moe_step_part *parts;
    size_t part_count, most_parts, rows;
};

static size_t next_pause(const moe_reply *reply, size_t position) {
    return moe_prompt_cache_next_pause(reply->sequence->engine->prompt_cache, position,
                                       reply->marks, reply->mark_count);
}

// The tokens that the reply could take in the next step.
static size_t pending(const moe_reply *reply) {
    size_t length = reply->sequence->length;
    return moe_min(reply->tokens.count, next_pause(reply, length)) - length;
}

// Slow work on the engine is done without the lock, so that callers can come and go meanwhile.
static void leave(moe_scheduler *self) {
    self->busy = true;
    moe_scheduler_unlock(self);
}

static void come_back(moe_scheduler *self) {
    moe_scheduler_lock(self);
    self->busy = false;
}

static void save(moe_scheduler *self, moe_reply *reply, bool checkpoint) {
    moe_prompt_cache *cache = self->engine->prompt_cache;
    if (!cache)
        return;
    leave(self);
    moe_prompt_cache_save(cache, reply->sequence, checkpoint);
    come_back(self);
    moe_prompt_cache_take_note(cache, &reply->cache_note);
}

static void update_status(moe_scheduler *self, bool idle) {
    moe_scheduler_status *status = &self->status;
    status->meter = moe_meter_read(self->engine);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        status->state_bytes[tier] =
            self->engine->stage[tier].heap.depth * self->engine->stage[tier].heap.unit;
    if (idle || status->meter.clock >= self->next_picture) {
        moe_store_picture(self->engine->store, status->experts);
        self->next_picture = status->meter.clock + PICTURE_PERIOD;
    }
}

// Closes the account of the prefill or of the decoding, whichever was running.
static void end_phase(moe_scheduler *self, moe_reply *reply, bool decoding) {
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

static void end_idleness(moe_scheduler *self, moe_sequence *sequence) {
    moe_sequence **link = idle_link(self, sequence);
    if (*link)
        *link = sequence->next;
    sequence->next = NULL;
}

static void free_discarded(moe_scheduler *self) {
    while (self->discarded) {
        moe_sequence *sequence = self->discarded;
        self->discarded = sequence->next;
        moe_sequence_clear(sequence);
        free(sequence);
    }
}

// State that no reply is using can be computed again, so it goes first. False if there is none.
static bool reclaim(moe_scheduler *self) {
    moe_sequence *oldest = self->idle;
    if (self->discarded) {
        free_discarded(self);
        return true;
    }
    if (oldest) {
        end_idleness(self, oldest);
        moe_sequence_clear(oldest);
    }
    return oldest;
}

static void unlist(moe_scheduler *self, moe_reply *reply, moe_ending ending) {
    moe_reply **link = &self->replies;
    while (*link != reply)
        link = &(*link)->next;
    *link = reply->next;
    *idle_link(self, NULL) = reply->sequence;
    *(reply->running ? &self->status.running : &self->status.waiting) -= 1;
    moe_reply_end(reply, ending);
    pthread_cond_broadcast(&self->news);
}

static void finish(moe_scheduler *self, moe_reply *reply, moe_ending ending) {
    if (reply->begun)
        end_phase(self, reply, moe_reply_length(reply) > 0);
    if (reply->running)
        save(self, reply, true);
    unlist(self, reply, ending);
}

static void set_running(moe_scheduler *self, moe_reply *reply, bool running) {
    reply->running = running;
    self->status.running += running ? 1 : -1;
    self->status.waiting -= running ? 1 : -1;
}

// Its tokens are run again later, which gives the same bits and so the same reply.
static void preempt(moe_scheduler *self, moe_reply *reply) {
    save(self, reply, true);
    moe_sequence_clear(reply->sequence);
    moe_reply_pause(reply);
    set_running(self, reply, false);
}

static moe_reply *youngest_running(const moe_scheduler *self) {
    moe_reply *youngest = NULL;
    for (moe_reply *reply = self->replies; reply && reply->running; reply = reply->next)
        youngest = reply;
    return youngest;
}

static void start(moe_scheduler *self, moe_reply *reply) {
    if (!reply->begun)
        reply->phase_start = moe_meter_read(self->engine);
    // The last token always runs, since its logits are needed.
    moe_sequence_keep_prefix(reply->sequence, reply->tokens.ids, reply->tokens.count - 1);
    set_running(self, reply, true);
}

static void restore(moe_scheduler *self, moe_reply *reply) {
    enum { WORTH_A_CHECKPOINT = 2 * MOE_PAGE_POSITIONS };
    moe_prompt_cache *cache = self->engine->prompt_cache;
    leave(self);
    size_t known = moe_prompt_cache_restore(cache, reply->sequence, reply->tokens.ids,
                                            reply->tokens.count - 1);
    come_back(self);
    moe_prompt_cache_take_note(cache, &reply->cache_note);
    if (reply->begun)
        return;
    reply->begun = true;
    reply->cached_tokens = reply->prefilled = reply->sequence->length;
    // Two prompts have parted here, so a third may.
    if (known >= reply->cached_tokens + WORTH_A_CHECKPOINT)
        reply->marks[reply->mark_count++] = known;
}

// When state runs short the youngest reply gives way, so the oldest can always finish. False if
// this one did, and none after it may start.
static bool find_room(moe_scheduler *self, moe_reply *reply) {
    for (;;) {
        moe_fault shortage = {0};
        if (moe_sequence_reserve(reply->sequence, reply->tokens.count, &shortage))
            return true;
        if (reclaim(self))
            continue;
        moe_reply *youngest = youngest_running(self);
        preempt(self, youngest);
        if (youngest != reply)
            continue;
        if (self->status.running)
            return false;
        reply->fault = shortage;
        finish(self, reply, MOE_ENDED_BY_FAULT);
        return true;
    }
}

static moe_reply *first_cancelled(const moe_scheduler *self) {
    moe_reply *reply = self->replies;
    while (reply && !reply->cancelled)
        reply = reply->next;
    return reply;
}

// The list may change whenever the lock is let go, but a reply that runs stays in it.
static void admit(moe_scheduler *self) {
    for (moe_reply *reply; (reply = first_cancelled(self));)
        finish(self, reply, MOE_ENDED_BY_CALLER);
    for (self->part_count = 0; self->part_count < self->most_parts;) {
        moe_reply *reply =
            self->part_count ? self->stepping[self->part_count - 1]->next : self->replies;
        bool starting = reply && !reply->running;
        if (starting)
            start(self, reply);
        if (!reply || !find_room(self, reply))
            break;
        if (reply->ending)
            continue;
        if (starting)
            restore(self, reply);
        self->stepping[self->part_count++] = reply;
    }
}

// Every reply gets a row. The rest are shared evenly among the prompts, so a short one is never
// held up behind a long one.
static void share_rows(moe_scheduler *self) {
    size_t count = self->part_count, chunk = self->engine->plan.chunk, hungry = 0;
    for (size_t i = 0; i < count; i++) {
        const moe_reply *reply = self->stepping[i];
        self->parts[i] =
            (moe_step_part){reply->sequence, reply->tokens.ids + reply->sequence->length, 1, 0};
        hungry += pending(reply) > 1;
    }
    size_t spare = hungry < count ? moe_min(chunk - count, SHARED_PREFILL_ROWS) : chunk - count;
    // Chunks of one size: a short last one would read most experts again for a few tokens.
    if (count == 1) {
        size_t tokens = pending(self->stepping[0]);
        spare = moe_ceil_div(tokens, moe_ceil_div(tokens, chunk)) - 1;
    }
    for (self->rows = count; spare && hungry;) {
        size_t share = moe_max(spare / hungry, 1);
        hungry = 0;
        for (size_t i = 0; i < count; i++) {
            size_t wanted = pending(self->stepping[i]) - self->parts[i].count;
            size_t rows = moe_min(moe_min(wanted, share), spare);
            self->parts[i].count += rows;
            self->rows += rows;
            spare -= rows;
            hungry += wanted > rows;
        }
    }
    for (size_t i = 0; i < count; i++)
        self->parts[i].outputs = self->parts[i].sequence->length + self->parts[i].count ==
                                 self->stepping[i]->tokens.count;
}

static bool choose(void *context, size_t part, size_t position, float *logits, moe_fault *fault) {
    (void)position, (void)fault;
    const moe_scheduler *self = context;
    moe_reply_choose(self->stepping[part], logits);
    return true;
}

// After each layer. The step is given up once most of its rows are wanted no more.
static bool watch(void *context, const char *what, uint64_t done, uint64_t total) {
    (void)what;
    moe_scheduler *self = context;
    size_t abandoned = 0;
    for (size_t i = 0; i < self->part_count; i++)
        abandoned += self->stepping[i]->cancelled ? self->parts[i].count : 0;
    if (self->rows > self->part_count) {
        moe_scheduler_lock(self);
        for (size_t i = 0; i < self->part_count; i++) {
            moe_reply *reply = self->stepping[i];
            size_t reached = reply->sequence->length + self->parts[i].count * done / total;
            reply->prefilled =
                moe_max(reply->prefilled, moe_min(reached, reply->request.prompt_count));
        }
        update_status(self, false);
        pthread_cond_broadcast(&self->news);
        moe_scheduler_unlock(self);
    }
    return 2 * abandoned <= self->rows;
}

static void conclude(moe_scheduler *self, moe_reply *reply, const moe_step_part *part,
                     const moe_fault *fault) {
    if (moe_failed(fault)) {
        reply->fault = *fault;
        finish(self, reply, MOE_ENDED_BY_FAULT);
        return;
    }
    size_t length = reply->sequence->length, prompt = reply->request.prompt_count;
    moe_ending ending = MOE_NOT_ENDED;
    if (part->outputs) {
        if (moe_reply_length(reply) == 0)
            end_phase(self, reply, false);
        reply->prefilled = prompt;
        ending = moe_reply_accept(reply);
        pthread_cond_broadcast(&self->news);
    }
    bool paused = next_pause(reply, length - 1) == length;
    if (ending)
        finish(self, reply, ending);
    else if (paused || length <= prompt)
        save(self, reply, paused);
}

static void step(moe_scheduler *self) {
    share_rows(self);
    moe_progress progress = {watch, self};
    moe_step_hooks hooks = {choose, self, .progress = &progress, .total = self->rows};
    moe_fault fault = {0};
    leave(self);
    moe_forward(self->engine, self->parts, self->part_count, &hooks, &fault);
    come_back(self);
    for (size_t i = 0; i < self->part_count && fault.kind != MOE_FAULT_CANCELLED; i++)
        conclude(self, self->stepping[i], &self->parts[i], &fault);
}

static void *serve(void *context) {
    moe_scheduler *self = context;
    moe_scheduler_lock(self);
    while (!self->stopping) {
        if (self->borrowers || (!self->replies && !self->discarded)) {
            pthread_cond_wait(&self->work, &self->lock);
            continue;
        }
        free_discarded(self);
        admit(self);
        if (self->part_count)
            step(self);
        update_status(self, !self->replies);
        pthread_cond_broadcast(&self->news);
    }
    free_discarded(self);
    moe_scheduler_unlock(self);
    return NULL;
}

static void destroy(moe_scheduler *self) {
    pthread_cond_destroy(&self->news);
    pthread_cond_destroy(&self->work);
    pthread_mutex_destroy(&self->lock);
    free(self->status.experts);
    free(self->stepping);
    free(self->parts);
    free(self);
}

moe_scheduler *moe_scheduler_start(moe_engine *engine, moe_fault *fault) {
    moe_scheduler *self = calloc(1, sizeof *self);
    if (!self) {
        moe_fail_memory(fault);
        return NULL;
    }
    const moe_limits *limits = &engine->plan.stage[MOE_TIER_HOST].limits;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->work, NULL);
    pthread_cond_init(&self->news, NULL);
    self->engine = engine;
    self->most_parts = limits->spans;
    self->stepping = calloc(self->most_parts, sizeof(moe_reply *));
    self->parts = calloc(self->most_parts, sizeof *self->parts);
    self->status.experts = calloc(engine->model->architecture.layers * limits->experts + 1, 1);
    if (self->stepping && self->parts && self->status.experts) {
        update_status(self, true);
        if (pthread_create(&self->thread, NULL, serve, self) == 0)
            return self;
    }
    moe_fail_memory(fault);
    destroy(self);
    return NULL;
}

static void unlock_with_work(moe_scheduler *self) {
    pthread_cond_signal(&self->work);
    moe_scheduler_unlock(self);
}

void moe_scheduler_stop(moe_scheduler *scheduler) {
    if (!scheduler)
        return;
    moe_scheduler_lock(scheduler);
    scheduler->stopping = true;
    unlock_with_work(scheduler);
    pthread_join(scheduler->thread, NULL);
    destroy(scheduler);
}

void moe_scheduler_submit(moe_scheduler *scheduler, moe_reply *reply) {
    moe_scheduler_lock(scheduler);
    end_idleness(scheduler, reply->sequence);
    moe_reply **end = &scheduler->replies;
    while (*end)
        end = &(*end)->next;
    *end = reply;
    scheduler->status.waiting++;
    unlock_with_work(scheduler);
}

void moe_scheduler_cancel(moe_scheduler *scheduler, moe_reply *reply) {
    moe_scheduler_lock(scheduler);
    reply->cancelled = true;
    if (!reply->ending && !reply->running)
        unlist(scheduler, reply, MOE_ENDED_BY_CALLER);
    unlock_with_work(scheduler);
}

void moe_scheduler_lock(moe_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
}

void moe_scheduler_unlock(moe_scheduler *scheduler) {
    pthread_mutex_unlock(&scheduler->lock);
}

bool moe_scheduler_await(moe_scheduler *scheduler, double deadline) {
    // In short sleeps, since the clock that they go by may be set.
    double seconds = fmin(deadline - moe_now(), 1);
    if (seconds <= 0)
        return false;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_timedwait(&scheduler->news, &scheduler->lock, &until);
    return true;
}

void moe_scheduler_borrow(moe_scheduler *scheduler) {
    moe_scheduler_lock(scheduler);
    scheduler->borrowers++;
    while (scheduler->busy)
        pthread_cond_wait(&scheduler->news, &scheduler->lock);
    scheduler->busy = true;
    free_discarded(scheduler);
    moe_scheduler_unlock(scheduler);
}

void moe_scheduler_return(moe_scheduler *scheduler) {
    moe_scheduler_lock(scheduler);
    update_status(scheduler, true);
    scheduler->borrowers--;
    scheduler->busy = false;
    pthread_cond_broadcast(&scheduler->news);
    unlock_with_work(scheduler);
}

void moe_scheduler_discard(moe_scheduler *scheduler, moe_sequence *sequence) {
    moe_scheduler_lock(scheduler);
    end_idleness(scheduler, sequence);
    sequence->next = scheduler->discarded;
    scheduler->discarded = sequence;
    unlock_with_work(scheduler);
}

const moe_scheduler_status *moe_scheduler_status_of(const moe_scheduler *scheduler) {
    return &scheduler->status;
}
