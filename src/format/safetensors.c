// The header of a safetensors file, and of a file of packed experts, which adds strides to it.
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "format/container.h"
#include "quant/dtype.h"

enum {
    FIRST_READ = 128 << 10, // most headers then take one request
    MAX_HEADER = 100 << 20, // as in the format's own library
};

typedef struct {
    moe_checkpoint *checkpoint;
    const char *path;
    uint64_t data_start;
    bool strided;
    const char *next, *end;
} header_reader;

static bool read_count(const json_object *value, uint64_t *count) {
    int64_t integer;
    if (!moe_json_integer(value, &integer) || integer < 0)
        return false;
    *count = (uint64_t)integer;
    return true;
}

// Dimensions beyond the greatest rank, which no weight has, are folded into the last.
static bool read_shape(const json_object *shape, moe_tensor *tensor) {
    for (size_t axis = 0; axis < moe_json_length(shape); axis++) {
        uint64_t size, *last = &tensor->shape[MOE_MAX_RANK - 1];
        if (!read_count(json_object_array_get_idx(shape, axis), &size))
            return false;
        if (axis < MOE_MAX_RANK)
            tensor->shape[tensor->rank++] = size;
        else if (__builtin_mul_overflow(*last, size, last))
            return false;
    }
    return json_object_is_type(shape, json_type_array);
}

static bool read_placement(const header_reader *reader, const json_object *entry,
                           moe_tensor *tensor) {
    const json_object *offsets = moe_json_get(entry, "data_offsets");
    const json_object *stride = reader->strided ? moe_json_get(entry, "stride") : NULL;
    uint64_t begin, end;
    if (moe_json_length(offsets) != 2 ||
        !read_count(json_object_array_get_idx(offsets, 0), &begin) ||
        !read_count(json_object_array_get_idx(offsets, 1), &end) || end < begin)
        return false;
    tensor->offset = reader->data_start + begin;
    tensor->bytes = end - begin;
    // With a stride, the offsets are those of the first slab.
    return !stride ||
           (tensor->rank && read_count(stride, &tensor->stride) && tensor->stride >= end - begin &&
            !__builtin_mul_overflow(end - begin, tensor->shape[0], &tensor->bytes));
}

static bool add_entry(const header_reader *reader, const char *name, const json_object *entry,
                      moe_error *error) {
    moe_checkpoint *checkpoint = reader->checkpoint;
    // GGUF blocks have no safetensors type, so a packed folder declares them as bytes.
    const json_object *holds =
        checkpoint->container == MOE_PACKED ? moe_json_get(entry, "holds") : NULL;
    const char *dtype_name = moe_json_text(holds ? holds : entry, "dtype");
    moe_tensor tensor = {0};
    if (!dtype_name || !read_shape(moe_json_get(holds ? holds : entry, "shape"), &tensor) ||
        !read_placement(reader, entry, &tensor))
        return moe_fail(error, MOE_ERROR_INPUT, "%s has a damaged entry for %s; %s", reader->path,
                        name, moe_source_remedy(checkpoint->source));
    moe_dtype dtype = moe_dtype_named(dtype_name);
    uint64_t bytes;
    if (dtype.name &&
        (!moe_dtype_bytes(dtype, tensor.shape, tensor.rank, &bytes) || bytes != tensor.bytes))
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s gives %s %" PRIu64
                        " bytes, at odds with its shape and type; " MOE_MALFORMED_REMEDY,
                        reader->path, name, tensor.bytes);
    tensor.name = moe_arena_text(&checkpoint->arena, name, strlen(name));
    tensor.dtype = dtype.name ? dtype.name
                              : moe_arena_text(&checkpoint->arena, dtype_name, strlen(dtype_name));
    return tensor.name && tensor.dtype ? moe_checkpoint_add_tensor(checkpoint, tensor, error)
                                       : moe_fail_memory(error);
}

static bool accept(header_reader *reader, char mark) {
    while (reader->next < reader->end && *reader->next && strchr(" \t\r\n", *reader->next))
        reader->next++;
    if (reader->next >= reader->end || *reader->next != mark)
        return false;
    reader->next++;
    return true;
}

static bool parse_value(header_reader *reader, json_object **value, moe_error *error) {
    size_t used;
    *value = moe_json_take(reader->next, (size_t)(reader->end - reader->next), &used, error);
    reader->next += used;
    return *value;
}

// MLX writes null where there is no metadata.
static bool accept_null(header_reader *reader) {
    return accept(reader, 'n') && accept(reader, 'u') && accept(reader, 'l') && accept(reader, 'l');
}

// One member at a time: as a whole tree, a header would take 2 KB of memory for each tensor.
static bool add_entries(header_reader *reader, moe_error *error) {
    if (!accept(reader, '{'))
        return false;
    if (accept(reader, '}'))
        return true;
    do {
        json_object *key = NULL, *entry = NULL;
        bool ok = parse_value(reader, &key, error) && json_object_is_type(key, json_type_string) &&
                  accept(reader, ':') &&
                  (accept_null(reader) || parse_value(reader, &entry, error)) &&
                  (strcmp(json_object_get_string(key), "__metadata__") == 0 ||
                   add_entry(reader, json_object_get_string(key), entry, error));
        json_object_put(key);
        json_object_put(entry);
        if (!ok)
            return false;
    } while (accept(reader, ','));
    return accept(reader, '}');
}

static bool read_header(header_reader *reader, const moe_source_file *file, const char *magic,
                        moe_buffer *bytes, moe_error *error) {
    moe_source *source = reader->checkpoint->source;
    uint64_t length = UINT64_MAX;
    size_t start = strlen(magic) + sizeof length;
    if (!moe_source_read(source, file, 0, moe_min(file->size, FIRST_READ), bytes, error))
        return false;
    if (bytes->length >= start && moe_name_starts(bytes->data, magic))
        memcpy(&length, bytes->data + strlen(magic), sizeof length);
    if (length > MAX_HEADER)
        return moe_fail_not_weights(source, reader->path, *magic ? "packed experts" : "safetensors",
                                    bytes, error);
    reader->data_start = start + length;
    if (reader->data_start > file->size)
        return moe_fail(error, MOE_ERROR_INPUT, "%s is cut short inside its header; %s",
                        reader->path, moe_source_remedy(source));
    if (reader->data_start > bytes->length &&
        !moe_source_read(source, file, bytes->length, reader->data_start - bytes->length, bytes,
                         error))
        return false;
    reader->next = bytes->data + start;
    reader->end = reader->next + length;
    return true;
}

bool moe_safetensors_add(moe_checkpoint *checkpoint, const moe_source_file *file, const char *magic,
                         moe_error *error) {
    header_reader reader = {.checkpoint = checkpoint,
                            .path = moe_checkpoint_add_file(checkpoint, file, error),
                            .strided = *magic};
    moe_buffer bytes = {0};
    size_t first = checkpoint->tensor_count;
    bool ok = reader.path && read_header(&reader, file, magic, &bytes, error) &&
              (add_entries(&reader, error) ||
               moe_fail(error, MOE_ERROR_INPUT, "%s has a damaged header; %s", reader.path,
                        moe_source_remedy(checkpoint->source)));
    moe_buffer_free(&bytes);
    return ok && moe_checkpoint_refuse_overlap(checkpoint, first, error);
}
