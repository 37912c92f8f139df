#include "kv/layout.h"

#include <string.h>

enum { ALIGNMENT = 256 };

// A copy of the list with `item` at its end, or NULL. The lists are short.
static void *appended(moe_arena *arena, const void *list, size_t count, const void *item,
                      size_t size) {
    char *longer = moe_arena_alloc(arena, count + 1, size);
    if (longer && count)
        memcpy(longer, list, count * size);
    if (longer)
        memcpy(longer + count * size, item, size);
    return longer;
}

bool moe_layer_state_add_kv(moe_layer_state *layer, moe_layer_kv *cache, moe_arena *arena) {
    cache->layer = layer;
    for (moe_kv_type type = 0; (size_t)type < MOE_KV_TYPES; type++) {
        size_t *end = cache->window ? &layer->ring_bytes[type] : &layer->page_bytes[type];
        cache->offset[type] = (cache->window ? 0 : layer->page_start[type]) + *end;
        *end += moe_round_up(cache->heads * moe_layer_kv_head_bytes(cache, type), ALIGNMENT);
    }
    moe_layer_kv *caches = appended(arena, layer->caches, layer->cache_count, cache, sizeof *cache);
    if (!caches)
        return false;
    layer->caches = caches;
    layer->cache_count++;
    return true;
}

bool moe_layer_state_add_block(moe_layer_state *layer, moe_recurrent *block, moe_arena *arena) {
    block->offset = layer->block_bytes;
    layer->block_bytes += moe_round_up(block->bytes, ALIGNMENT);
    moe_recurrent *blocks =
        appended(arena, layer->blocks, layer->block_count, block, sizeof *block);
    if (!blocks)
        return false;
    layer->blocks = blocks;
    layer->block_count++;
    return true;
}
