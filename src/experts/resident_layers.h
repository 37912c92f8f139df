// Layers whose experts are all in a device's memory. There the device finds a pick's expert by
// itself, and the host learns of the picks only when the step is over.
#pragma once

#include "experts/device_tier.h"

typedef struct moe_placements moe_placements;

// NULL where the device cannot do this, or memory is short: the host then deals out all the picks.
moe_placements *moe_placements_create(moe_device_tier *tier);
void moe_placements_destroy(moe_placements *self);

// False unless the layer is whole and the rows are few; each has `top_k`. `resident` lasts until
// the next call.
bool moe_placements_find(moe_placements *self, size_t layer, size_t rows, size_t top_k,
                         moe_resident_experts *resident);

// Tells `usage` what was picked since the last call, and returns how many experts that was.
size_t moe_placements_settle(moe_placements *self, moe_usage *usage);
