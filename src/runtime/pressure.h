// Memory pressure. A process that was given no budget watches what the system and its cgroups have
// free, and caps its rooms so that a margin stays free whatever other programs do.
#pragma once

#include "runtime/ledger.h"

// Zeroed before the first reading.
typedef struct {
    size_t usable, most_usable; // what the process could hold in all: lately, and at best
} moe_pressure;

typedef struct {
    size_t free, held; // by the process
    size_t in_rooms;   // of `held`, with `unfilled`
    size_t unfilled;   // of `free`: the rooms have it already, but have yet to write to it
} moe_memory_reading;

typedef struct {
    size_t cap;     // on all rooms together
    size_t limit;   // that the cap will rise to as they fill, if no other program grows
    double seconds; // until the next reading
} moe_pressure_verdict;

moe_pressure_verdict moe_pressure_judge(moe_pressure *pressure, moe_memory_reading reading);

typedef struct moe_pressure_watch moe_pressure_watch;

// A thread that keeps the ledger's host_cap up to date. Call both without the ledger's lock.
moe_pressure_watch *moe_pressure_watch_start(moe_ledger *ledger, moe_error *error);
void moe_pressure_watch_stop(moe_pressure_watch *watch);
