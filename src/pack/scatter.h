// Moves a source's shards to their places in a layout, each in one pass and without storing it.
#pragma once

#include "base/progress.h"
#include "format/digest.h"
#include "pack/writer.h"

// How far the work has come: all that another process needs to go on from there.
typedef struct {
    size_t shards_done;
    uint64_t *checksums; // the layout's, of those shards

    uint64_t offset;              // in the next shard; the rest is zero if this is
    uint64_t *shard_checksums;    // of the pieces before it
    uint64_t written[MOE_PLANES]; // of the piece that it lies in
    bool hashed; // the shard is read whole, to be checked against its published hash
    moe_digest_state digest;
} moe_scatter_position;

// At the start, with zeroed checksums.
bool moe_scatter_position_init(moe_scatter_position *position, const moe_layout *layout,
                               moe_error *error);
void moe_scatter_position_free(moe_scatter_position *position);

typedef struct {
    const moe_layout *layout;
    moe_writer *writer; // with none, only the checksums are worked out
    const bool *wanted; // for each of the layout's checksums, whether to write its bytes; or NULL
    bool compared;      // the caller knows their checksums, which spares a check of the source
    const moe_watcher *progress;

    // Optional: called now and then, when all before the position is safely on disk.
    bool (*save)(void *context, moe_error *error);
    void *context;
} moe_scatter_task;

// Goes on from `position` to the end. A checksum is a sum, so the parts of an expert may come in
// any order and from any shard. A shard that has a hash or checksums is checked against them: a
// remote one if it is read whole, and a local one unless the result is `compared`.
bool moe_scatter(const moe_scatter_task *task, moe_scatter_position *position, moe_error *error);
