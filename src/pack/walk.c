#include "pack/walk.h"

#include <stdlib.h>

#include "base/numbers.h"

bool moe_pieces_add(moe_pieces *pieces, const moe_tensor *tensor, size_t slabs, const void *owner) {
    if (!tensor->bytes)
        return true;
    if (!moe_reserve(&pieces->items, &pieces->capacity, pieces->count + slabs,
                     sizeof *pieces->items))
        return false;
    for (size_t slab = 0; slab < slabs; slab++)
        pieces->items[pieces->count++] = (moe_pack_piece){
            {tensor->file, tensor->offset + slab * tensor->stride, tensor->bytes / slabs},
            owner,
            slab};
    return true;
}

static int compare_pieces(const void *left, const void *right) {
    const moe_extent *a = &((const moe_pack_piece *)left)->extent,
                     *b = &((const moe_pack_piece *)right)->extent;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

void moe_pieces_sort(moe_pieces *pieces) {
    if (pieces->count)
        qsort(pieces->items, pieces->count, sizeof *pieces->items, compare_pieces);
}

typedef struct {
    const moe_pack_piece *next, *end;
    uint64_t position;
    moe_visit *visit;
    void *context;
} walker;

static bool divide(void *context, const void *bytes, size_t length, moe_error *error) {
    walker *w = context;
    while (length) {
        const moe_extent *next = w->next < w->end ? &w->next->extent : NULL;
        bool inside = next && w->position >= next->offset;
        uint64_t boundary = !next ? UINT64_MAX : next->offset + (inside ? next->bytes : 0);
        size_t part = moe_min(length, boundary - w->position);
        if (!w->visit(w->context, inside ? w->next : NULL,
                      w->position - (inside ? next->offset : 0), bytes, part, error))
            return false;
        bytes = (const char *)bytes + part;
        length -= part;
        w->position += part;
        w->next += inside && w->position == boundary;
    }
    return true;
}

bool moe_walk(moe_source *source, const moe_source_file *file, uint64_t start, uint64_t end,
              const moe_pack_piece *pieces, size_t count, moe_visit *visit, void *context,
              moe_error *error) {
    for (size_t i = 1; i < count; i++)
        if (pieces[i].extent.offset < pieces[i - 1].extent.offset + pieces[i - 1].extent.bytes)
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s/%s is damaged: its tensors overlap; " MOE_MALFORMED_REMEDY,
                            source->location, file->name);
    walker w = {pieces, pieces + count, start, visit, context};
    return start == end || source->stream(source, file, start, end - start, divide, &w, error);
}
