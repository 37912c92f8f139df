// Streams a range of a file once, and says which piece of a tensor each byte belongs to.
#pragma once

#include "format/stored.h"

// A tensor or, where its slabs lie apart or are to, one slab.
typedef struct {
    moe_extent extent;
    const void *owner;
    size_t slab;
} moe_pack_piece;

typedef struct {
    moe_pack_piece *items; // on the heap
    size_t count, capacity;
} moe_pieces;

// Adds a tensor as `slabs` pieces; an empty one has none. False when memory runs out.
bool moe_pieces_add(moe_pieces *pieces, const moe_tensor *tensor, size_t slabs, const void *owner);

// By file, then offset.
void moe_pieces_sort(moe_pieces *pieces);

// `at` counts from the start of the piece or, between pieces, where `piece` is NULL, of the file.
typedef bool moe_visit(void *context, const moe_pack_piece *piece, uint64_t at, const void *bytes,
                       size_t length, moe_error *error);

// Streams the bytes [start, end). The pieces are sorted and end there, though the first may have
// begun before. Overlapping ones are a failure.
bool moe_walk(moe_source *source, const moe_source_file *file, uint64_t start, uint64_t end,
              const moe_pack_piece *pieces, size_t count, moe_visit *visit, void *context,
              moe_error *error);
