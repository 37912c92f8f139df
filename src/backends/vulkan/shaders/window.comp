#version 450
// Brings a sliding window's next ring up to date, from the old ring and this step's rows. Workgroup
// (x, y, z) writes stale slot x of head y of span z, as ops/sliding_window.h counts them.
#include "common.glsl"

#include "kv.glsl"

ARGUMENTS(moe_vk_window op;);

void main() {
    moe_vk_kv cache = args.op.cache;
    moe_vk_span span = Spans(args.op.spans).at[gl_WorkGroupID.z];
    uint slots = window_slots(cache), head = gl_WorkGroupID.y;
    uint apart = span.position != 0 ? span.block_distance : 0;
    if (apart != 0 && gl_WorkGroupID.x >= apart + max(apart, span.rows))
        return;
    uint last = span.position + span.rows - 1;
    uint slot =
        (span.position - min(span.position, span.block_distance) + gl_WorkGroupID.x) % slots;
    bool reached = slot <= last;
    kv_row to = kv_ring_row(span.next_recurrent, cache, head, slot);
    kv_row from = kv_row_of(span, cache, head, reached ? last - (last - slot) % slots : last);
    uint bytes = kv_row_bytes(cache);
    if (bytes % 4 == 0) {
        for (uint i = THREAD; i < bytes / 4; i += THREADS)
            Words(to.values).at[i] = reached ? Words(from.values).at[i] : 0;
    } else {
        for (uint i = THREAD; i < bytes; i += THREADS)
            Bytes(to.values).at[i] = uint8_t(reached ? uint(Bytes(from.values).at[i]) : 0);
    }
    if (cache.type == MOE_KV_TYPE_INT8 && THREAD == 0)
        Words(to.scale).at[0] = reached ? Words(from.scale).at[0] : 0;
}
