// Where a KV cache keeps its rows, as ops/attention.h and ops/sliding_window.h lay them out.

struct kv_row {
    uint64_t values, scale; // the scale's address counts only for int8
};

uint kv_row_bytes(moe_vk_kv cache) {
    return cache.width * (cache.type == MOE_KV_TYPE_F32   ? 4
                          : cache.type == MOE_KV_TYPE_F16 ? 2
                                                          : 1);
}

// In an array of parts, each of which is one head's rows of a page.
kv_row kv_part_row(uint64_t parts, moe_vk_kv cache, uint part, uint position) {
    uint bytes = kv_row_bytes(cache), index = position % PAGE;
    parts += uint64_t(part) * (PAGE * (bytes + (cache.type == MOE_KV_TYPE_INT8 ? 4 : 0)));
    return kv_row(parts + index * bytes, parts + (PAGE * bytes + 4 * index));
}

uint window_slots(moe_vk_kv cache) {
    return ceil_div(cache.window, PAGE) * PAGE;
}

kv_row kv_ring_row(uint64_t block, moe_vk_kv cache, uint head, uint position) {
    uint slot = head * window_slots(cache) + position % window_slots(cache);
    return kv_part_row(block + cache.offset, cache, slot / PAGE, slot);
}

kv_row kv_row_of(moe_vk_span span, moe_vk_kv cache, uint head, uint position) {
    if (cache.window == 0)
        return kv_part_row(Addresses(span.pages).at[position / PAGE] + cache.offset, cache, head,
                           position);
    if (position < span.position)
        return kv_ring_row(span.recurrent, cache, head, position);
    uint bytes = kv_row_bytes(cache), count = cache.heads * span.rows;
    uint share = cache.type == MOE_KV_TYPE_INT8 ? ceil_div(bytes + 4, 16) * 16 : bytes;
    uint index = head * span.rows + position - span.position;
    uint64_t part = cache.fresh + uint64_t(span.first_row * cache.heads) * share;
    return kv_row(part + uint64_t(index) * bytes,
                  part + uint64_t(count) * share - 4 * (count - index));
}

// Row `index` of a compressed cache of float32 rows, one for each `ratio` positions.
uint64_t compressed_row(moe_vk_span span, uint64_t offset, uint width, uint ratio, uint index) {
    uint last = (index + 1) * ratio - 1;
    return Addresses(span.pages).at[last / PAGE] + offset + last % PAGE / ratio * 4 * width;
}
