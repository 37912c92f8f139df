#include "pack/scatter.h"

#include <stdlib.h>
#include <xxhash.h>

#include "pack/converter.h"
#include "pack/walk.h"

enum {
    // Unwanted bytes are read through up to this much, so that most shards are read whole and
    // their published hash is checked.
    LONGEST_GAP = 64 << 20,
    // But a part fetches no other part's bytes, beyond padding.
    LONGEST_PART_GAP = 256,
    MOST_SCALES = 64 << 20, // bytes of FP8 scales held for one range
    LONGEST_SCALES_GAP = 4096,
};

struct moe_scatter {
    const moe_layout *layout;
    const moe_checkpoint *checkpoint;
    moe_writer *writer;
    const moe_progress *progress;
    moe_pieces pieces; // their owners are placements
    uint64_t done, total;
    const char *shard_name;
    uint64_t *checksums;
    XXH3_state_t *hashes[MOE_PLANES];

    moe_converter converter;
    moe_buffer scales;
    size_t *scales_at; // for each piece, where its scales are in the buffer
};

static moe_extent scales_of(const moe_pack_piece *piece) {
    const moe_stored *stored = ((const moe_tensor_place *)piece->owner)->stored;
    return stored ? moe_stored_slice(stored, piece->slab, 0, stored->matrix.rows).extent[MOE_SCALES]
                  : (moe_extent){0};
}

// Bytes from position `at` of what one piece becomes.
static bool emit(moe_scatter *s, const moe_pack_piece *piece, size_t output, uint64_t at,
                 const void *bytes, size_t length, moe_fault *fault) {
    const moe_tensor_place *placement = piece->owner;
    const moe_tensor *to = &placement->to[output];
    const moe_output_file *file = &s->layout->files[to->file];
    uint64_t start = file->header.length + to->offset + piece->slab * to->stride;
    if (!at)
        XXH3_64bits_reset_withSeed(s->hashes[output], start);
    XXH3_64bits_update(s->hashes[output], bytes, length);
    if (at + length == to->bytes / placement->slabs)
        s->checksums[placement->checksum + (file->record_bytes ? piece->slab : output)] +=
            XXH3_64bits_digest(s->hashes[output]);
    return !s->writer || moe_writer_write(s->writer, to->file, start + at, bytes, length, fault);
}

static bool quantize(moe_scatter *s, const moe_pack_piece *piece, uint64_t at, const char *bytes,
                     size_t length, moe_fault *fault) {
    moe_converter *converter = &s->converter;
    const char *scales =
        scales_of(piece).bytes ? s->scales.data + s->scales_at[piece - s->pieces.items] : NULL;
    for (size_t done = 0, taken; done < length; done += taken) {
        taken = moe_converter_feed(converter, piece->owner, scales, at + done, bytes + done,
                                   length - done, fault);
        if (!taken)
            return false;
        for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
            if (converter->length[plane] &&
                !emit(s, piece, plane, converter->at[plane], converter->bytes[plane],
                      converter->length[plane], fault))
                return false;
    }
    return true;
}

static bool take(void *context, const moe_pack_piece *piece, uint64_t at, const void *bytes,
                 size_t length, moe_fault *fault) {
    moe_scatter *s = context;
    if (piece) {
        const moe_tensor_place *placement = piece->owner;
        if (!(placement->bits ? quantize(s, piece, at, bytes, length, fault)
                              : emit(s, piece, 0, at, bytes, length, fault)))
            return false;
        s->done += length;
    }
    return moe_progress_report(s->progress, s->shard_name, s->done, s->total, fault);
}

static uint64_t end_of(moe_extent extent) {
    return extent.offset + extent.bytes;
}

// FP8 scales may come after their codes, or in another shard, so they are fetched beforehand:
// neighbours in one read.
static bool fetch_scales(moe_scatter *s, const moe_pack_piece *first, const moe_pack_piece *end,
                         moe_fault *fault) {
    moe_pieces wanted = {.items = calloc((size_t)(end - first), sizeof *wanted.items)};
    if (!wanted.items)
        return moe_fail_memory(fault);
    for (const moe_pack_piece *piece = first; piece < end; piece++)
        if (scales_of(piece).bytes)
            wanted.items[wanted.count++] = (moe_pack_piece){scales_of(piece), piece, 0};
    moe_pieces_sort(&wanted);
    moe_buffer_truncate(&s->scales, 0);
    bool ok = true;
    for (size_t i = 0; ok && i < wanted.count;) {
        moe_extent range = wanted.items[i].extent;
        for (; i < wanted.count; i++) {
            moe_extent next = wanted.items[i].extent;
            if (next.file != range.file || next.offset > end_of(range) + LONGEST_SCALES_GAP)
                break;
            s->scales_at[(const moe_pack_piece *)wanted.items[i].owner - s->pieces.items] =
                s->scales.length + next.offset - range.offset;
            if (end_of(next) > end_of(range))
                range.bytes = end_of(next) - range.offset;
        }
        ok = moe_source_read(s->checkpoint->source, s->checkpoint->files[range.file].source_file,
                             range.offset, range.bytes, &s->scales, fault);
    }
    free(wanted.items);
    return ok;
}

// Takes the pieces from `first` on that are worth one request, and returns the one after them.
static const moe_pack_piece *choose_range(const moe_pack_piece *first, const moe_pack_piece *end,
                                          uint64_t file_bytes, uint64_t gap, moe_extent *range) {
    const moe_pack_piece *next = first + 1;
    uint64_t scales = scales_of(first).bytes;
    while (next < end && next->extent.offset <= end_of(next[-1].extent) + gap &&
           (scales += scales_of(next).bytes) <= MOST_SCALES)
        next++;
    uint64_t start = first->extent.offset, stop = end_of(next[-1].extent);
    bool whole = next == end && start <= gap && file_bytes - stop <= gap;
    *range = (moe_extent){first->extent.file, whole ? 0 : start, whole ? file_bytes : stop - start};
    return next;
}

static uint64_t longest_gap(const moe_scatter *s, size_t shard, const moe_pack_piece *first,
                            const moe_pack_piece *end) {
    uint64_t unwanted = 0;
    for (size_t i = 0; i < s->checkpoint->tensor_count; i++)
        unwanted += s->checkpoint->tensors[i].file == shard ? s->checkpoint->tensors[i].bytes : 0;
    for (; first < end; first++)
        unwanted -= first->extent.bytes;
    return s->layout->part.whole || !unwanted ? LONGEST_GAP : LONGEST_PART_GAP;
}

bool moe_scatter_shard(moe_scatter *s, size_t shard, uint64_t *checksums, moe_fault *fault) {
    const moe_source_file *file = s->checkpoint->files[shard].source_file;
    const moe_pack_piece *first = s->pieces.items, *last = first + s->pieces.count;
    for (s->done = 0; first < last && first->extent.file < shard; first++)
        s->done += first->extent.bytes;
    const moe_pack_piece *end = first;
    while (end < last && end->extent.file == shard)
        end++;
    s->checksums = checksums;
    s->shard_name = file->name;
    uint64_t gap = longest_gap(s, shard, first, end);
    while (first < end) {
        moe_extent range;
        const moe_pack_piece *next = choose_range(first, end, file->size, gap, &range);
        if (!moe_progress_report(s->progress, file->name, s->done, s->total, fault) ||
            !fetch_scales(s, first, next, fault) ||
            !moe_walk(s->checkpoint, range, first, (size_t)(next - first), take, s, fault))
            return false;
        first = next;
    }
    return true;
}

static bool prepare(moe_scatter *s) {
    for (size_t i = 0; i < s->layout->placement_count; i++) {
        const moe_tensor_place *placement = &s->layout->placements[i];
        s->total += placement->from->bytes;
        if (!moe_pieces_add(&s->pieces, placement->from, placement->slabs, placement))
            return false;
    }
    moe_pieces_sort(&s->pieces);
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (!(s->hashes[plane] = XXH3_createState()))
            return false;
    return (s->scales_at = calloc(s->pieces.count + 1, sizeof *s->scales_at));
}

moe_scatter *moe_scatter_create(const moe_layout *layout, moe_writer *writer,
                                const moe_progress *progress, moe_fault *fault) {
    moe_scatter *s = malloc(sizeof *s);
    if (s)
        *s = (moe_scatter){layout, layout->model->checkpoint, writer, .progress = progress};
    if (s && prepare(s))
        return s;
    moe_scatter_destroy(s);
    moe_fail_memory(fault);
    return NULL;
}

void moe_scatter_destroy(moe_scatter *s) {
    if (!s)
        return;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        XXH3_freeState(s->hashes[plane]);
    moe_converter_free(&s->converter);
    moe_buffer_free(&s->scales);
    free(s->scales_at);
    free(s->pieces.items);
    free(s);
}
