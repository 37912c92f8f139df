// The back ends that a model runs on, over threads that it borrows from the runtime.
#pragma once

#include "base/pool.h"
#include "experts/expert_cache.h"
#include "runtime/settings.h"

typedef struct {
    moe_pool *pool;
    moe_backend *backend[MOE_TIERS]; // the device's may be NULL
    moe_backend *cpu_offload;        // the CPU with the device's bits for experts, or NULL
    moe_device_traits traits;        // of the device
    moe_error passed_over;           // why "auto" did not take a GPU that is there, if it did not
} moe_machine;

// After a failure too, the machine must be closed.
bool moe_machine_open(moe_machine *machine, const moe_settings *settings, moe_error *error);
void moe_machine_close(moe_machine *machine);
void moe_machine_drop_device(moe_machine *machine);

// The tokens whose table rows are held for steps of `rows`. A GPU would wait for the drive, so the
// next step's are read ahead.
static inline size_t moe_lookup_tokens(const moe_machine *machine, size_t rows) {
    return machine->backend[MOE_TIER_DEVICE] ? 2 * rows : rows;
}
