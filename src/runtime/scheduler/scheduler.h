// Continuous batching. A thread of its own steps every running reply at once, so that they share
// each expert's read; callers on any thread submit replies and watch them grow.
#pragma once

#include "runtime/reply.h"

typedef struct moe_scheduler moe_scheduler;

// From now on the engine is the scheduler's, and others must borrow it.
moe_scheduler *moe_scheduler_start(moe_engine *engine, moe_error *error);
// Every reply must have ended.
void moe_scheduler_stop(moe_scheduler *scheduler);

// Replies start in order, as there is room. Until it has ended, a reply and its sequence are the
// scheduler's, and the reply is read only under the lock.
void moe_scheduler_submit(moe_scheduler *scheduler, moe_reply *reply);
// The reply ends within a layer's time, and its sequence keeps the steps and spans that were
// finished.
void moe_scheduler_cancel(moe_scheduler *scheduler, moe_reply *reply);

// Destroys a reply that has ended, or NULL, and lets others have its memory.
void moe_scheduler_release(moe_scheduler *scheduler, moe_reply *reply);

// Before any reply: the most that all may hold until they are released, or 0 for no limit.
void moe_scheduler_limit_replies(moe_scheduler *scheduler, size_t bytes);
// And so the most for one.
size_t moe_scheduler_reply_limit(const moe_scheduler *scheduler);

void moe_scheduler_lock(moe_scheduler *scheduler);
void moe_scheduler_unlock(moe_scheduler *scheduler);
// With the lock: sleeps until some reply has news, and is false once moe_now passes `deadline`.
bool moe_scheduler_await(moe_scheduler *scheduler, double deadline);

// Sole use of the engine, from the end of the step that is running.
void moe_scheduler_borrow(moe_scheduler *scheduler);
void moe_scheduler_return(moe_scheduler *scheduler);

// The same for a moment's work, if the engine is at rest and without waiting. Takes NULL.
bool moe_scheduler_try_borrow(moe_scheduler *scheduler);
void moe_scheduler_end_try(moe_scheduler *scheduler);
// Between those two: clears every sequence that no reply is using.
void moe_scheduler_drop_idle(moe_scheduler *scheduler);

// For a borrower: empties an idle sequence, and clears others until it has room for `length`.
bool moe_scheduler_make_room(moe_scheduler *scheduler, moe_sequence *sequence, size_t length,
                             moe_error *error);

// Takes over an idle sequence that is on the heap, and frees it between steps.
void moe_scheduler_discard(moe_scheduler *scheduler, moe_sequence *sequence);

typedef struct {
    moe_meter meter;
    size_t running, waiting;
    size_t state_bytes[MOE_TIERS];
    uint8_t *experts; // by key: bit t is set if tier t holds the expert
} moe_scheduler_status;

// With the lock. As of the last step, or during a prefill, the last layer.
const moe_scheduler_status *moe_scheduler_status_of(const moe_scheduler *scheduler);
