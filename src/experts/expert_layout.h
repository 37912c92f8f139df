// Where the planes of one expert lie within a slot.
#pragma once

#include "experts/expert_locations.h"
#include "io/reader.h"
#include "ops/ops.h"

typedef struct {
    size_t offset[MOE_EXPERT_TENSORS][MOE_PLANES];
    size_t bytes;
} moe_expert_layout;

// In host memory the bytes stay as the disk delivers them: whole blocks, with neighbouring planes
// joined into one range. `read` receives those ranges, one after another from `memory` on.
moe_expert_layout moe_host_layout(const moe_stored_expert *expert, moe_read *read, char *memory);

// On a device every plane is aligned.
moe_expert_layout moe_device_layout(const moe_stored_expert *expert);

moe_expert moe_expert_at(const moe_stored_expert *expert, const moe_expert_layout *layout,
                         const char *memory);

// The slot size for each layer; 0 for a dense one.
void moe_slot_sizes(const moe_expert_locations *expert_locations, size_t layers, bool device,
                    size_t *bytes);
