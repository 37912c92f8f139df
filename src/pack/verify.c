#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "format/checksums.h"
#include "format/packed.h"
#include "hub/digest.h"
#include "hub/id.h"
#include "pack/header.h"
#include "pack/pack.h"
#include "pack/walk.h"

#define REMEDY "; run the pull or pack that made it again"

typedef struct {
    const moe_progress *progress;
    uint64_t done, total;
    XXH3_state_t *hash;
    moe_hub_digest digest;

    // The file being read.
    const char *name;
    uint64_t header_bytes, record_bytes;
    const moe_pack_piece *first;
    uint64_t *checksums;
    size_t checksum_count;
    uint64_t stray_byte; // the position of the first padding that is not zero, or 0
} checker;

static bool advance(checker *c, size_t length, moe_fault *fault) {
    return moe_progress_report(c->progress, c->name, c->done += length, c->total, fault);
}

static uint64_t count_of(const json_object *entry, const char *key) {
    int64_t count;
    return moe_json_integer(moe_json_get(entry, key), &count) && count > 0 ? (uint64_t)count : 0;
}

static bool hash_bytes(void *hash, const void *bytes, size_t length, moe_fault *fault) {
    (void)fault;
    XXH3_64bits_update(hash, bytes, length);
    return true;
}

// A weight file's header, or all of any other file.
static bool check_header(checker *c, moe_source *source, const json_object *entry,
                         moe_fault *fault) {
    const moe_source_file *file = moe_source_find(source, moe_json_text(entry, "name"));
    uint64_t header_bytes = count_of(entry, "header_bytes"), expected;
    XXH3_64bits_reset(c->hash);
    if (!source->stream(source, file, 0, header_bytes ? header_bytes : file->size, hash_bytes,
                        c->hash, fault))
        return false;
    return (moe_checksum_parse(moe_json_get(entry, "checksum"), &expected) &&
            expected == XXH3_64bits_digest(c->hash)) ||
           moe_fail(fault, MOE_FAULT_INPUT, "%s/%s %s" REMEDY, source->location, file->name,
                    header_bytes ? "has a damaged header" : "is damaged, or was edited");
}

static size_t record_at(const checker *c, uint64_t position) {
    return (position - c->header_bytes) / c->record_bytes;
}

static bool check_bytes(void *context, const moe_pack_piece *piece, uint64_t at, const void *bytes,
                        size_t length, moe_fault *fault) {
    checker *c = context;
    if (!piece) {
        for (size_t i = 0; i < length && !c->stray_byte; i++)
            c->stray_byte = ((const char *)bytes)[i] ? at + i : 0;
        return advance(c, length, fault);
    }
    if (!at)
        XXH3_64bits_reset_withSeed(c->hash, piece->extent.offset);
    XXH3_64bits_update(c->hash, bytes, length);
    if (at + length == piece->extent.bytes)
        c->checksums[c->record_bytes ? record_at(c, piece->extent.offset)
                                     : (size_t)(piece - c->first)] += XXH3_64bits_digest(c->hash);
    return advance(c, length, fault);
}

static bool compare_checksums(const checker *c, const char *path, const json_object *entry,
                              moe_fault *fault) {
    const json_object *listed = moe_json_get(entry, "checksums");
    size_t stray = c->stray_byte && c->record_bytes ? record_at(c, c->stray_byte) : SIZE_MAX;
    size_t damaged = 0, first = 0;
    for (size_t i = c->checksum_count; i-- > 0;) {
        uint64_t expected;
        if (i == stray || !moe_checksum_parse(json_object_array_get_idx(listed, i), &expected) ||
            expected != c->checksums[i]) {
            damaged++;
            first = i;
        }
    }
    const char *more = damaged > 1 ? ", and more after it" : "";
    if (damaged && c->record_bytes)
        return moe_fail(fault, MOE_FAULT_INPUT,
                        "%s is damaged: layer %" PRIu64 ", expert %zu%s" REMEDY, path,
                        count_of(entry, "layer"), first, more);
    return !damaged || moe_fail(fault, MOE_FAULT_INPUT, "%s is damaged: tensor %s%s" REMEDY, path,
                                ((const moe_tensor *)c->first[first].owner)->name, more);
}

static bool list_pieces(const moe_checkpoint *checkpoint, size_t file, moe_pieces *pieces) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i];
        size_t slabs = moe_tensor_span(tensor) == tensor->bytes ? 1 : tensor->shape[0];
        if (tensor->file == file && !moe_pieces_add(pieces, tensor, slabs, tensor))
            return false;
    }
    moe_pieces_sort(pieces);
    return true;
}

static bool check_weights(checker *c, const moe_checkpoint *checkpoint, size_t index,
                          const json_object *entry, moe_fault *fault) {
    const moe_weight_file *file = &checkpoint->files[index];
    c->name = file->source_file->name;
    c->done += c->header_bytes = count_of(entry, "header_bytes");
    c->record_bytes = count_of(entry, "record_bytes");
    c->checksum_count = moe_json_length(moe_json_get(entry, "checksums"));
    c->checksums = calloc(c->checksum_count + 1, sizeof *c->checksums);
    c->stray_byte = 0;
    moe_extent data = {index, c->header_bytes, file->source_file->size - c->header_bytes};
    moe_pieces pieces = {0};
    bool ok = (c->checksums && list_pieces(checkpoint, index, &pieces)) || moe_fail_memory(fault);
    c->first = pieces.items;
    if (ok && (c->record_bytes ? data.bytes % c->record_bytes ||
                                     data.bytes / c->record_bytes != c->checksum_count
                               : pieces.count != c->checksum_count))
        ok = moe_fail(fault, MOE_FAULT_INPUT, "%s/" MOE_PACKED_MANIFEST " is damaged" REMEDY,
                      checkpoint->name);
    ok = ok &&
         (!pieces.count ||
          moe_walk(checkpoint, data, pieces.items, pieces.count, check_bytes, c, fault)) &&
         compare_checksums(c, file->path, entry, fault);
    free(pieces.items);
    free(c->checksums);
    return ok;
}

static bool check_packed(checker *c, const moe_checkpoint *checkpoint, const json_object *files,
                         moe_fault *fault) {
    for (size_t i = 0; i < moe_json_length(files); i++) {
        const json_object *entry = json_object_array_get_idx(files, i);
        for (size_t file = 0; file < checkpoint->file_count; file++)
            if (strcmp(checkpoint->files[file].source_file->name, moe_json_text(entry, "name")) ==
                    0 &&
                !check_weights(c, checkpoint, file, entry, fault))
                return false;
    }
    return true;
}

static bool digest_bytes(void *context, const void *bytes, size_t length, moe_fault *fault) {
    checker *c = context;
    moe_hub_digest_add(&c->digest, bytes, length);
    return advance(c, length, fault);
}

// In the hub's cache, a weight file is a link to a blob that is named after its SHA-256.
static bool check_blob(checker *c, moe_source *source, const moe_weight_file *file, bool *hashed,
                       moe_fault *fault) {
    char target[4096] = "";
    const char *slash =
        readlink(file->path, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    if (!slash || !strstr(target, "blobs/") || !moe_hub_is_hash(slash + 1, MOE_SHA256_DIGITS)) {
        *hashed = false;
        return true;
    }
    uint64_t size = file->source_file->size;
    c->name = file->source_file->name;
    bool ok = moe_hub_digest_start(&c->digest, slash + 1, size, fault) &&
              source->stream(source, file->source_file, 0, size, digest_bytes, c, fault) &&
              (moe_hub_digest_check(&c->digest, &(moe_fault){0}) ||
               moe_fail(fault, MOE_FAULT_INPUT,
                        "%s is damaged: its SHA-256 is not the published one; delete the blob that "
                        "it links to, and download it again",
                        file->path));
    moe_hub_digest_free(&c->digest);
    return ok;
}

// Comes before opening the model, so that damage to a header is called that.
static bool check_headers(checker *c, const char *path, json_object **manifest, moe_fault *fault) {
    moe_source *source = moe_source_open_folder(path, fault);
    if (!source)
        return false;
    bool ok = !moe_packed_claims(source) || (*manifest = moe_packed_manifest(source, fault));
    const json_object *files = moe_json_get(*manifest, "files");
    for (size_t i = 0; ok && i < moe_json_length(files); i++)
        ok = check_header(c, source, json_object_array_get_idx(files, i), fault);
    source->close(source);
    return ok;
}

static bool check_model(checker *c, const moe_checkpoint *checkpoint, const json_object *manifest,
                        moe_verified *verified, moe_fault *fault) {
    moe_bound_model *model = moe_model_bind(checkpoint, fault);
    if (!model)
        return false;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        c->total += checkpoint->files[i].source_file->size;
    *verified = (moe_verified){
        .files = checkpoint->file_count,
        .tensors = checkpoint->tensor_count,
        .bytes = c->total,
        .first_layer = model->layers.first,
        .layers = model->layers.end - model->layers.first,
        .model_layers = model->architecture.layers,
        .checksums = true,
    };
    moe_model_unbind(model);
    if (manifest)
        return check_packed(c, checkpoint, moe_json_get(manifest, "files"), fault);
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (!check_blob(c, checkpoint->source, &checkpoint->files[i], &verified->checksums, fault))
            return false;
    return true;
}

bool moe_verify(const char *model, const moe_progress *progress, moe_verified *verified,
                moe_fault *fault) {
    checker c = {progress, .hash = XXH3_createState()};
    json_object *manifest = NULL;
    moe_checkpoint *checkpoint = NULL;
    bool ok = (c.hash || moe_fail_memory(fault)) &&
              (!moe_is_folder(model) || check_headers(&c, model, &manifest, fault)) &&
              (checkpoint = moe_checkpoint_open_path(model, fault)) &&
              check_model(&c, checkpoint, manifest, verified, fault);
    moe_checkpoint_close(checkpoint);
    json_object_put(manifest);
    XXH3_freeState(c.hash);
    return ok;
}
