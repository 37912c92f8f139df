#include "runtime/step/pipeline.h"

#include <math.h>
#include <stdlib.h>

#include "cluster/leader.h"
#include "runtime/step/layer_major.h"
#include "runtime/step/outputs.h"
#include "speculative/mtp_feed.h"

// What a step costs before its first row, counted in rows: going over every weight in RAM, or
// reading every expert from disk.
enum { RESIDENT_STEP_ROWS = 24, STREAMED_STEP_ROWS = 512 };

size_t moe_pipeline_depth(const moe_engine *engine) {
    return engine->leader ? moe_ring_size(engine->ring) + 1 : 1;
}

size_t moe_pipeline_rows(const moe_engine *engine, size_t left, size_t whole) {
    size_t rows = engine->plan.chunk;
    if (engine->leader) {
        // n steps pass r ranks in (n + r - 1) (fixed + whole / n), which is least at this length.
        double fixed = engine->traits.streams ? STREAMED_STEP_ROWS : RESIDENT_STEP_ROWS;
        double best = sqrt((double)whole * fixed / (double)(moe_ring_size(engine->ring) - 1));
        rows = moe_min(rows, (size_t)fmax(best, fixed));
    }
    // Steps of one size: a short last one would read most experts again for a few tokens.
    return moe_ceil_div(left, moe_ceil_div(left, rows));
}

void moe_pipeline_launch(moe_engine *engine, moe_microbatch *microbatch) {
    microbatch->error.status = MOE_OK;
    microbatch->torn = false;
    microbatch->landed = true;
    if (moe_layer_major_count(microbatch->parts->sequence)) {
        moe_layer_major_finish(microbatch->parts, &microbatch->hooks, &microbatch->error);
        return;
    }
    if (!moe_forward(engine, microbatch->parts, microbatch->count, &microbatch->hooks,
                     &microbatch->error))
        return;
    if (engine->leader)
        moe_leader_step(engine->leader, microbatch);
    for (size_t i = 0, row = 0; i < microbatch->count; row += microbatch->parts[i++].count)
        moe_mtp_feed_step(&microbatch->parts[i], row);
}

void moe_pipeline_await(moe_engine *engine, const moe_microbatch *microbatch) {
    while (!microbatch->landed)
        moe_leader_listen(engine->leader);
}

static void land(moe_engine *engine, const moe_microbatch *microbatch, bool *torn,
                 moe_error *error) {
    moe_pipeline_await(engine, microbatch);
    *torn |= microbatch->torn;
    if (!moe_failed(error))
        *error = microbatch->error;
}

bool moe_extend(moe_sequence *sequence, const int32_t *tokens, size_t count, int32_t following,
                moe_step_hooks hooks, moe_error *error) {
    moe_engine *engine = sequence->engine;
    if (!moe_sequence_reserve(sequence, sequence->length + count, error))
        return false;
    size_t depth = moe_pipeline_depth(engine), launched = 0, landed = 0;
    moe_microbatch *microbatches = calloc(depth, sizeof *microbatches);
    if (!microbatches)
        return moe_fail_memory(error);
    bool torn = false, aborted = false;
    for (size_t done = 0; done < count && !aborted && !moe_failed(error);) {
        moe_microbatch *microbatch = &microbatches[launched++ % depth];
        size_t rows = moe_pipeline_rows(engine, count - done, count), end = done + rows;
        microbatch->parts[0] = (moe_step_part){.sequence = sequence,
                                               .tokens = tokens + done,
                                               .count = rows,
                                               .outputs = rows,
                                               .following = end < count ? tokens[end] : following};
        microbatch->count = 1;
        microbatch->hooks = hooks;
        moe_pipeline_launch(engine, microbatch);
        aborted = moe_failed(&microbatch->error);
        if (launched - landed == depth)
            land(engine, &microbatches[landed++ % depth], &torn, error);
        hooks.done += rows;
        done = end;
    }
    while (landed < launched)
        land(engine, &microbatches[landed++ % depth], &torn, error);
    if (torn)
        moe_sequence_clear(sequence);
    free(microbatches);
    return !moe_failed(error);
}

bool moe_logits_of_hidden(moe_engine *engine, const float *hidden, size_t first, size_t count,
                          const moe_step_hooks *hooks, moe_error *error) {
    for (size_t done = 0, rows; done < count && !moe_failed(error); done += rows) {
        const float *from = hidden + done * engine->model->architecture.hidden;
        rows = moe_min(count - done, engine->plan.chunk);
        if (engine->leader)
            moe_leader_project(engine->leader, from, first + done, rows, hooks, error);
        else
            moe_project_hidden(engine, from, first + done, rows, hooks, error);
    }
    return !moe_failed(error);
}
