// Progress reports: how long work tells its caller, and learns that it should stop.
#pragma once

#include "base/fault.h"

typedef moe_watcher moe_progress;

// `progress` and its function may be NULL. False, with the fault set, when cancelled.
static inline bool moe_progress_report(const moe_progress *progress, const char *what,
                                       uint64_t done, uint64_t total, moe_fault *fault) {
    if (!progress || !progress->report || progress->report(progress->user, what, done, total))
        return true;
    return moe_fail(fault, MOE_FAULT_CANCELLED, "interrupted");
}
