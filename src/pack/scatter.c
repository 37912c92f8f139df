#include "pack/scatter.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/platform.h"
#include "pack/converter.h"
#include "pack/damage.h"
#include "pack/walk.h"

enum {
    // Unwanted bytes are read through up to this much, so that most shards are read whole and
    // their published hash is checked.
    LONGEST_GAP = 64 << 20,
    // But a part of a model, or a repair, fetches nothing that it does not need, beyond padding.
    LONGEST_PART_GAP = 256,
    MOST_SCALES = 64 << 20, // bytes of FP8 scales held for one range
    LONGEST_SCALES_GAP = 4096,
    REREAD_BYTES = 4 << 20,
};

// Saving waits for the disk, so it is done only as often as keeps it to a twentieth of the time.
static const double LEAST_SAVE_INTERVAL = 0.25, SAVE_INTERVAL_FACTOR = 20;

typedef struct {
    const moe_scatter_task *task;
    const moe_checkpoint *checkpoint;
    moe_scatter_position *position;
    bool resumable; // the position tells all that has been done
    double next_save;

    moe_pieces pieces; // their owners are placements
    uint64_t done, total;
    const moe_source_file *shard;
    moe_digest digest;
    XXH3_state_t *hashes[MOE_PLANES];

    moe_converter converter;
    moe_buffer scales;
    size_t *scales_at; // for each piece, where its scales are in the buffer
} scatter;

static moe_extent scales_of(const moe_pack_piece *piece) {
    const moe_stored *stored = ((const moe_tensor_place *)piece->owner)->stored;
    return stored ? moe_stored_slice(stored, piece->slab, 0, stored->matrix.rows)
                        .extent[moe_multiplier_plane(&stored->matrix)]
                  : (moe_extent){0};
}

// Where one of a piece's outputs begins in its file.
static uint64_t start_of(const scatter *s, const moe_pack_piece *piece, size_t output) {
    const moe_tensor *to = &((const moe_tensor_place *)piece->owner)->to[output];
    return s->task->layout->files[to->file].header.length + to->offset + piece->slab * to->stride;
}

static size_t checksum_of(const scatter *s, const moe_pack_piece *piece, size_t output) {
    const moe_tensor_place *placement = piece->owner;
    bool by_record = s->task->layout->files[placement->to->file].record_bytes;
    return placement->checksum + (by_record ? piece->slab : output);
}

// Bytes from position `at` of what one piece becomes.
static bool emit(scatter *s, const moe_pack_piece *piece, size_t output, uint64_t at,
                 const void *bytes, size_t length, moe_error *error) {
    const moe_tensor_place *placement = piece->owner;
    const moe_tensor *to = &placement->to[output];
    uint64_t start = start_of(s, piece, output);
    bool last = at + length == to->bytes / placement->slabs;
    if (!at)
        XXH3_64bits_reset_withSeed(s->hashes[output], start);
    XXH3_64bits_update(s->hashes[output], bytes, length);
    s->position->written[output] = last ? 0 : at + length;
    if (last)
        s->position->shard_checksums[checksum_of(s, piece, output)] +=
            XXH3_64bits_digest(s->hashes[output]);
    moe_writer *writer = s->task->writer;
    return !writer || moe_writer_write(writer, to->file, start + at, bytes, length, error);
}

// Hashes what an earlier run wrote of the piece in which it stopped.
static bool reread(scatter *s, const moe_pack_piece *piece, moe_error *error) {
    const moe_tensor_place *placement = piece->owner;
    char *block = malloc(REREAD_BYTES);
    bool ok = block || moe_fail_memory(error);
    for (size_t output = 0; ok && output < placement->outputs; output++) {
        uint64_t start = start_of(s, piece, output), written = s->position->written[output];
        XXH3_64bits_reset_withSeed(s->hashes[output], start);
        for (uint64_t at = 0; ok && at < written; at += REREAD_BYTES) {
            size_t length = moe_min(written - at, REREAD_BYTES);
            ok = moe_writer_read(s->task->writer, placement->to->file, start + at, block, length,
                                 error) &&
                 moe_progress_report(s->task->progress, s->shard->name, s->done, s->total, error);
            if (ok)
                XXH3_64bits_update(s->hashes[output], block, length);
        }
    }
    free(block);
    return ok;
}

// Returns how many of the bytes it took, up to the end of a batch of rows; 0 on failure.
static size_t quantize(scatter *s, const moe_pack_piece *piece, uint64_t at, const char *bytes,
                       size_t length, moe_error *error) {
    moe_converter *converter = &s->converter;
    const char *scales =
        scales_of(piece).bytes ? s->scales.data + s->scales_at[piece - s->pieces.items] : NULL;
    size_t taken = moe_converter_feed(converter, piece->owner, scales, at, bytes, length, error);
    for (moe_plane plane = 0; taken && plane < MOE_PLANES; plane++)
        if (converter->length[plane] &&
            !emit(s, piece, plane, converter->at[plane], converter->bytes[plane],
                  converter->length[plane], error))
            return 0;
    return taken;
}

static bool save(scatter *s, moe_error *error) {
    const moe_scatter_task *task = s->task;
    double start = moe_now();
    s->position->digest = s->digest.state;
    s->resumable = false; // a failure to save is not mended by saving again
    if (task->save && !(moe_writer_sync(task->writer, error) && task->save(task->context, error)))
        return false;
    double pause = (moe_now() - start) * SAVE_INTERVAL_FACTOR;
    s->next_save = moe_now() + (pause > LEAST_SAVE_INTERVAL ? pause : LEAST_SAVE_INTERVAL);
    return true;
}

static bool take(void *context, const moe_pack_piece *piece, uint64_t at, const void *bytes,
                 size_t length, moe_error *error) {
    scatter *s = context;
    const moe_tensor_place *placement = piece ? piece->owner : NULL;
    for (size_t done = 0, taken; done < length; done += taken) {
        const char *rest = (const char *)bytes + done;
        s->resumable = false;
        taken = length - done;
        if (piece && (placement->bits ? !(taken = quantize(s, piece, at + done, rest, taken, error))
                                      : !emit(s, piece, 0, at + done, rest, taken, error)))
            return false;
        if (s->position->hashed)
            moe_digest_add(&s->digest, rest, taken);
        s->position->offset = (piece ? piece->extent.offset : 0) + at + done + taken;
        s->done += piece ? taken : 0;
        s->resumable = !s->converter.input.length;
        if (s->resumable && moe_now() > s->next_save && !save(s, error))
            return false;
    }
    return moe_progress_report(s->task->progress, s->shard->name, s->done, s->total, error);
}

static uint64_t end_of(moe_extent extent) {
    return extent.offset + extent.bytes;
}

// FP8 scales may come after their codes, or in another shard, so they are fetched beforehand:
// neighbours in one read.
static bool fetch_scales(scatter *s, const moe_pack_piece *first, const moe_pack_piece *end,
                         moe_error *error) {
    moe_pieces wanted = {.items = calloc((size_t)(end - first), sizeof *wanted.items)};
    if (!wanted.items)
        return moe_fail_memory(error);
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
                             range.offset, range.bytes, &s->scales, error);
    }
    free(wanted.items);
    return ok;
}

// The piece after those from `first` on that are worth one request.
static const moe_pack_piece *end_of_run(const moe_pack_piece *first, const moe_pack_piece *end,
                                        uint64_t gap) {
    const moe_pack_piece *next = first + 1;
    uint64_t scales = scales_of(first).bytes;
    while (next < end && next->extent.offset <= end_of(next[-1].extent) + gap &&
           (scales += scales_of(next).bytes) <= MOST_SCALES)
        next++;
    return next;
}

static uint64_t longest_gap(const scatter *s, const moe_pack_piece *first,
                            const moe_pack_piece *end) {
    size_t shard = first->extent.file;
    uint64_t unwanted = 0;
    for (size_t i = 0; i < s->checkpoint->tensor_count; i++)
        unwanted += s->checkpoint->tensors[i].file == shard ? s->checkpoint->tensors[i].bytes : 0;
    for (; first < end; first++)
        unwanted -= first->extent.bytes;
    bool takes_all = s->task->layout->part.whole && !s->task->wanted;
    return takes_all || !unwanted ? LONGEST_GAP : LONGEST_PART_GAP;
}

static bool is_read_whole(const scatter *s, const moe_pack_piece *first, const moe_pack_piece *end,
                          uint64_t gap) {
    uint64_t reached = 0;
    for (; first < end && first->extent.offset <= reached + gap; first++)
        reached = end_of(first->extent);
    return first == end && s->shard->size - reached <= gap;
}

static void rewind_shard(scatter *s) {
    moe_scatter_position *position = s->position;
    position->offset = 0;
    memset(position->written, 0, sizeof position->written);
    memset(position->shard_checksums, 0, s->task->layout->checksum_count * sizeof(uint64_t));
}

static bool stream_pieces(scatter *s, const moe_pack_piece *first, const moe_pack_piece *end,
                          uint64_t gap, moe_error *error) {
    moe_scatter_position *position = s->position;
    for (; first < end && end_of(first->extent) <= position->offset; first++)
        s->done += first->extent.bytes;
    if (first < end && first->extent.offset < position->offset) {
        s->done += position->offset - first->extent.offset;
        if (!reread(s, first, error))
            return false;
    }
    for (const moe_pack_piece *next; first < end; first = next) {
        next = end_of_run(first, end, gap);
        uint64_t start = moe_max(position->offset, position->hashed ? 0 : first->extent.offset);
        uint64_t stop = position->hashed && next == end ? s->shard->size : end_of(next[-1].extent);
        if (!moe_progress_report(s->task->progress, s->shard->name, s->done, s->total, error) ||
            !fetch_scales(s, first, next, error) ||
            !moe_walk(s->checkpoint->source, s->shard, start, stop, first, (size_t)(next - first),
                      take, s, error))
            return false;
    }
    return !position->hashed || moe_walk(s->checkpoint->source, s->shard, position->offset,
                                         s->shard->size, end, 0, take, s, error);
}

static bool scatter_shard(scatter *s, const moe_pack_piece *first, const moe_pack_piece *end,
                          moe_error *error) {
    moe_scatter_position *position = s->position;
    uint64_t gap = longest_gap(s, first, end);
    bool hashed = s->shard->hash && is_read_whole(s, first, end, gap);
    if (!position->offset || position->hashed != hashed)
        rewind_shard(s);
    position->hashed = hashed;
    if (hashed)
        s->digest = moe_digest_start(s->shard->hash, s->shard->size);
    if (position->offset)
        s->digest.state = position->digest;
    if (!stream_pieces(s, first, end, gap, error))
        return false;
    if (!hashed || moe_source_check_digest(s->checkpoint->source, s->shard, &s->digest, error))
        return true;
    rewind_shard(s);
    s->resumable = true;
    return false;
}

// A shard that gives no piece may still hold scales for quantizing.
static bool check_local_shard(const scatter *s, bool has_pieces, moe_error *error) {
    moe_scan_meter meter = {s->task->progress, 0, s->shard->size};
    return s->checkpoint->source->remote || s->task->compared ||
           !(has_pieces || s->task->layout->bits) ||
           moe_check_weight_file(s->checkpoint, s->position->shards_done, &(bool){0}, &meter,
                                 error);
}

static bool scatter_shards(scatter *s, moe_error *error) {
    moe_scatter_position *position = s->position;
    const moe_pack_piece *first = s->pieces.items, *last = first + s->pieces.count;
    for (; first < last && first->extent.file < position->shards_done; first++)
        s->done += first->extent.bytes;
    while (position->shards_done < s->checkpoint->file_count) {
        const moe_pack_piece *end = first;
        while (end < last && end->extent.file == position->shards_done)
            end++;
        s->shard = s->checkpoint->files[position->shards_done].source_file;
        if (!check_local_shard(s, first < end, error) ||
            (first < end && !scatter_shard(s, first, end, error)))
            return false;
        for (size_t i = 0; first < end && i < s->task->layout->checksum_count; i++)
            position->checksums[i] += position->shard_checksums[i];
        position->shards_done++;
        rewind_shard(s);
        if (!save(s, error))
            return false;
        first = end;
    }
    return true;
}

static void drop_unwanted(scatter *s) {
    size_t kept = 0;
    for (const moe_pack_piece *piece = s->pieces.items; piece < s->pieces.items + s->pieces.count;
         piece++) {
        bool wanted = false;
        for (size_t output = 0; output < ((const moe_tensor_place *)piece->owner)->outputs;
             output++)
            wanted |= s->task->wanted[checksum_of(s, piece, output)];
        if (wanted)
            s->pieces.items[kept++] = *piece;
    }
    s->pieces.count = kept;
}

static bool prepare(scatter *s) {
    const moe_layout *layout = s->task->layout;
    for (size_t i = 0; i < layout->placement_count; i++) {
        const moe_tensor_place *placement = &layout->placements[i];
        if (!moe_pieces_add(&s->pieces, placement->from, placement->slabs, placement))
            return false;
    }
    if (s->task->wanted)
        drop_unwanted(s);
    moe_pieces_sort(&s->pieces);
    for (size_t i = 0; i < s->pieces.count; i++)
        s->total += s->pieces.items[i].extent.bytes;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (!(s->hashes[plane] = XXH3_createState()))
            return false;
    return (s->scales_at = calloc(s->pieces.count + 1, sizeof *s->scales_at));
}

bool moe_scatter(const moe_scatter_task *task, moe_scatter_position *position, moe_error *error) {
    scatter s = {task, task->layout->model->checkpoint, position,
                 .next_save = moe_now() + LEAST_SAVE_INTERVAL};
    bool ok = prepare(&s) ? scatter_shards(&s, error) : moe_fail_memory(error);
    if (!ok && s.resumable)
        save(&s, &(moe_error){0});
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        XXH3_freeState(s.hashes[plane]);
    moe_converter_free(&s.converter);
    moe_buffer_free(&s.scales);
    free(s.scales_at);
    free(s.pieces.items);
    return ok;
}

bool moe_scatter_position_init(moe_scatter_position *position, const moe_layout *layout,
                               moe_error *error) {
    *position = (moe_scatter_position){
        .checksums = calloc(layout->checksum_count + 1, sizeof(uint64_t)),
        .shard_checksums = calloc(layout->checksum_count + 1, sizeof(uint64_t))};
    return (position->checksums && position->shard_checksums) || moe_fail_memory(error);
}

void moe_scatter_position_free(moe_scatter_position *position) {
    free(position->checksums);
    free(position->shard_checksums);
}
