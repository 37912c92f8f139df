// What stands behind a moe_session.
#pragma once

#include "api/handle.h"
#include "runtime/score.h"

struct moe_session {
    moe_model *model;
    moe_sequence *sequence;

    // The last request, and how much of it has been handed over as events.
    moe_reply *reply;
    size_t told_prefilled, told_tokens, told_text;
    moe_event event;
    moe_buffer event_text;
    moe_logprob alternatives[MOE_MAX_ALTERNATIVES];

    // The last result.
    moe_scores scores;
    moe_cost prefill, decode;
    moe_error drive_note;
    moe_stats stats;
    moe_completion completion;
    moe_score_result score;
    moe_check_result check;
};

// Cancels the request if it is still running, and waits for it to end.
void moe_session_settle(moe_session *session);

moe_cost moe_cost_of(moe_meter spent, size_t tokens);
const moe_stats *moe_session_stats(moe_session *session, size_t prompt, size_t cached,
                                   size_t generated, const moe_error *cache_note);

// A moe_watcher's function and its `user`, to call the caller's own from within a step.
typedef struct {
    const moe_watcher *watcher; // may be NULL
    const moe_engine *engine;
} moe_callers_watcher;
bool moe_report_between_turns(void *context, const char *what, uint64_t done, uint64_t total);
