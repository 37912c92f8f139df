#include "pack/damage.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "format/digest.h"
#include "format/packed.h"
#include "hub/id.h"
#include "pack/walk.h"

typedef struct {
    const moe_source_file *file;
    moe_scan_meter *meter;
    moe_digest digest;

    const moe_checksums *checksums;
    const moe_pack_piece *first;
    XXH3_state_t *hash;
    uint64_t *sums;
    bool *damaged;
} scan;

static bool advance(const scan *s, size_t length, moe_error *error) {
    moe_scan_meter *meter = s->meter;
    return moe_progress_report(meter->progress, s->file->name, meter->done += length, meter->total,
                               error);
}

static size_t record_at(const moe_checksums *checksums, uint64_t position) {
    return (position - checksums->header_bytes) / checksums->record_bytes;
}

static bool hash_piece(void *context, const moe_pack_piece *piece, uint64_t at, const void *bytes,
                       size_t length, moe_error *error) {
    scan *s = context;
    const moe_checksums *checksums = s->checksums;
    if (!piece) {
        for (size_t i = 0; checksums->record_bytes && i < length; i++)
            if (((const char *)bytes)[i])
                s->damaged[record_at(checksums, at + i)] = true;
        return advance(s, length, error);
    }
    if (!at)
        XXH3_64bits_reset_withSeed(s->hash, piece->extent.offset);
    XXH3_64bits_update(s->hash, bytes, length);
    if (at + length == piece->extent.bytes)
        s->sums[checksums->record_bytes ? record_at(checksums, piece->extent.offset)
                                        : (size_t)(piece - s->first)] +=
            XXH3_64bits_digest(s->hash);
    return advance(s, length, error);
}

static bool list_pieces(const moe_checksums *checksums, moe_pieces *pieces) {
    for (size_t i = 0; i < checksums->tensor_count; i++) {
        const moe_tensor *tensor = checksums->tensors[i];
        size_t slabs = moe_tensor_span(tensor) == tensor->bytes ? 1 : tensor->shape[0];
        // A stack that fills its records has no gaps to tell it by.
        if (checksums->record_bytes && tensor->rank && tensor->stride == checksums->record_bytes)
            slabs = tensor->shape[0];
        if (!moe_pieces_add(pieces, tensor, slabs, tensor))
            return false;
    }
    moe_pieces_sort(pieces);
    return true;
}

bool moe_find_damage(moe_source *source, const moe_source_file *file,
                     const moe_checksums *checksums, bool *damaged, moe_scan_meter *meter,
                     moe_error *error) {
    scan s = {.file = file,
              .meter = meter,
              .checksums = checksums,
              .hash = XXH3_createState(),
              .sums = calloc(checksums->count + 1, sizeof *s.sums),
              .damaged = damaged};
    moe_pieces pieces = {0};
    bool ok = (s.hash && s.sums && list_pieces(checksums, &pieces)) || moe_fail_memory(error);
    s.first = pieces.items;
    meter->done += checksums->header_bytes;
    ok = ok && (!pieces.count || moe_walk(source, file, checksums->header_bytes, file->size,
                                          pieces.items, pieces.count, hash_piece, &s, error));
    for (size_t i = 0; ok && i < checksums->count; i++)
        damaged[i] |= s.sums[i] != checksums->expected[i];
    free(pieces.items);
    free(s.sums);
    XXH3_freeState(s.hash);
    return ok;
}

static bool check_packed(moe_source *source, const moe_weight_file *file, moe_scan_meter *meter,
                         moe_error *error) {
    size_t count = file->checksums->count;
    bool *damaged = calloc(count + 1, sizeof *damaged);
    if (!damaged)
        return moe_fail_memory(error);
    bool ok = moe_find_damage(source, file->source_file, file->checksums, damaged, meter, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = !damaged[i] ||
             moe_checksums_fail(file, i, memchr(damaged + i + 1, true, count - i - 1), error);
    free(damaged);
    return ok;
}

// A projector has one checksum for the whole file, and a file that the user added has none.
static bool check_listed(moe_source *source, const moe_weight_file *file, bool *checked,
                         moe_error *error) {
    json_object *manifest = moe_packed_manifest(source, error);
    const json_object *entry = moe_packed_entry(manifest, file->source_file->name);
    bool matches = true;
    *checked = entry;
    bool ok = manifest && (!entry || moe_checksum_matches(source, entry, &matches, error));
    json_object_put(manifest);
    return ok && (matches ||
                  moe_fail(error, MOE_ERROR_INPUT, "%s is damaged" MOE_PACKED_REMEDY, file->path));
}

static bool digest_bytes(void *context, const void *bytes, size_t length, moe_error *error) {
    scan *s = context;
    moe_digest_add(&s->digest, bytes, length);
    return advance(s, length, error);
}

// The hub's cache links to blobs/HASH, and Ollama keeps blobs/sha256-HASH.
static bool check_blob(moe_source *source, const moe_weight_file *file, bool *checked,
                       moe_scan_meter *meter, moe_error *error) {
    static const char OLLAMA_PREFIX[] = "sha256-";
    char target[4096] = "";
    const char *blob = readlink(file->path, target, sizeof target - 1) > 0 ? target : file->path;
    const char *hash = moe_base_name(blob);
    hash += moe_name_starts(hash, OLLAMA_PREFIX) ? strlen(OLLAMA_PREFIX) : 0;
    if (!(*checked = strstr(blob, "blobs/") && moe_hub_is_hash(hash, MOE_SHA256_DIGITS)))
        return true;
    uint64_t size = file->source_file->size;
    scan s = {file->source_file, meter, .digest = moe_digest_start(hash, size)};
    return source->stream(source, file->source_file, 0, size, digest_bytes, &s, error) &&
           (moe_digest_check(&s.digest, &(moe_error){0}) ||
            moe_fail(error, MOE_ERROR_INPUT,
                     "%s is damaged: its SHA-256 is not the published one; delete %s, and download "
                     "it again",
                     file->path, blob == target ? "the blob that it links to" : "it"));
}

bool moe_check_weight_file(const moe_checkpoint *checkpoint, size_t file, bool *checked,
                           moe_scan_meter *meter, moe_error *error) {
    const moe_weight_file *weights = &checkpoint->files[file];
    *checked = true;
    if (weights->checksums)
        return check_packed(checkpoint->source, weights, meter, error);
    return checkpoint->container == MOE_PACKED
               ? check_listed(checkpoint->source, weights, checked, error)
               : check_blob(checkpoint->source, weights, checked, meter, error);
}
