// The scheduler's thread, and what other threads may ask of it.
#include <math.h>
#include <stdlib.h>

#include "base/timed_wait.h"
#include "cluster/leader.h"
#include "runtime/room.h"
#include "runtime/scheduler/state.h"

// Drawing the cache's picture is cheap, but not beside a token on a GPU.
static const double SNAPSHOT_PERIOD = 0.1;

void moe_scheduler_update_status(moe_scheduler *self, bool idle) {
    moe_scheduler_status *status = &self->status;
    status->meter = moe_meter_read(self->engine);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        status->state_bytes[tier] =
            self->engine->stage[tier].heap.depth * self->engine->stage[tier].heap.unit;
    if (idle || status->meter.clock >= self->next_snapshot) {
        moe_expert_cache_snapshot(self->engine->expert_cache, status->experts);
        self->next_snapshot = status->meter.clock + SNAPSHOT_PERIOD;
    }
}

static bool launch(moe_scheduler *self) {
    // What has landed goes first: it may have failed, or let a reply step again.
    const moe_batch *oldest = &self->batches[self->concluded % self->depth];
    const moe_batch *newest = &self->batches[(self->launched - 1) % self->depth];
    if (self->borrowers || self->launched - self->concluded == self->depth ||
        (moe_batches_under_way(self) && (oldest->microbatch.landed || newest->microbatch.landed)))
        return false;
    moe_batch *batch = &self->batches[self->launched % self->depth];
    moe_free_discarded(self);
    moe_admit(self, batch);
    moe_give_tower_its_turn(self, batch);
    moe_give_span_its_turn(self, batch);
    if (!batch->microbatch.count)
        return false;
    self->launched++;
    moe_batch_launch(self, batch);
    self->span_credit = moe_now() - batch->start.clock;
    return true;
}

static void conclude_oldest(moe_scheduler *self) {
    moe_batch *batch = &self->batches[self->concluded % self->depth];
    if (!batch->microbatch.landed) {
        moe_scheduler_leave(self);
        moe_pipeline_await(self->engine, &batch->microbatch);
        moe_scheduler_come_back(self);
    }
    moe_batch_conclude(self, batch);
    self->concluded++;
}

static void *serve(void *context) {
    moe_scheduler *self = context;
    moe_scheduler_lock(self);
    while (!self->stopping) {
        if (!moe_batches_under_way(self) &&
            (self->borrowers || (!moe_replies_can_move(self) && !self->discarded))) {
            pthread_cond_wait(&self->work, &self->lock);
            continue;
        }
        if (launch(self))
            continue;
        if (moe_batches_under_way(self))
            conclude_oldest(self);
        moe_scheduler_update_status(self, !self->replies);
        pthread_cond_broadcast(&self->news);
    }
    moe_free_discarded(self);
    moe_scheduler_unlock(self);
    return NULL;
}

static void destroy(moe_scheduler *self) {
    moe_leader_close(self->engine->leader);
    self->engine->leader = NULL;
    pthread_cond_destroy(&self->news);
    pthread_cond_destroy(&self->work);
    pthread_mutex_destroy(&self->lock);
    free(self->status.experts);
    free(self->batches);
    free(self);
}

moe_scheduler *moe_scheduler_start(moe_engine *engine, moe_error *error) {
    moe_scheduler *self = calloc(1, sizeof *self);
    if (!self) {
        moe_fail_memory(error);
        return NULL;
    }
    const moe_limits *limits = &engine->plan.stage[MOE_TIER_HOST].limits;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->work, NULL);
    pthread_cond_init(&self->news, NULL);
    self->engine = engine;
    if (engine->ring && !(engine->leader = moe_leader_open(engine, error))) {
        destroy(self);
        return NULL;
    }
    moe_drafter_set_init(&self->drafter_set, engine);
    self->depth = moe_pipeline_depth(engine);
    self->batches = calloc(self->depth, sizeof *self->batches);
    self->status.experts =
        calloc(moe_all_layers(&engine->model->architecture) * limits->experts + 1, 1);
    if (self->batches && self->status.experts) {
        moe_scheduler_update_status(self, true);
        if (pthread_create(&self->thread, NULL, serve, self) == 0) {
            moe_room_set_scheduler(engine, self);
            return self;
        }
    }
    moe_fail_memory(error);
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
    moe_room_set_scheduler(scheduler->engine, NULL);
    moe_scheduler_lock(scheduler);
    scheduler->stopping = true;
    unlock_with_work(scheduler);
    pthread_join(scheduler->thread, NULL);
    destroy(scheduler);
}

void moe_scheduler_submit(moe_scheduler *scheduler, moe_reply *reply) {
    moe_scheduler_lock(scheduler);
    moe_end_idleness(scheduler, reply->sequence);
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
        moe_unlist_reply(scheduler, reply, MOE_ENDED_BY_CALLER);
    unlock_with_work(scheduler);
}

void moe_scheduler_lock(moe_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
}

void moe_scheduler_unlock(moe_scheduler *scheduler) {
    pthread_mutex_unlock(&scheduler->lock);
}

bool moe_scheduler_await(moe_scheduler *scheduler, double deadline) {
    // A second at a time, since the deadline may be infinite.
    double seconds = fmin(deadline - moe_now(), 1);
    if (seconds <= 0)
        return false;
    moe_wait_at_most(&scheduler->news, &scheduler->lock, seconds);
    return true;
}

void moe_scheduler_borrow(moe_scheduler *scheduler) {
    moe_scheduler_lock(scheduler);
    scheduler->borrowers++;
    while (scheduler->busy || moe_batches_under_way(scheduler))
        pthread_cond_wait(&scheduler->news, &scheduler->lock);
    scheduler->busy = true;
    moe_free_discarded(scheduler);
    moe_scheduler_unlock(scheduler);
}

void moe_scheduler_return(moe_scheduler *scheduler) {
    moe_scheduler_lock(scheduler);
    moe_scheduler_update_status(scheduler, true);
    scheduler->borrowers--;
    scheduler->busy = false;
    pthread_cond_broadcast(&scheduler->news);
    unlock_with_work(scheduler);
}

bool moe_scheduler_try_borrow(moe_scheduler *scheduler) {
    if (!scheduler || pthread_mutex_trylock(&scheduler->lock) != 0)
        return false;
    if (!scheduler->busy && !moe_batches_under_way(scheduler))
        return true;
    moe_scheduler_unlock(scheduler);
    return false;
}

void moe_scheduler_end_try(moe_scheduler *scheduler) {
    moe_scheduler_update_status(scheduler, true);
    moe_scheduler_unlock(scheduler);
}

void moe_scheduler_discard(moe_scheduler *scheduler, moe_sequence *sequence) {
    moe_scheduler_lock(scheduler);
    moe_end_idleness(scheduler, sequence);
    sequence->next = scheduler->discarded;
    scheduler->discarded = sequence;
    unlock_with_work(scheduler);
}

const moe_scheduler_status *moe_scheduler_status_of(const moe_scheduler *scheduler) {
    return &scheduler->status;
}
