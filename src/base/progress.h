// Progress reports: how long work tells its caller, and learns that it should stop.
#pragma once

#include "base/error.h"

// `progress` and its function may be NULL. False, with the error set, when cancelled.
static inline bool moe_progress_report(const moe_watcher *progress, const char *what, uint64_t done,
                                       uint64_t total, moe_error *error) {
    if (!progress || !progress->report || progress->report(progress->user, what, done, total))
        return true;
    return moe_fail(error, MOE_ERROR_CANCELLED, "interrupted");
}
