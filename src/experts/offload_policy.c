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

void moe_offload_open(moe_offload_policy *offload, double now, double bus_seconds_per_byte,
                      bool bus_idle) {
    offload->bus_seconds_per_byte = bus_seconds_per_byte;
    // A request that comes late, after a layer that ended on the bus, shows how far that lags.
    if (offload->done > 0 && offload->ended_on_bus)
        offload->bus_free += fmax(now - offload->gap - offload->done, 0);
    else if (offload->done > 0)
        learn(&offload->gap, now - offload->done);
    offload->done = offload->bus_free = bus_idle ? now : fmax(offload->bus_free, now);
    offload->cpu_warm = offload->cpu_used;
    offload->cpu_used = false;
    offload->cpu_bytes = offload->cpu_began = 0;
}

void moe_offload_close(moe_offload_policy *offload, double now, bool landed) {
    offload->done = landed ? now : fmax(offload->done, now);
    offload->ended_on_bus = !landed;
}

void moe_offload_pause(moe_offload_policy *offload) {
    offload->done = offload->bus_free = 0;
}

static double bus_end(const moe_offload_policy *offload, double now, size_t bytes) {
    return fmax(offload->bus_free, now) + (double)bytes * offload->bus_seconds_per_byte;
}

static double cpu_end(const moe_offload_policy *offload, double now, double bytes) {
    return fmax(offload->cpu_given + offload->latency, now) + bytes * offload->cpu_seconds_per_byte;
}

bool moe_offload_offer(moe_offload_policy *offload, double now, size_t bytes, size_t tokens) {
    if (tokens > MOE_OFFLOADED_TOKENS)
        return false;
    bool idle = offload->cpu_bytes == 0;
    if (idle)
        offload->cpu_given = now;
    // Further tokens find the weights in the cache, but unpack them again.
    double with_it = offload->cpu_bytes + (double)(bytes * (3 * tokens + 1)) / 4;
    bool sooner = (idle || offload->cpu_seconds_per_byte > 0) &&
                  cpu_end(offload, now, with_it) < bus_end(offload, now, bytes);
    if (offload->mode != MOE_CPU_EXPERTS_ALL && !sooner && !(idle && offload->trials))
        return false;
    offload->cpu_bytes = with_it;
    return true;
}

void moe_offload_upload(moe_offload_policy *offload, double now, size_t bytes, bool prefetched) {
    offload->bus_free = bus_end(offload, now, bytes);
    if (!prefetched)
        offload->done = offload->bus_free;
    offload->saved += TRIAL_SHARE * (double)bytes * offload->bus_seconds_per_byte;
    if (!offload->trials &&
        offload->saved >
            TRIALS * (offload->latency + (double)bytes * offload->cpu_seconds_per_byte))
        offload->trials = TRIALS;
}

bool moe_offload_uploads_prefetch(const moe_offload_policy *offload, double now, size_t bytes,
                                  size_t left, bool doubtful) {
    if (offload->mode == MOE_CPU_EXPERTS_ALL || (offload->trials && left == 1))
        return false;
    double next = fmax(offload->done, now + offload->cpu_bytes * offload->cpu_seconds_per_byte) +
                  offload->gap;
    double by_cpu =
        next + offload->latency + (double)(left * bytes) * offload->cpu_seconds_per_byte;
    return bus_end(offload, now, bytes) <= by_cpu && (!doubtful || offload->bus_free <= next);
}

void moe_offload_cpu_begins(moe_offload_policy *offload, double now) {
    if (offload->cpu_began == 0)
        offload->cpu_began = now;
    offload->cpu_used = true;
}

void moe_offload_cpu_ends(moe_offload_policy *offload, double now) {
    if (offload->cpu_began == 0)
        return;
    if (offload->trials && offload->cpu_warm)
        offload->latency = offload->cpu_seconds_per_byte = 0;
    if (offload->cpu_warm) {
        learn(&offload->latency, offload->cpu_began - offload->cpu_given);
        learn(&offload->cpu_seconds_per_byte, (now - offload->cpu_began) / offload->cpu_bytes);
    }
    offload->trials -= offload->trials > 0;
    offload->saved = 0;
    offload->cpu_bytes = offload->cpu_began = 0;
}
