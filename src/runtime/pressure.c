#include "runtime/pressure.h"

#include <math.h>
#include <stdlib.h>

#include "base/timed_wait.h"

// Another program may take memory this fast, and must not use up what is free between two readings.
static const double BYTES_A_SECOND = 16e9;
static const double SHORTEST_WAIT = 0.002, SHORTEST_CALM_WAIT = 0.01, LONGEST_WAIT = 0.25;

// A program that has eaten into the margin is expected to go on for so many more readings.
enum { READINGS_AHEAD = 4 };

moe_pressure_verdict moe_pressure_judge(moe_pressure *pressure, moe_memory_reading reading) {
    size_t usable = reading.held + reading.free;
    size_t fall = pressure->usable - moe_min(pressure->usable, usable);
    pressure->usable = usable;
    pressure->most_usable = moe_max(pressure->most_usable, usable);
    // The tenth that a default budget leaves, even once others hold much of the rest.
    size_t margin = moe_min(pressure->most_usable / 10, usable / 3);
    size_t cap = reading.in_rooms, wanted = margin + reading.unfilled;
    size_t spare = reading.free - moe_min(reading.free, wanted);
    // Only a third of what lies above the margin may be promised, since other processes may be
    // looking at the same. A small shortfall is let be, or every flicker of the figures would cost
    // experts.
    if (spare)
        cap += moe_max((spare + reading.unfilled) / 3, reading.unfilled) - reading.unfilled;
    else if (wanted - reading.free > margin / 4)
        cap -= moe_min(cap, wanted - reading.free + READINGS_AHEAD * fall);
    bool urgent = cap < reading.in_rooms || fall > margin / 32;
    double wait = urgent && reading.free < 4 * margin
                      ? SHORTEST_WAIT
                      : fmax((double)reading.free / BYTES_A_SECOND, SHORTEST_CALM_WAIT);
    return (moe_pressure_verdict){cap, spare ? reading.in_rooms + spare : cap,
                                  fmin(wait, LONGEST_WAIT)};
}

struct moe_pressure_watch {
    moe_ledger *ledger;
    moe_pressure pressure;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopped;
    bool stopping;
};

// Returns the seconds until the next look.
static double look(moe_pressure_watch *self) {
    moe_ledger *ledger = self->ledger;
    pthread_mutex_lock(&ledger->lock);
    moe_memory_reading reading = {.in_rooms = moe_ledger_in_use(ledger, MOE_TIER_HOST)};
    reading.unfilled = moe_ledger_unfilled(ledger);
    pthread_mutex_unlock(&ledger->lock);
    reading.held = moe_anonymous_memory();
    reading.free = moe_free_memory();
    moe_pressure_verdict verdict = moe_pressure_judge(&self->pressure, reading);

    pthread_mutex_lock(&ledger->lock);
    size_t before = moe_ledger_in_use(ledger, MOE_TIER_HOST);
    // What has grown since the reading is left to the next.
    if (verdict.cap >= reading.in_rooms)
        verdict.cap = moe_max(verdict.cap, before);
    bool asked = moe_ledger_asked(ledger, MOE_TIER_HOST);
    ledger->host_cap = asked ? SIZE_MAX : verdict.cap;
    ledger->host_limit = asked ? SIZE_MAX : verdict.limit;
    moe_ledger_balance(ledger, NULL, moe_now());
    // With nothing left to give back, haste would only cost processor time.
    bool spent = verdict.cap < before && moe_ledger_in_use(ledger, MOE_TIER_HOST) >= before;
    pthread_mutex_unlock(&ledger->lock);
    return spent ? fmax(verdict.seconds, SHORTEST_CALM_WAIT) : verdict.seconds;
}

static void *keep_watch(void *context) {
    moe_pressure_watch *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        pthread_mutex_unlock(&self->lock);
        double seconds = look(self);
        pthread_mutex_lock(&self->lock);
        if (!self->stopping)
            moe_wait_at_most(&self->stopped, &self->lock, seconds);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void destroy(moe_pressure_watch *self) {
    pthread_cond_destroy(&self->stopped);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

moe_pressure_watch *moe_pressure_watch_start(moe_ledger *ledger, moe_error *error) {
    moe_pressure_watch *self = calloc(1, sizeof *self);
    if (self) {
        self->ledger = ledger;
        pthread_mutex_init(&self->lock, NULL);
        pthread_cond_init(&self->stopped, NULL);
        if (pthread_create(&self->thread, NULL, keep_watch, self) == 0)
            return self;
        destroy(self);
    }
    moe_fail_memory(error);
    return NULL;
}

void moe_pressure_watch_stop(moe_pressure_watch *watch) {
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->stopping = true;
    pthread_cond_signal(&watch->stopped);
    pthread_mutex_unlock(&watch->lock);
    pthread_join(watch->thread, NULL);
    pthread_mutex_lock(&watch->ledger->lock);
    watch->ledger->host_cap = watch->ledger->host_limit = SIZE_MAX;
    pthread_mutex_unlock(&watch->ledger->lock);
    destroy(watch);
}
