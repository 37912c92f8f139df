// A step, from sharing out its rows to taking in its tokens.
#include "prompt_cache/prompt_cache.h"
#include "runtime/scheduler/state.h"
#include "runtime/step/layer_major.h"

// While others decode, a step takes at most so many prompt tokens, so that they keep moving.
enum { SHARED_PREFILL_ROWS = 256 };

// An ordinary step reads most experts however short it is, so where they stream it ends only at the
// checkpoints that matter most.
static size_t next_pause(const moe_reply *reply, size_t position) {
    const moe_engine *engine = reply->sequence->engine;
    const moe_prompt_cache *cache = engine->prompt_cache;
    return moe_min(
        moe_prompt_cache_next_pause(cache, position, reply->checkpoints, reply->checkpoint_count),
        moe_prompt_cache_next_pause(cache, position, reply->boundaries,
                                    engine->traits.streams ? 0 : reply->boundary_count));
}

// The tokens that the reply could take in the next step.
static size_t pending(const moe_reply *reply) {
    size_t length = reply->sequence->length;
    return moe_min(moe_ready_tokens(reply), next_pause(reply, length) - length);
}

// The rows are shared evenly among the prompts, so a short one is never held up behind a long one.
static void share_among_prompts(moe_batch *batch, size_t spare, size_t hungry) {
    while (spare && hungry) {
        size_t share = moe_max(spare / hungry, 1);
        hungry = 0;
        for (size_t i = 0; i < batch->microbatch.count; i++) {
            moe_step_part *part = &batch->microbatch.parts[i];
            size_t wanted = pending(batch->replies[i]) - part->count;
            size_t rows = moe_min(moe_min(wanted, share), spare);
            part->count += rows;
            batch->rows += rows;
            spare -= rows;
            hungry += wanted > rows;
        }
    }
}

static void ask_for_outputs(moe_batch *batch, moe_step_part *part, moe_reply *reply) {
    const moe_sequence *sequence = reply->sequence;
    size_t end = sequence->length + part->count;
    if (end < reply->tokens.count) {
        part->following = reply->tokens.ids[end];
        part->remaining = reply->tokens.count - end;
        return;
    }
    size_t drafts = reply->alone || !sequence->drafts_fit ? 0 : reply->drafts.count;
    drafts = moe_min(drafts, sequence->engine->plan.chunk - batch->rows);
    if (drafts)
        part->tokens = reply->drafts.tokens;
    part->count += drafts;
    part->outputs = 1 + drafts;
    part->choosing = &reply->choosing;
    batch->rows += drafts;
    reply->choosing_now = true;
}

static bool anyone_decodes(const moe_scheduler *self) {
    const moe_reply *reply = self->replies;
    while (reply && reply->running && !reply->choosing_now && pending(reply) > 1)
        reply = reply->next;
    return reply && reply->running;
}

// Every reply gets a row, then the prompts get theirs, and then the drafts.
static void share_rows(const moe_scheduler *self, moe_batch *batch) {
    const moe_engine *engine = self->engine;
    size_t count = batch->rows = batch->microbatch.count, hungry = 0;
    for (size_t i = 0; i < count; i++) {
        const moe_reply *reply = batch->replies[i];
        batch->microbatch.parts[i] =
            (moe_step_part){.sequence = reply->sequence,
                            .tokens = reply->tokens.ids + reply->sequence->length,
                            .count = 1};
        hungry += pending(reply) > 1;
    }
    const moe_reply *first = batch->replies[0];
    size_t span = moe_layer_major_count(first->sequence), spare = engine->plan.chunk - count;
    if (span) {
        batch->rows = batch->microbatch.parts->count = span;
        ask_for_outputs(batch, batch->microbatch.parts, batch->replies[0]);
        return;
    }
    if (count == 1)
        spare =
            moe_pipeline_rows(engine, pending(first), first->tokens.count - first->cached_tokens) -
            1;
    if (anyone_decodes(self))
        spare = moe_min(spare, SHARED_PREFILL_ROWS);
    share_among_prompts(batch, spare, hungry);
    for (size_t i = 0; i < count; i++)
        ask_for_outputs(batch, &batch->microbatch.parts[i], batch->replies[i]);
}

static bool choose(void *context, size_t part, size_t position, float *logits, moe_error *error) {
    (void)error;
    const moe_batch *batch = context;
    moe_reply_choose(batch->replies[part], position, logits);
    return true;
}

static bool take(void *context, size_t part, const moe_choice *choice, moe_error *error) {
    (void)error;
    const moe_batch *batch = context;
    moe_reply_take(batch->replies[part], choice);
    return true;
}

static size_t count_drafts(const moe_batch *batch) {
    size_t drafts = 0;
    for (size_t i = 0; i < batch->microbatch.count; i++)
        drafts += moe_part_drafts(&batch->microbatch.parts[i]);
    return drafts;
}

static bool only_decodes(const moe_batch *batch) {
    return batch->rows == batch->microbatch.count + count_drafts(batch);
}

// After each layer, without the lock. The step is given up once most of its rows are wanted no
// more.
static bool watch(void *context, const char *what, uint64_t done, uint64_t total) {
    (void)what;
    const moe_batch *batch = context;
    const moe_step_part *parts = batch->microbatch.parts;
    size_t abandoned = 0;
    for (size_t i = 0; i < batch->microbatch.count; i++)
        abandoned += batch->replies[i]->cancelled ? parts[i].count : 0;
    if (!only_decodes(batch)) {
        moe_scheduler *self = batch->scheduler;
        moe_scheduler_lock(self);
        for (size_t i = 0; i < batch->microbatch.count; i++) {
            moe_reply *reply = batch->replies[i];
            size_t reached = reply->sequence->length + parts[i].count * done / total;
            reply->prefilled =
                moe_max(reply->prefilled, moe_min(reached, reply->request.prompt_count));
        }
        moe_scheduler_update_status(self, false);
        pthread_cond_broadcast(&self->news);
        moe_scheduler_unlock(self);
    }
    return 2 * abandoned <= batch->rows;
}

static void save_progress(moe_scheduler *self, moe_reply *reply) {
    size_t length = reply->sequence->length;
    bool paused = length && next_pause(reply, length - 1) == length;
    if (paused || length <= reply->request.prompt_count)
        moe_save_reply(self, reply, paused);
}

void moe_batch_launch(moe_scheduler *self, moe_batch *batch) {
    moe_microbatch *microbatch = &batch->microbatch;
    share_rows(self, batch);
    batch->scheduler = self;
    batch->progress = (moe_watcher){watch, batch};
    batch->start = moe_meter_read(self->engine);
    microbatch->hooks = (moe_step_hooks){.sink = choose,
                                         .take = take,
                                         .context = batch,
                                         .progress = &batch->progress,
                                         .total = batch->rows};
    for (size_t i = 0; i < microbatch->count; i++)
        batch->replies[i]->microbatches++;
    moe_scheduler_leave(self);
    moe_pipeline_launch(self->engine, microbatch);
    moe_scheduler_come_back(self);
    // The next chunk may be launched before this one lands, so this is the time to save it.
    for (size_t i = 0; i < microbatch->count && !moe_failed(&microbatch->error); i++)
        if (!microbatch->parts[i].outputs)
            save_progress(self, batch->replies[i]);
}

static void draft_again(moe_scheduler *self, const moe_batch *batch, size_t index, size_t kept,
                        bool ended) {
    moe_reply *reply = batch->replies[index];
    size_t count = reply->tokens.count;
    moe_draft_outcome outcome = {
        .context = {reply->sequence, reply->tokens.ids, count, &reply->choosing, kept - 1},
        .outputs = batch->microbatch.parts[index].outputs,
        .kept = kept,
        .room =
            ended ? 0 : moe_min(moe_reply_room(reply) - 1, next_pause(reply, count - 1) - count),
        .replies = batch->microbatch.count};
    moe_scheduler_leave(self);
    moe_drafts_renew(&reply->drafts, &self->drafter_set, &outcome);
    moe_scheduler_come_back(self);
}

// Tokens that were chosen before a step failed are as good as any.
static moe_ending take_tokens(moe_scheduler *self, const moe_batch *batch, size_t index) {
    moe_reply *reply = batch->replies[index];
    size_t before = moe_reply_length(reply);
    reply->choosing_now = false;
    if (reply->choice_count && !before) {
        moe_end_phase(self, reply, false);
        reply->prefilled = reply->request.prompt_count;
    }
    moe_ending ending = moe_reply_accept(reply);
    moe_update_claim(self, reply);
    pthread_cond_broadcast(&self->news);
    size_t kept = moe_reply_length(reply) - before;
    if (moe_failed(&batch->microbatch.error))
        moe_drafts_drop(&reply->drafts);
    else if (kept)
        draft_again(self, batch, index, kept, ending);
    else
        reply->failure.torn = true;
    return ending;
}

static void note_failure(const moe_batch *batch, moe_step_failure *failure) {
    failure->torn |= batch->microbatch.torn;
    if (moe_failed(&failure->error))
        return;
    failure->error = batch->microbatch.error;
    failure->shared = batch->microbatch.count > 1 || count_drafts(batch);
}

static void conclude_part(moe_scheduler *self, const moe_batch *batch, size_t index) {
    moe_reply *reply = batch->replies[index];
    moe_step_failure *failure = &reply->failure;
    bool chose = batch->microbatch.parts[index].outputs;
    if (moe_failed(&batch->microbatch.error))
        note_failure(batch, failure);
    moe_ending ending = chose ? take_tokens(self, batch, index) : MOE_NOT_ENDED;
    if (--reply->microbatches)
        return;
    if (failure->torn)
        moe_sequence_clear(reply->sequence);
    // A step that was given up is simply run again. Any other failure ends the reply, but only in a
    // step of its own.
    bool finished = !moe_failed(&failure->error);
    bool failed = !finished && failure->error.status != MOE_ERROR_CANCELLED;
    reply->alone = failed && failure->shared;
    if (!ending && failed && !failure->shared) {
        reply->error = failure->error;
        ending = MOE_ENDED_BY_ERROR;
    }
    *failure = (moe_step_failure){0};
    if (ending)
        moe_finish_reply(self, reply, ending);
    else if (chose && finished)
        save_progress(self, reply);
}

void moe_batch_conclude(moe_scheduler *self, moe_batch *batch) {
    size_t count = batch->microbatch.count;
    if (!moe_failed(&batch->microbatch.error) && only_decodes(batch)) {
        moe_meter spent = moe_meter_since(self->engine, batch->start);
        double each = 1 / (double)count;
        moe_record_step(&self->drafter_set.costs[count], each * spent.clock,
                        each * (spent.times.experts + spent.expert_cache.wait_seconds),
                        each * (double)count_drafts(batch));
    }
    for (size_t i = 0; i < count; i++)
        conclude_part(self, batch, i);
}
