// Moves a source's shards to their places in a layout, each in one pass and without storing it.
#pragma once

#include "base/progress.h"
#include "pack/writer.h"

typedef struct moe_scatter moe_scatter;

// With no `writer`, only the checksums are worked out.
moe_scatter *moe_scatter_create(const moe_layout *layout, moe_writer *writer,
                                const moe_progress *progress, moe_fault *fault);

// Adds the hashes of what it writes to the layout's `checksums`. A checksum is a sum, so the parts
// of an expert may come in any order and from any shard.
bool moe_scatter_shard(moe_scatter *scatter, size_t shard, uint64_t *checksums, moe_fault *fault);

void moe_scatter_destroy(moe_scatter *scatter);
