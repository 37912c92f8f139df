// Progress reports: how long work tells its caller, and learns that it should stop.
#pragma once

#include "base/error.h"

// `progress` and its function may be NULL. False, with the fault set, when cancelled.
static inline bool moe_progress_report(const moe_watcher *progress, const char *what, uint64_t done,
                                       uint64_t total, moe_error *fault) {
    if (!progress || !progress->report || progress->report(progress->user, what, done, total))
        return true;
    return moe_fail(fault, MOE_ERROR_CANCELLED, "interrupted");
}
