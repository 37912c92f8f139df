#include "format/checksums.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "format/packed.h"

enum { DIGITS = 16 };

bool moe_checksum_parse(json_object *value, uint64_t *checksum) {
    const char *digits = json_object_get_string(value);
    if (!digits || strspn(digits, "0123456789abcdef") != DIGITS || digits[DIGITS])
        return false;
    *checksum = strtoull(digits, NULL, 16);
    return true;
}

static uint64_t count_of(const json_object *entry, const char *key) {
    int64_t count;
    return moe_json_integer(moe_json_get(entry, key), &count) && count > 0 ? (uint64_t)count : 0;
}

static bool hash_bytes(void *hash, const void *bytes, size_t length, moe_error *error) {
    (void)error;
    XXH3_64bits_update(hash, bytes, length);
    return true;
}

bool moe_checksum_matches(moe_source *source, const json_object *entry, bool *matches,
                          moe_error *error) {
    const moe_source_file *file = moe_source_find(source, moe_json_text(entry, "name"));
    uint64_t length = count_of(entry, "header_bytes"), expected;
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return moe_fail_memory(error);
    XXH3_64bits_reset(hash);
    bool ok = source->stream(source, file, 0, length && length < file->size ? length : file->size,
                             hash_bytes, hash, error);
    *matches = moe_checksum_parse(moe_json_get(entry, "checksum"), &expected) &&
               expected == XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return ok;
}

static int by_offset(const void *left, const void *right) {
    const moe_tensor *a = *(const moe_tensor *const *)left, *b = *(const moe_tensor *const *)right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool list_tensors(moe_checkpoint *checkpoint, size_t file, moe_checksums *checksums) {
    const moe_tensor *first = checkpoint->tensors, *end = first + checkpoint->tensor_count;
    size_t count = 0;
    for (const moe_tensor *tensor = first; tensor < end; tensor++)
        count += tensor->file == file && tensor->bytes;
    if (!(checksums->tensors = moe_arena_alloc(&checkpoint->arena, count, sizeof(moe_tensor *))))
        return false;
    for (const moe_tensor *tensor = first; tensor < end; tensor++)
        if (tensor->file == file && tensor->bytes)
            checksums->tensors[checksums->tensor_count++] = tensor;
    qsort(checksums->tensors, count, sizeof(moe_tensor *), by_offset);
    return true;
}

// Whether there is a checksum for each record or tensor of the file.
static bool cover(const moe_checksums *checksums, uint64_t file_bytes) {
    if (!checksums->header_bytes || checksums->header_bytes > file_bytes ||
        (checksums->tensor_count && checksums->tensors[0]->offset < checksums->header_bytes))
        return false;
    uint64_t data = file_bytes - checksums->header_bytes, record = checksums->record_bytes;
    return record ? data % record == 0 && data / record == checksums->count
                  : checksums->tensor_count == checksums->count;
}

bool moe_checksums_attach(moe_checkpoint *checkpoint, size_t file, const json_object *entry,
                          moe_error *error) {
    const json_object *listed = moe_json_get(entry, "checksums");
    size_t count = moe_json_length(listed);
    moe_checksums *checksums = moe_arena_alloc(&checkpoint->arena, 1, sizeof *checksums);
    uint64_t *expected = moe_arena_alloc(&checkpoint->arena, count, sizeof *expected);
    if (!checksums || !expected)
        return moe_fail_memory(error);
    *checksums = (moe_checksums){.header_bytes = count_of(entry, "header_bytes"),
                                 .record_bytes = count_of(entry, "record_bytes"),
                                 .layer = count_of(entry, "layer"),
                                 .expected = expected,
                                 .count = count};
    if (!list_tensors(checkpoint, file, checksums))
        return moe_fail_memory(error);
    bool ok = cover(checksums, checkpoint->files[file].source_file->size);
    for (size_t i = 0; ok && i < count; i++)
        ok = moe_checksum_parse(json_object_array_get_idx(listed, i), &expected[i]);
    checkpoint->files[file].checksums = checksums;
    return ok || moe_fail(error, MOE_ERROR_INPUT,
                          "%s/" MOE_PACKED_MANIFEST " is damaged" MOE_PACKED_REMEDY,
                          checkpoint->source->location);
}

bool moe_checksums_fail(const moe_weight_file *file, size_t index, bool more, moe_error *error) {
    const moe_checksums *checksums = file->checksums;
    const char *rest = more ? ", and more after it" : "";
    if (checksums->record_bytes)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s is damaged: layer %" PRIu64 ", expert %zu%s" MOE_PACKED_REMEDY,
                        file->path, checksums->layer, index, rest);
    return moe_fail(error, MOE_ERROR_INPUT, "%s is damaged: tensor %s%s" MOE_PACKED_REMEDY,
                    file->path, checksums->tensors[index]->name, rest);
}
