// The JSON that a packed folder holds: the headers of its weight files, and its manifest.
#pragma once

#include "pack/layout.h"

// Fills in `file->header`. False when memory runs out.
bool moe_header_write(moe_output_file *file, const moe_tensor_place *placements, size_t count);

// `source` is the hub id with its commit, or NULL.
void moe_manifest_write(moe_buffer *text, const moe_layout *layout, const char *source,
                        const uint64_t *checksums);

// The same as an object to release with json_object_put, or NULL.
json_object *moe_manifest_make(const moe_layout *layout, const char *source,
                               const uint64_t *checksums, moe_error *error);

// Appends the member "layers", and a comma.
void moe_write_layers(moe_buffer *text, moe_layer_range layers);

// Appends a JSON string, and a JSON array of checksums.
void moe_write_quoted(moe_buffer *text, const char *string);
void moe_write_checksums(moe_buffer *text, const uint64_t *checksums, size_t count);
