#include "format/packed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format/checksums.h"
#include "format/container.h"
#include "format/gguf.h"

bool moe_packed_claims(const moe_source *source) {
    return moe_source_find(source, MOE_PACKED_MANIFEST) ||
           moe_source_find(source, MOE_PACKED_JOURNAL);
}

static void fail_unfinished(moe_source *source, moe_error *error) {
    moe_error unread = {0};
    const moe_source_file *file = moe_source_find(source, MOE_PACKED_JOURNAL);
    json_object *journal = file ? moe_source_json(source, file, &unread) : NULL;
    const char *command = moe_json_text(journal, "command");
    moe_fail(error, MOE_ERROR_INPUT, "%s is unfinished; complete it with: %s", source->location,
             command ? command : "the `moestream pull` or `moestream pack` command that began it");
    json_object_put(journal);
}

static bool check_file(const moe_source *source, const json_object *entry, moe_error *error) {
    const char *name = moe_json_text(entry, "name");
    int64_t size;
    if (!name || !moe_json_integer(moe_json_get(entry, "bytes"), &size))
        return false;
    const moe_source_file *file = moe_source_find(source, name);
    if (!file)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s/%s is missing; run the pull or pack that made it again",
                        source->location, name);
    // The settings are the user's to edit; `verify` reports that they were.
    if (!moe_json_get(entry, "header_bytes") || file->size == (uint64_t)size)
        return true;
    return moe_fail(error, MOE_ERROR_INPUT,
                    "%s/%s is %s: it has %" PRIu64 " bytes, not %" PRId64
                    "; run the pull or pack that made it again",
                    source->location, name, file->size < (uint64_t)size ? "cut short" : "too long",
                    file->size, size);
}

bool moe_packed_layers(const json_object *record, size_t *first, size_t *end) {
    const json_object *layers = moe_json_get(record, "layers");
    int64_t low, high;
    if (moe_json_length(layers) != 2 ||
        !moe_json_integer(json_object_array_get_idx(layers, 0), &low) ||
        !moe_json_integer(json_object_array_get_idx(layers, 1), &high) || low < 0 || high < low)
        return false;
    *first = (size_t)low;
    *end = (size_t)high + 1;
    return true;
}

static bool check_manifest(const moe_source *source, const json_object *manifest,
                           moe_error *error) {
    int64_t version;
    if (!moe_json_integer(moe_json_get(manifest, "format_version"), &version))
        return false;
    if (version != MOE_PACKED_VERSION)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "%s is packed in format version %" PRId64
                        ", and this moestream reads version %d; upgrade moestream",
                        source->location, version, MOE_PACKED_VERSION);
    const json_object *files = moe_json_get(manifest, "files"),
                      *part = moe_json_get(manifest, "part");
    size_t first, end;
    if (part &&
        (!moe_packed_layers(manifest, &first, &end) || !moe_json_text(part, "fingerprint") ||
         !json_object_is_type(moe_json_get(part, "norms_add_one"), json_type_boolean)))
        return false;
    for (size_t i = 0; i < moe_json_length(files); i++)
        if (!check_file(source, json_object_array_get_idx(files, i), error))
            return false;
    return moe_json_length(files);
}

json_object *moe_packed_manifest(moe_source *source, moe_error *error) {
    const moe_source_file *file = moe_source_find(source, MOE_PACKED_MANIFEST);
    if (!file || moe_source_find(source, MOE_PACKED_JOURNAL)) {
        fail_unfinished(source, error);
        return NULL;
    }
    json_object *manifest = moe_source_json(source, file, error);
    if (!manifest || check_manifest(source, manifest, error))
        return manifest;
    moe_fail(error, MOE_ERROR_INPUT, "%s/%s is damaged; run the pull or pack that made it again",
             source->location, file->name);
    json_object_put(manifest);
    return NULL;
}

static bool configure_from_gguf(moe_checkpoint *checkpoint, const moe_source_file *file,
                                moe_error *error) {
    moe_gguf gguf;
    bool ok = moe_gguf_read(&gguf, checkpoint->source, file, error) &&
              moe_gguf_configure(checkpoint, &gguf, error);
    moe_gguf_free(&gguf);
    return ok;
}

static void read_origin(moe_checkpoint *checkpoint, const json_object *manifest) {
    const json_object *part = moe_json_get(manifest, "part");
    int64_t bits;
    if (moe_json_integer(moe_json_get(manifest, "bits"), &bits))
        checkpoint->packed_bits = (size_t)bits;
    if (!part)
        return;
    moe_packed_layers(manifest, &checkpoint->part.first, &checkpoint->part.end);
    checkpoint->part.fingerprint = strtoull(moe_json_text(part, "fingerprint"), NULL, 16);
    checkpoint->part.norms_add_one = json_object_get_boolean(moe_json_get(part, "norms_add_one"));
    // A GGUF file's config is partly told by which tensors it has.
    json_object *config = moe_json_get(part, "config");
    if (checkpoint->gguf_tensors && config) {
        json_object_put(checkpoint->config);
        checkpoint->config = json_object_get(config);
        checkpoint->gguf_architecture = NULL;
    }
}

static bool add_weight_file(moe_checkpoint *checkpoint, const moe_source_file *file,
                            const json_object *entry, moe_error *error) {
    bool experts = moe_name_ends(file->name, MOE_PACKED_EXPERTS_EXTENSION), matches;
    return moe_checksum_matches(checkpoint->source, entry, &matches, error) &&
           (matches ||
            moe_fail(error, MOE_ERROR_INPUT, "%s/%s has a damaged header" MOE_PACKED_REMEDY,
                     checkpoint->source->location, file->name)) &&
           moe_safetensors_add(checkpoint, file, experts ? MOE_PACKED_EXPERTS_MAGIC : "", error);
}

const json_object *moe_packed_entry(const json_object *manifest, const char *name) {
    const json_object *files = moe_json_get(manifest, "files");
    for (size_t i = 0; i < moe_json_length(files); i++) {
        const json_object *entry = json_object_array_get_idx(files, i);
        const char *listed = moe_json_text(entry, "name");
        if (listed && strcmp(listed, name) == 0)
            return entry;
    }
    return NULL;
}

bool moe_packed_open(moe_checkpoint *checkpoint, moe_error *error) {
    json_object *manifest = moe_packed_manifest(checkpoint->source, error);
    const json_object *files = moe_json_get(manifest, "files");
    const moe_source_file *gguf_metadata = NULL;
    bool ok = manifest;
    for (size_t i = 0; ok && i < moe_json_length(files); i++) {
        const json_object *entry = json_object_array_get_idx(files, i);
        const char *name = moe_json_text(entry, "name");
        const moe_source_file *file = moe_source_find(checkpoint->source, name);
        if (moe_name_ends(name, MOE_PACKED_EXPERTS_EXTENSION) ||
            moe_name_ends(name, ".safetensors"))
            ok = add_weight_file(checkpoint, file, entry, error);
        else if (moe_name_ends(name, MOE_PACKED_GGUF_METADATA))
            gguf_metadata = file;
    }
    size_t listed = checkpoint->file_count;
    ok = ok && (gguf_metadata || moe_companions_add(checkpoint, error)) &&
         moe_checkpoint_sort(checkpoint, NULL, listed, error) &&
         (!gguf_metadata || configure_from_gguf(checkpoint, gguf_metadata, error));
    for (size_t i = 0; ok && i < listed; i++)
        ok = moe_checksums_attach(
            checkpoint, i, moe_packed_entry(manifest, checkpoint->files[i].source_file->name),
            error);
    if (ok)
        read_origin(checkpoint, manifest);
    json_object_put(manifest);
    return ok;
}
