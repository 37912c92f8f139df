#include "runtime/step/pipeline.h"

#include <math.h>
#include <stdlib.h>

#include "cluster/leader.h"
#include "runtime/step/outputs.h"
#include "speculative/mtp_feed.h"

// What a step costs before its first row, counted in rows: going over every weight in RAM, or
// reading every expert from disk.
enum { RESIDENT_STEP_ROWS = 24, STREAMED_STEP_ROWS = 512 };

size_t moe_flight_depth(const moe_engine *engine) {
    return engine->lead ? moe_ring_size(engine->ring) + 1 : 1;
}

size_t moe_flight_rows(const moe_engine *engine, size_t left, size_t whole) {
    size_t rows = engine->plan.chunk;
    if (engine->lead) {
        // n steps pass r ranks in (n + r - 1) (fixed + whole / n), which is least at this length.
        double fixed = engine->traits.streams ? STREAMED_STEP_ROWS : RESIDENT_STEP_ROWS;
        double best = sqrt((double)whole * fixed / (double)(moe_ring_size(engine->ring) - 1));
        rows = moe_min(rows, (size_t)fmax(best, fixed));
    }
    // Steps of one size: a short last one would read most experts again for a few tokens.
    return moe_ceil_div(left, moe_ceil_div(left, rows));
}

void moe_flight_launch(moe_engine *engine, moe_flight *flight) {
    flight->fault.kind = MOE_FAULT_NONE;
    flight->torn = false;
    flight->landed = true;
    if (!moe_forward(engine, flight->parts, flight->count, &flight->hooks, &flight->fault))
        return;
    if (engine->lead)
        moe_lead_step(engine->lead, flight);
    for (size_t i = 0, row = 0; i < flight->count; row += flight->parts[i++].count)
        moe_tutor_step(&flight->parts[i], row);
}

void moe_flight_await(moe_engine *engine, const moe_flight *flight) {
    while (!flight->landed)
        moe_lead_listen(engine->lead);
}

static void land(moe_engine *engine, const moe_flight *flight, bool *torn, moe_fault *fault) {
    moe_flight_await(engine, flight);
    *torn |= flight->torn;
    if (!moe_failed(fault))
        *fault = flight->fault;
}

bool moe_extend(moe_sequence *sequence, const int32_t *tokens, size_t count, int32_t following,
                moe_step_hooks hooks, moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    if (!moe_sequence_reserve(sequence, sequence->length + count, fault))
        return false;
    size_t depth = moe_flight_depth(engine), launched = 0, landed = 0;
    moe_flight *flights = calloc(depth, sizeof *flights);
    if (!flights)
        return moe_fail_memory(fault);
    bool torn = false, aborted = false;
    for (size_t done = 0; done < count && !aborted && !moe_failed(fault);) {
        moe_flight *flight = &flights[launched++ % depth];
        size_t rows = moe_flight_rows(engine, count - done, count), end = done + rows;
        flight->parts[0] = (moe_step_part){.sequence = sequence,
                                           .tokens = tokens + done,
                                           .count = rows,
                                           .outputs = rows,
                                           .following = end < count ? tokens[end] : following};
        flight->count = 1;
        flight->hooks = hooks;
        moe_flight_launch(engine, flight);
        aborted = moe_failed(&flight->fault);
        if (launched - landed == depth)
            land(engine, &flights[landed++ % depth], &torn, fault);
        hooks.done += rows;
        done = end;
    }
    while (landed < launched)
        land(engine, &flights[landed++ % depth], &torn, fault);
    if (torn)
        moe_sequence_clear(sequence);
    free(flights);
    return !moe_failed(fault);
}

bool moe_logits_of_hidden(moe_engine *engine, const float *hidden, size_t first, size_t count,
                          const moe_step_hooks *hooks, moe_fault *fault) {
    for (size_t done = 0, rows; done < count && !moe_failed(fault); done += rows) {
        const float *from = hidden + done * engine->model->architecture.hidden;
        rows = moe_min(count - done, engine->plan.chunk);
        if (engine->lead)
            moe_lead_project(engine->lead, from, first + done, rows, hooks, fault);
        else
            moe_project_hidden(engine, from, first + done, rows, hooks, fault);
    }
    return !moe_failed(fault);
}
