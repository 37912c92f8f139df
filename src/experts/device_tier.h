// The experts in a device's memory, and the uploads that bring them from RAM.
#pragma once

#include "experts/expert_layout.h"
#include "experts/slots.h"

// Small enough that one batch is uploaded while the one before it runs.
enum { MOE_UPLOAD_BATCH = 16 };

typedef struct {
    moe_slot *from, *to;
    moe_ticket upload;
} moe_pinned_source;

typedef struct {
    moe_slots slots;
    moe_backend *backend;
    const moe_expert_locations *expert_locations;
    const size_t *layer_bytes;

    // The batch being put together.
    moe_transfer transfers[MOE_UPLOAD_BATCH * MOE_EXPERT_EXTENTS];
    size_t transfer_count, staged;
    moe_ticket after;
    moe_ticket latest; // upload

    // A ring, oldest first, of the host slots that uploads still read; the staged ones come last.
    moe_pinned_source sources[MOE_MAX_WINDOW];
    size_t first_source, source_count;
} moe_device_tier;

// Adds the expert in `from` to the batch, and takes over the caller's lease on that host slot.
// Returns its leased device slot, or NULL when there is no room just now.
moe_slot *moe_device_stage(moe_device_tier *tier, moe_slot *from);
void moe_device_send(moe_device_tier *tier);

// Ends the leases on host slots whose uploads are done; with `wait`, first blocks until the oldest
// is. False if there were none under way.
bool moe_device_reap(moe_device_tier *tier, bool wait);
