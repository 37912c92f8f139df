// The registry of device back ends. The CPU's is not among them: every machine has it, and it runs
// whatever no device does.
#pragma once

#include "ops/ops.h"

// What the engine must allow for on an open device. Zeroed, there is nothing to allow for.
typedef struct {
    // Unless 0, a block is made of segments of this size, a power of two, and so is pinned memory.
    // No tensor, expert or piece of state may lie in two of them.
    size_t segment_bytes;
    // Its memory is the machine's. `experts` then also takes weights in pinned host memory, at any
    // alignment, and is done with them when it returns.
    bool shares_memory;
    size_t compiler_bytes; // of host memory, for the kernels that its driver has yet to compile
    char driver[64];       // whose compiler decides bits, as the device does
} moe_device_traits;

typedef struct {
    char name[sizeof((moe_backend *)0)->name];
    size_t available; // bytes of its memory
    bool software, shares_memory;
    moe_error unusable;
} moe_found_device;

// The functions that open fail with MOE_ERROR_DEVICE and say why.
typedef struct {
    const char *name; // for moe_options.device
    // Takes the best usable device.
    moe_backend *(*open)(moe_precision precision, moe_error *error);
    // Optional: the same for "auto", which takes no software device. If there is a GPU, but none
    // that is usable, it fails with MOE_ERROR_UNSUPPORTED.
    moe_backend *(*open_unasked)(moe_precision precision, moe_error *error);
    // Optional: a back end on `cpu`'s threads whose `experts`, on quantized weights and at
    // MOE_PRECISION_FAST, has the device's very bits. Without it no expert is offloaded to the CPU.
    moe_backend *(*open_cpu_offload)(const moe_backend *cpu, moe_error *error);
    // Optional.
    moe_device_traits (*traits)(const moe_backend *device);
    // Optional: tries each device, the best first, and returns how many it has described.
    size_t (*list)(moe_found_device *devices, size_t most);
    // Optional: a file that exists wherever the device's driver is loaded.
    const char *driver_file;
} moe_device_type;

enum { MOE_DEVICE_TYPES = 2 };

// The best first.
extern const moe_device_type *const moe_device_types[MOE_DEVICE_TYPES];

// The first GPU of any type that opens, with that type. If none does, the error is that of one that
// is there but unusable, with MOE_ERROR_UNSUPPORTED, or else the best type's.
moe_backend *moe_open_any_device(moe_precision precision, const moe_device_type **type,
                                 moe_error *error);

// As `list`. For a type that has none, the device that it opens.
size_t moe_list_devices(const moe_device_type *type, moe_found_device *devices, size_t most);
