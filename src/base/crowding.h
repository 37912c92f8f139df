// How many of a pool's threads work while other programs want the cores.
//
// A run waits for its slowest task, so one thread that shares its core with another program slows
// all. When that has cost more than a worker gives, one rests, and the system can give that program
// its core. After a rest it is tried again, and if all goes well the others soon follow.
#pragma once

#include <stdbool.h>

#include "base/numbers.h"

// Each thread judges a period at a time, which outlasts the usual short bursts.
#define MOE_CROWDING_PERIOD 0.25

typedef struct {
    size_t threads, active;
    bool rising;              // whether the last change of `active` added to it
    double seconds_unchanged; // since `active` last changed
    double period, waited;    // the seconds that one thread judges, and those it had no core
} moe_crowding;

// At least 1. `waited` can exceed the period, since the two are not read at the same instant.
static inline size_t moe_threads_to_keep_active(moe_crowding now) {
    const double least_crowded_share = 0.3, share = now.waited / now.period;
    // Within two periods of a change, every thread has judged a whole one.
    double rest_seconds = now.rising ? 3 * MOE_CROWDING_PERIOD : 2;
    if (share <= least_crowded_share || share <= 1.2 / (double)now.active)
        return moe_min(now.active + (size_t)(now.seconds_unchanged / rest_seconds), now.threads);
    bool period_saw_this_many = now.period <= now.seconds_unchanged;
    return period_saw_this_many && now.active > 1 ? now.active - 1 : now.active;
}
