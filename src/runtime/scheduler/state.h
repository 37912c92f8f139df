// What the scheduler's files share. All of it needs the lock, unless it says otherwise.
#pragma once

#include <pthread.h>

#include "runtime/scheduler/scheduler.h"
#include "runtime/step/pipeline.h"
#include "runtime/vision/encoder.h"

// One step: part i belongs to replies[i].
typedef struct {
    moe_microbatch microbatch;
    moe_reply *replies[MOE_MAX_SEQUENCES];
    size_t rows;
    moe_scheduler *scheduler;
    moe_watcher progress;
    moe_meter start;
} moe_batch;

struct moe_scheduler {
    moe_engine *engine;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work, news;
    moe_reply *replies;      // as admitted; those that run come before those that wait
    moe_sequence *idle;      // a list of those whose reply has ended, oldest first
    moe_sequence *discarded; // a list
    size_t borrowers;        // waiting or at work
    bool busy, stopping;     // busy: a step or a borrower has the engine
    size_t reply_memory, claimed, claimed_for_logprobs;
    moe_scheduler_status status;
    double next_snapshot;
    double span_credit;   // seconds that a span or a tower may run before the next step
    moe_encoder *encoder; // of the image under way, or NULL
    moe_reply *encoding;  // whose it is
    moe_drafter_set drafter_set;

    // A circle of `depth`, of which those from `concluded` up to `launched` are under way.
    moe_batch *batches;
    size_t depth, launched, concluded;
};

static inline bool moe_batches_under_way(const moe_scheduler *self) {
    return self->concluded < self->launched;
}

static inline size_t moe_most_running(const moe_scheduler *self) {
    return self->engine->plan.stage[MOE_TIER_HOST].limits.spans;
}

// Slow work on the engine is done without the lock, so that callers can come and go meanwhile.
// The list of replies may change then, but a reply that runs stays in it.
static inline void moe_scheduler_leave(moe_scheduler *self) {
    self->busy = true;
    moe_scheduler_unlock(self);
}

static inline void moe_scheduler_come_back(moe_scheduler *self) {
    moe_scheduler_lock(self);
    self->busy = false;
}

void moe_scheduler_update_status(moe_scheduler *self, bool idle);

// admission.c: which replies run, and the memory for their state.
void moe_end_idleness(moe_scheduler *self, moe_sequence *sequence);
void moe_free_discarded(moe_scheduler *self);
// Frees some state that no reply is using. False if there is none.
bool moe_reclaim_state(moe_scheduler *self);
void moe_save_reply(moe_scheduler *self, moe_reply *reply, bool checkpoint);
// Closes the account of the prefill or of the decoding, whichever was running.
void moe_end_phase(moe_scheduler *self, moe_reply *reply, bool decoding);
void moe_unlist_reply(moe_scheduler *self, moe_reply *reply, moe_ending ending);
void moe_finish_reply(moe_scheduler *self, moe_reply *reply, moe_ending ending);
// Lists the replies of the next step; there may be none.
void moe_admit(moe_scheduler *self, moe_batch *batch);

// backpressure.c: the memory for replies' tokens and text.
// When it starts, when it has grown, and when it has ended.
void moe_update_claim(moe_scheduler *self, moe_reply *reply);
bool moe_reply_may_step(const moe_scheduler *self, const moe_reply *reply);
// Given the link to the first reply that waits: the link to the one that may start, or NULL.
moe_reply **moe_next_to_start(const moe_scheduler *self, moe_reply **waiting);
// False if there are none, or all must wait for a reply to be released.
bool moe_replies_can_move(moe_scheduler *self);

// long_prompts.c: layer-major prefill.
// Whether a reply that could step is left out, since it has a span, which this may begin, or waits
// for one.
bool moe_prefills_by_layer(moe_scheduler *self, moe_reply *reply);
// May run a tile and empty the batch, or make it the span's finish.
void moe_give_span_its_turn(moe_scheduler *self, moe_batch *batch);

// images.c: encoding a prompt's images.
// The tokens that a reply has yet to run, up to the first image that is not encoded.
size_t moe_ready_tokens(const moe_reply *reply);
// Whether a reply that could step is left out, since it needs an image, whose encoding this may
// begin. It may also end the reply.
bool moe_waits_for_image(moe_scheduler *self, moe_reply *reply);
// May run a piece of the tower, and empty the batch.
void moe_give_tower_its_turn(moe_scheduler *self, moe_batch *batch);
// For a reply that stops running: gives back all that its images hold.
void moe_drop_images(moe_scheduler *self, moe_reply *reply);

// batch.c: a step from its rows to its tokens.
void moe_batch_launch(moe_scheduler *self, moe_batch *batch);
void moe_batch_conclude(moe_scheduler *self, moe_batch *batch);
