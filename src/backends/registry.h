// The registry of device back ends. The CPU's is not among them: every machine has it, and it runs
// whatever no device does.
#pragma once

#include "ops/ops.h"

typedef struct {
    const char *name; // for moe_options.device
    // Takes the first usable device. Without one, it fails with MOE_ERROR_DEVICE and says why.
    moe_backend *(*open)(moe_precision precision, moe_error *error);
    // Optional: a back end on `cpu`'s threads whose `experts`, on quantized weights and at
    // MOE_PRECISION_FAST, has the device's very bits. Without it no expert is offloaded to the CPU.
    moe_backend *(*open_cpu_offload)(const moe_backend *cpu, moe_error *error);
    // Optional: a file that exists wherever the device's driver is loaded.
    const char *driver_file;
} moe_device_type;

enum { MOE_DEVICE_TYPES = 1 };

// The best first.
extern const moe_device_type *const moe_device_types[MOE_DEVICE_TYPES];

// The first of any type that opens, with that type. If none does, the error is the best type's.
moe_backend *moe_open_any_device(moe_precision precision, const moe_device_type **type,
                                 moe_error *error);
