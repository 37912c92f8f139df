#include "experts/device_tier.h"

static moe_pinned_source *source_at(moe_device_tier *tier, size_t index) {
    return &tier->sources[(tier->first_source + index) % MOE_MAX_WINDOW];
}

moe_slot *moe_device_stage(moe_device_tier *tier, moe_slot *from) {
    size_t key = (size_t)from->key, experts = tier->slots.usage->experts;
    if (tier->staged == MOE_UPLOAD_BATCH || tier->source_count == MOE_MAX_WINDOW)
        return NULL;
    moe_slot *to = moe_slots_claim(&tier->slots, key, tier->layer_bytes[key / experts]);
    if (!to)
        return NULL;
    const moe_stored_expert *expert = &tier->expert_locations[key / experts].experts[key % experts];
    moe_expert_layout host = moe_host_layout(expert, NULL, NULL),
                      device = moe_device_layout(expert);
    for (size_t m = 0; m < moe_expert_tensors(expert); m++)
        for (size_t plane = 0; plane < MOE_PLANES; plane++) {
            size_t bytes = moe_expert_tensor(expert, m)->extent[plane].bytes;
            if (bytes)
                tier->transfers[tier->transfer_count++] =
                    (moe_transfer){to->memory + device.offset[m][plane],
                                   from->memory + host.offset[m][plane], bytes};
        }
    tier->after = moe_max(tier->after, to->last_use);
    to->prefetched = false;
    *source_at(tier, tier->source_count++) = (moe_pinned_source){.from = from, .to = to};
    tier->staged++;
    return to;
}

void moe_device_send(moe_device_tier *tier) {
    if (!tier->staged)
        return;
    moe_backend *backend = tier->backend;
    tier->latest = backend->io->upload(backend, tier->transfers, tier->transfer_count, tier->after);
    for (; tier->staged; tier->staged--) {
        moe_pinned_source *sent = source_at(tier, tier->source_count - tier->staged);
        sent->upload = sent->to->arrival = tier->latest;
    }
    tier->transfer_count = 0;
    tier->after = 0;
}

bool moe_device_reap(moe_device_tier *tier, bool wait) {
    bool any = tier->source_count > 0;
    for (moe_ticket done = 0; tier->source_count; tier->source_count--, wait = false) {
        const moe_pinned_source *oldest = source_at(tier, 0);
        // A failed device answers false even after waiting; its error surfaces at the join.
        if (oldest->upload != done &&
            !tier->backend->io->uploaded(tier->backend, oldest->upload, wait) && !wait)
            break;
        done = oldest->upload;
        oldest->from->leases--;
        tier->first_source++;
    }
    return any;
}
