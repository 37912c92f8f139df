#include "experts/offload_policy.h"

#include <math.h>

// The CPU is timed only when it is used. So that a slow moment does not shut it out for good, this
// share of the bus's time is saved up to try it again.
static const double TRIAL_SHARE = 0.01;
enum { TRIALS = 2 }; // of one expert each, in consecutive layers: the first wakes the threads

// A thread that was descheduled says little about the next time.
static void learn(double *estimate, double seen) {
    *estimate = *estimate > 0 ? *estimate + (fmin(seen, 3 * *estimate) - *estimate) / 8 : seen;
}

void moe_division_open(moe_division *division, double now, double bus_pace, bool bus_idle) {
    division->bus_pace = bus_pace;
    // A request that comes late, after a layer that ended on the bus, shows how far that lags.
    if (division->done > 0 && division->ended_on_bus)
        division->bus_free += fmax(now - division->gap - division->done, 0);
    else if (division->done > 0)
        learn(&division->gap, now - division->done);
    division->done = division->bus_free = bus_idle ? now : fmax(division->bus_free, now);
    division->cpu_warm = division->cpu_used;
    division->cpu_used = false;
    division->cpu_bytes = division->cpu_began = 0;
}

void moe_division_close(moe_division *division, double now, bool landed) {
    division->done = landed ? now : fmax(division->done, now);
    division->ended_on_bus = !landed;
}

void moe_division_pause(moe_division *division) {
    division->done = division->bus_free = 0;
}

static double bus_end(const moe_division *division, double now, size_t bytes) {
    return fmax(division->bus_free, now) + (double)bytes * division->bus_pace;
}

static double cpu_end(const moe_division *division, double now, double bytes) {
    return fmax(division->cpu_given + division->lead, now) + bytes * division->cpu_pace;
}

bool moe_division_offer(moe_division *division, double now, size_t bytes, size_t tokens) {
    if (tokens > MOE_DIVIDED_TOKENS)
        return false;
    bool idle = division->cpu_bytes == 0;
    if (idle)
        division->cpu_given = now;
    // Further tokens find the weights in the cache, but unpack them again.
    double with_it = division->cpu_bytes + (double)(bytes * (3 * tokens + 1)) / 4;
    bool sooner = (idle || division->cpu_pace > 0) &&
                  cpu_end(division, now, with_it) < bus_end(division, now, bytes);
    if (division->mode != MOE_CPU_EXPERTS_ALL && !sooner && !(idle && division->trials))
        return false;
    division->cpu_bytes = with_it;
    return true;
}

void moe_division_upload(moe_division *division, double now, size_t bytes, bool guessed) {
    division->bus_free = bus_end(division, now, bytes);
    if (!guessed)
        division->done = division->bus_free;
    division->saved += TRIAL_SHARE * (double)bytes * division->bus_pace;
    if (!division->trials &&
        division->saved > TRIALS * (division->lead + (double)bytes * division->cpu_pace))
        division->trials = TRIALS;
}

bool moe_division_uploads_guess(const moe_division *division, double now, size_t bytes, size_t left,
                                bool doubtful) {
    if (division->mode == MOE_CPU_EXPERTS_ALL || (division->trials && left == 1))
        return false;
    double next =
        fmax(division->done, now + division->cpu_bytes * division->cpu_pace) + division->gap;
    double by_cpu = next + division->lead + (double)(left * bytes) * division->cpu_pace;
    return bus_end(division, now, bytes) <= by_cpu && (!doubtful || division->bus_free <= next);
}

void moe_division_cpu_begins(moe_division *division, double now) {
    if (division->cpu_began == 0)
        division->cpu_began = now;
    division->cpu_used = true;
}

void moe_division_cpu_ends(moe_division *division, double now) {
    if (division->cpu_began == 0)
        return;
    if (division->trials && division->cpu_warm)
        division->lead = division->cpu_pace = 0;
    if (division->cpu_warm) {
        learn(&division->lead, division->cpu_began - division->cpu_given);
        learn(&division->cpu_pace, (now - division->cpu_began) / division->cpu_bytes);
    }
    division->trials -= division->trials > 0;
    division->saved = 0;
    division->cpu_bytes = division->cpu_began = 0;
}
