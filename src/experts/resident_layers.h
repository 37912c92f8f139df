// Layers whose experts are all in a device's memory. There the device finds a selected expert by
// itself, and the host learns of the routing only when the step is over.
#pragma once

#include "experts/device_tier.h"

typedef struct moe_resident_layers moe_resident_layers;

// NULL where the device cannot do this, or memory is short: the host then dispatches every expert.
moe_resident_layers *moe_resident_layers_create(moe_device_tier *tier);
void moe_resident_layers_destroy(moe_resident_layers *self);

// For when the slots have moved: the device's table of them is sent again.
void moe_resident_layers_forget(moe_resident_layers *self);

// False unless the layer is whole and the rows are few; each has `top_k`. `resident` lasts until
// the next call.
bool moe_resident_layers_find(moe_resident_layers *self, size_t layer, size_t rows, size_t top_k,
                              moe_resident_experts *resident);

// Tells `usage` what was picked since the last call, and returns how many experts that was.
size_t moe_resident_layers_settle(moe_resident_layers *self, moe_usage *usage);
