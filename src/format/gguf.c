#include "format/gguf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/container.h"
#include "format/gguf_head.h"
#include "quant/dtype.h"

enum {
    FIRST_READ = 256 << 10,
    LARGEST_READ = 8 << 20, // beyond what is needed at once
    MAX_HEADER = 256 << 20,
    MAX_VALUES = 1 << 16,
    MAX_TENSORS = 1 << 20,
    MAX_NESTING = 8,
    MAX_GGUF_RANK = 4,
    DEFAULT_ALIGNMENT = 32,
};

static const size_t TYPE_BYTES[MOE_GGUF_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static bool fail_damaged(const moe_gguf *gguf, const char *problem, moe_error *error) {
    return moe_fail(error, MOE_ERROR_INPUT, "%s is damaged near byte %zu: %s; %s", gguf->path,
                    gguf->position, problem, moe_source_remedy(gguf->source));
}

// Moves past `length` bytes, having fetched them. A header does not state its size, so the reads
// grow: a vocabulary of megabytes takes a few requests.
static bool advance(moe_gguf *gguf, uint64_t length, moe_error *error) {
    if (length > gguf->file->size - gguf->position)
        return moe_fail(error, MOE_ERROR_INPUT, "%s is cut short inside its header; %s", gguf->path,
                        moe_source_remedy(gguf->source));
    if (length > MAX_HEADER - gguf->position)
        return fail_damaged(gguf, "the header is past the limit of 256 MiB", error);
    gguf->position += length;
    size_t held = gguf->bytes.length;
    if (gguf->position <= held)
        return true;
    size_t end = moe_max(gguf->position, held + moe_min(3 * held, LARGEST_READ));
    return moe_source_read(gguf->source, gguf->file, held, moe_min(end, gguf->file->size) - held,
                           &gguf->bytes, error);
}

static uint64_t integer_at(const moe_gguf *gguf, size_t position, size_t bytes) {
    uint64_t integer = 0;
    memcpy(&integer, gguf->bytes.data + position, bytes);
    return integer;
}

static bool take(moe_gguf *gguf, size_t bytes, uint64_t *integer, moe_error *error) {
    if (!advance(gguf, bytes, error))
        return false;
    *integer = integer_at(gguf, gguf->position - bytes, bytes);
    return true;
}

static bool skip_string(moe_gguf *gguf, moe_error *error) {
    uint64_t length;
    return take(gguf, 8, &length, error) && advance(gguf, length, error);
}

static bool take_value(moe_gguf *gguf, uint64_t type, size_t depth, moe_gguf_value *value,
                       moe_error *error) {
    uint64_t count = 1;
    value->array = type == MOE_GGUF_ARRAY;
    if (value->array && !(take(gguf, 4, &type, error) && take(gguf, 8, &count, error)))
        return false;
    // A string or an array takes at least the eight bytes of its length.
    if (type >= MOE_GGUF_TYPES || count > MAX_HEADER / (TYPE_BYTES[type] ? TYPE_BYTES[type] : 8) ||
        depth > MAX_NESTING)
        return fail_damaged(gguf, "a value has an impossible type or length", error);
    value->type = (moe_gguf_type)type;
    value->count = count;
    value->first = gguf->position;
    if (TYPE_BYTES[type])
        return advance(gguf, count * TYPE_BYTES[type], error);
    moe_gguf_value element;
    for (uint64_t i = 0; i < count; i++)
        if (!(type == MOE_GGUF_STRING ? skip_string(gguf, error)
                                      : take_value(gguf, type, depth + 1, &element, error)))
            return false;
    return true;
}

static bool take_preamble(moe_gguf *gguf, uint64_t *value_count, moe_error *error) {
    uint64_t version;
    if (!moe_source_read(gguf->source, gguf->file, 0, moe_min(gguf->file->size, FIRST_READ),
                         &gguf->bytes, error))
        return false;
    if (!gguf->bytes.length || !moe_name_starts(gguf->bytes.data, "GGUF"))
        return moe_fail_not_weights(gguf->source, gguf->path, "GGUF", &gguf->bytes, error);
    if (!advance(gguf, 4, error) || !take(gguf, 4, &version, error))
        return false;
    if (version != 2 && version != 3)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "%s has GGUF version %" PRIu64
                        "; moestream reads little-endian files of versions 2 and 3",
                        gguf->path, version);
    return take(gguf, 8, &gguf->tensor_count, error) && take(gguf, 8, value_count, error) &&
           ((gguf->tensor_count <= MAX_TENSORS && *value_count <= MAX_VALUES) ||
            fail_damaged(gguf, "it counts too many tensors or values", error));
}

bool moe_gguf_read(moe_gguf *gguf, moe_source *source, const moe_source_file *file,
                   moe_error *error) {
    *gguf = (moe_gguf){source, file, .path = moe_source_path(source, file)};
    uint64_t count = 0, type;
    if (!gguf->path)
        return moe_fail_memory(error);
    if (!take_preamble(gguf, &count, error))
        return false;
    while (gguf->value_count < count) {
        moe_gguf_value value = {.key = gguf->position};
        if (!skip_string(gguf, error) || !take(gguf, 4, &type, error) ||
            !take_value(gguf, type, 0, &value, error))
            return false;
        if (!moe_reserve(&gguf->values, &gguf->value_capacity, gguf->value_count + 1, sizeof value))
            return moe_fail_memory(error);
        gguf->values[gguf->value_count++] = value;
    }
    return true;
}

void moe_gguf_free(moe_gguf *gguf) {
    free(gguf->path);
    free(gguf->values);
    moe_buffer_free(&gguf->bytes);
    *gguf = (moe_gguf){0};
}

moe_gguf_string moe_gguf_next_string(const moe_gguf *gguf, size_t *position) {
    moe_gguf_string string = {gguf->bytes.data + *position + 8, integer_at(gguf, *position, 8)};
    *position += 8 + string.length;
    return string;
}

const moe_gguf_value *moe_gguf_find(const moe_gguf *gguf, const char *key) {
    size_t length = strlen(key);
    for (size_t i = 0; i < gguf->value_count; i++) {
        size_t position = gguf->values[i].key;
        moe_gguf_string name = moe_gguf_next_string(gguf, &position);
        if (name.length == length && memcmp(name.text, key, length) == 0)
            return &gguf->values[i];
    }
    return NULL;
}

double moe_gguf_number(const moe_gguf *gguf, const moe_gguf_value *value, size_t index,
                       double fallback) {
    if (!value || index >= value->count || !TYPE_BYTES[value->type])
        return fallback;
    size_t bytes = TYPE_BYTES[value->type];
    union {
        uint64_t bits;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } number = {integer_at(gguf, value->first + index * bytes, bytes)};
    switch (value->type) {
    case MOE_GGUF_I8:
        return number.i8;
    case MOE_GGUF_I16:
        return number.i16;
    case MOE_GGUF_I32:
        return number.i32;
    case MOE_GGUF_I64:
        return (double)number.i64;
    case MOE_GGUF_F32:
        return number.f32;
    case MOE_GGUF_F64:
        return number.f64;
    default:
        return (double)number.bits;
    }
}

bool moe_gguf_text(const moe_gguf *gguf, const char *key, moe_arena *arena, const char **text) {
    const moe_gguf_value *value = moe_gguf_find(gguf, key);
    *text = NULL;
    if (!value || value->array || value->type != MOE_GGUF_STRING)
        return true;
    size_t position = value->first;
    moe_gguf_string string = moe_gguf_next_string(gguf, &position);
    return (*text = moe_arena_text(arena, string.text, string.length));
}

// The offset still counts from the start of the data, which is known only after the last tensor.
static bool take_tensor(moe_gguf *gguf, moe_arena *arena, moe_tensor *tensor, moe_error *error) {
    size_t name_at = gguf->position;
    uint64_t rank, type;
    if (!skip_string(gguf, error) || !take(gguf, 4, &rank, error))
        return false;
    if (rank > MAX_GGUF_RANK)
        return fail_damaged(gguf, "a tensor has more than four dimensions", error);
    moe_gguf_string name = moe_gguf_next_string(gguf, &name_at);
    *tensor = (moe_tensor){.name = moe_arena_text(arena, name.text, name.length), .rank = rank};
    if (!tensor->name)
        return moe_fail_memory(error);
    for (size_t axis = rank; axis-- > 0;)
        if (!take(gguf, 8, &tensor->shape[axis], error))
            return false;
    if (!take(gguf, 4, &type, error) || !take(gguf, 8, &tensor->offset, error))
        return false;
    moe_dtype dtype = moe_dtype_of_gguf((uint32_t)type);
    if (!(tensor->dtype = dtype.name))
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "%s in %s has GGUF type %" PRIu64 ", which moestream does not know; use "
                        "another quantization, such as Q4_K_M",
                        tensor->name, gguf->path, type);
    return (moe_dtype_bytes(dtype, tensor->shape, rank, &tensor->bytes) &&
            tensor->offset <= INT64_MAX) ||
           fail_damaged(gguf, "a tensor has an impossible shape or offset", error);
}

bool moe_gguf_add_tensors(moe_checkpoint *checkpoint, moe_gguf *gguf, moe_error *error) {
    double stated =
        moe_gguf_number(gguf, moe_gguf_find(gguf, "general.alignment"), 0, DEFAULT_ALIGNMENT);
    size_t alignment = stated >= 1 && stated <= INT32_MAX ? (size_t)stated : 0;
    if (!alignment || alignment & (alignment - 1))
        return fail_damaged(gguf, "general.alignment is no power of two", error);
    size_t first = checkpoint->tensor_count;
    moe_tensor *tensors = calloc(gguf->tensor_count + 1, sizeof *tensors);
    bool ok = tensors ? moe_checkpoint_add_file(checkpoint, gguf->file, error) != NULL
                      : moe_fail_memory(error);
    for (size_t i = 0; ok && i < gguf->tensor_count; i++)
        ok = take_tensor(gguf, &checkpoint->arena, &tensors[i], error) &&
             (tensors[i].offset % alignment == 0 ||
              fail_damaged(gguf, "a tensor's offset is not aligned", error));
    for (size_t i = 0; ok && i < gguf->tensor_count; i++) {
        tensors[i].offset += moe_round_up(gguf->position, alignment);
        ok = moe_checkpoint_add_tensor(checkpoint, tensors[i], error);
    }
    free(tensors);
    return ok && moe_checkpoint_refuse_overlap(checkpoint, first, error);
}

static bool add_later_parts(moe_checkpoint *checkpoint, const char *name,
                            const moe_shard_name *shard, moe_error *error) {
    bool ok = true;
    for (size_t index = 2; ok && index <= shard->count; index++) {
        const moe_source_file *file = moe_shard_find(checkpoint->source, name, shard, index, error);
        moe_gguf part = {0};
        ok = file && moe_gguf_read(&part, checkpoint->source, file, error) &&
             moe_gguf_add_tensors(checkpoint, &part, error);
        moe_gguf_free(&part);
    }
    return ok;
}

const moe_source_file *moe_gguf_first_part(const moe_source *source, const char *name,
                                           moe_error *error) {
    moe_shard_name shard;
    if (moe_shard_name_parse(name, ".gguf", &shard))
        return moe_shard_find(source, name, &shard, 1, error);
    const moe_source_file *file = moe_source_find(source, name);
    if (!file)
        moe_fail(error, MOE_ERROR_INPUT, "%s/%s is not a model's folder or a GGUF file",
                 source->location, name);
    return file;
}

bool moe_gguf_open(moe_checkpoint *checkpoint, const char *name, moe_error *error) {
    moe_source *source = checkpoint->source;
    const moe_source_file *file = moe_gguf_first_part(source, name, error);
    if (!file)
        return false;
    moe_shard_name shard;
    bool split = moe_shard_name_parse(name, ".gguf", &shard);
    moe_gguf first;
    bool ok = moe_gguf_read(&first, source, file, error);
    double parts = moe_gguf_number(&first, moe_gguf_find(&first, "split.count"), 0, 0);
    if (ok && parts > 1 && (!split || parts != (double)shard.count))
        ok = moe_fail(error, MOE_ERROR_INPUT,
                      "%s is one of %.0f parts; name them NAME-00001-of-%05.0f.gguf and so on",
                      first.path, parts, parts);
    // Parts that were merged may keep their name.
    ok = ok && moe_gguf_add_tensors(checkpoint, &first, error) &&
         (!split || parts <= 1 || add_later_parts(checkpoint, name, &shard, error)) &&
         moe_checkpoint_sort(checkpoint, NULL, checkpoint->file_count, error) &&
         moe_gguf_configure(checkpoint, &first, error);
    moe_gguf_free(&first);
    return ok && moe_gguf_add_table(checkpoint, name, error) &&
           moe_gguf_add_head(checkpoint, name, error);
}
