#include "kv/heap.h"

#include <stdlib.h>
#include <string.h>

bool moe_state_heap_init(moe_state_heap *heap, char *top, size_t unit, size_t units,
                         moe_error *error) {
    *heap = (moe_state_heap){
        .top = top, .unit = unit, .units = units, .used = calloc(units + 1, sizeof(bool))};
    return heap->used || moe_fail_memory(error);
}

void moe_state_heap_free(moe_state_heap *heap) {
    free(heap->used);
}

// Whether the `count` units that end at `end` lie in one segment.
static bool in_one_segment(const moe_state_heap *heap, size_t end, size_t count) {
    if (!heap->segment_bytes)
        return true;
    size_t offset = (size_t)(heap->top - heap->bottom) - end * heap->unit;
    return offset % heap->segment_bytes + count * heap->unit <= heap->segment_bytes;
}

void *moe_state_heap_take(moe_state_heap *heap, size_t bytes) {
    size_t needed = moe_ceil_div(bytes, heap->unit), run = 0, end = heap->solid;
    for (; end < heap->units && run < needed; end++) {
        run = heap->used[end] ? 0 : run + 1;
        if (!in_one_segment(heap, end + 1, run))
            run = in_one_segment(heap, end + 1, 1);
    }
    if (run < needed)
        return NULL;
    memset(heap->used + end - needed, true, needed);
    heap->depth = moe_max(heap->depth, end);
    while (heap->used[heap->solid])
        heap->solid++;
    return heap->top - end * heap->unit;
}

void moe_state_heap_give(moe_state_heap *heap, void *block, size_t bytes) {
    if (!block)
        return;
    size_t count = moe_ceil_div(bytes, heap->unit);
    size_t first = (size_t)(heap->top - (char *)block) / heap->unit - count;
    memset(heap->used + first, false, count);
    heap->solid = moe_min(heap->solid, first);
    while (heap->depth && !heap->used[heap->depth - 1])
        heap->depth--;
}
