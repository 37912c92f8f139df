#include "pack/header.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "format/packed.h"
#include "quant/dtype.h"

void moe_write_quoted(moe_buffer *text, const char *string) {
    json_object *value = json_object_new_string(string);
    const char *quoted =
        value ? json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE) : NULL;
    if (quoted)
        moe_buffer_text(text, quoted);
    else
        text->failed = true;
    json_object_put(value);
}

void moe_write_checksums(moe_buffer *text, const uint64_t *checksums, size_t count) {
    moe_buffer_text(text, "[");
    for (size_t i = 0; i < count; i++)
        moe_buffer_printf(text, "%s\"%016" PRIx64 "\"", i ? "," : "", checksums[i]);
    moe_buffer_text(text, "]");
}

static void write_type_and_shape(moe_buffer *text, const moe_tensor *tensor) {
    moe_buffer_text(text, "\"dtype\":");
    moe_write_quoted(text, tensor->dtype);
    moe_buffer_text(text, ",\"shape\":[");
    for (size_t axis = 0; axis < tensor->rank; axis++)
        moe_buffer_printf(text, "%s%" PRIu64, axis ? "," : "", tensor->shape[axis]);
    moe_buffer_text(text, "]");
}

static void write_entry(moe_buffer *text, const moe_output_file *file, const moe_tensor *tensor,
                        size_t slabs) {
    bool as_bytes = !file->record_bytes && moe_dtype_named(tensor->dtype).values > 1;
    moe_buffer_text(text, ",");
    moe_write_quoted(text, tensor->name);
    moe_buffer_text(text, ":{");
    if (as_bytes)
        moe_buffer_printf(text, "\"dtype\":\"U8\",\"shape\":[%" PRIu64 "],\"holds\":{",
                          tensor->bytes);
    write_type_and_shape(text, tensor);
    moe_buffer_printf(text, "%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]", as_bytes ? "}" : "",
                      tensor->offset, tensor->offset + tensor->bytes / slabs);
    if (tensor->stride)
        moe_buffer_printf(text, ",\"stride\":%" PRIu64, tensor->stride);
    moe_buffer_text(text, "}");
}

bool moe_header_write(moe_output_file *file, const moe_tensor_place *placements, size_t count) {
    moe_buffer *text = &file->header;
    uint64_t length = 0;
    moe_buffer_text(text, file->record_bytes ? MOE_PACKED_EXPERTS_MAGIC : "");
    moe_buffer_append(text, &length, sizeof length);
    size_t start = text->length;
    moe_buffer_printf(text, "{\"__metadata__\":{\"format\":\"moestream\",\"format_version\":\"%d\"",
                      MOE_PACKED_VERSION);
    if (file->record_bytes)
        moe_buffer_printf(text, ",\"layer\":\"%zu\",\"experts\":\"%zu\",\"record_bytes\":\"%zu\"",
                          file->layer, file->checksum_count, file->record_bytes);
    moe_buffer_text(text, "}");
    for (const moe_tensor_place *placement = placements; placement < placements + count;
         placement++)
        for (size_t i = 0; i < placement->outputs; i++)
            write_entry(text, file, &placement->to[i], placement->slabs);
    size_t end = moe_round_up(text->length + 1, MOE_PACKED_RECORD_ALIGNMENT);
    moe_buffer_printf(text, "%-*s", (int)(end - text->length), "}");
    if (text->failed)
        return false;
    length = end - start;
    memcpy(text->data + start - sizeof length, &length, sizeof length);
    return true;
}

void moe_write_layers(moe_buffer *text, moe_layer_range layers) {
    moe_buffer_printf(text, "\"layers\": [%zu, %zu],\n", layers.first, layers.end - 1);
}

static void write_part(moe_buffer *text, const moe_layout *layout) {
    const moe_checkpoint *checkpoint = layout->model->checkpoint;
    moe_buffer_printf(text, "\"part\": {\"fingerprint\": \"%016" PRIx64 "\", \"norms_add_one\": %s",
                      layout->part.fingerprint,
                      layout->model->architecture.norms_add_one ? "true" : "false");
    if (checkpoint->gguf_tensors) {
        const char *config = json_object_to_json_string(layout->model->config);
        text->failed |= !config;
        moe_buffer_printf(text, ", \"config\": %s", config ? config : "");
    }
    moe_buffer_text(text, "},\n");
}

void moe_manifest_write(moe_buffer *text, const moe_layout *layout, const char *source,
                        const uint64_t *checksums) {
    moe_buffer_printf(text, "{\n\"format_version\": %d,\n", MOE_PACKED_VERSION);
    if (source) {
        moe_buffer_text(text, "\"source\": ");
        moe_write_quoted(text, source);
        moe_buffer_text(text, ",\n");
    }
    moe_buffer_printf(text, "\"bits\": %zu,\n", layout->bits);
    moe_write_layers(text, layout->part.layers);
    if (!layout->part.whole)
        write_part(text, layout);
    moe_buffer_text(text, "\"files\": [");
    for (size_t i = 0; i < layout->file_count; i++) {
        const moe_output_file *file = &layout->files[i];
        moe_buffer_printf(
            text, "%s\n{\"name\": \"%s\", \"bytes\": %" PRIu64 ", \"checksum\": \"%016" PRIx64 "\"",
            i ? "," : "", file->name, file->bytes,
            file->kind == MOE_OUTPUT_COPY ? checksums[file->first_checksum] : file->checksum);
        if (file->record_bytes)
            moe_buffer_printf(text, ", \"layer\": %zu, \"record_bytes\": %zu", file->layer,
                              file->record_bytes);
        if (file->kind == MOE_OUTPUT_TENSORS) {
            moe_buffer_printf(text,
                              ", \"header_bytes\": %zu, \"checksums\": ", file->header.length);
            moe_write_checksums(text, checksums + file->first_checksum, file->checksum_count);
        }
        moe_buffer_text(text, "}");
    }
    moe_buffer_text(text, "\n]\n}\n");
}

json_object *moe_manifest_make(const moe_layout *layout, const char *source,
                               const uint64_t *checksums, moe_error *error) {
    moe_buffer text = {0};
    moe_manifest_write(&text, layout, source, checksums);
    json_object *manifest =
        text.failed ? NULL : moe_json_parse(text.data, text.length, MOE_PACKED_MANIFEST, error);
    if (text.failed)
        moe_fail_memory(error);
    moe_buffer_free(&text);
    return manifest;
}
