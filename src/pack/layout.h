// Where every byte of a model goes in its packed folder, worked out from headers alone.
#pragma once

#include "pack/part.h"

// A tensor of the source, and what it becomes: itself, or codes, scales and biases.
typedef struct {
    const moe_tensor *from;
    moe_tensor to[MOE_PLANES]; // offsets count from the end of the file's header
    size_t outputs;
    size_t slabs;    // above 1 for a stack that is dealt out over the experts' records
    size_t checksum; // of its first slab, among the layout's
    size_t bits, group;
    moe_stored *stored; // when quantizing: the source as `slabs` matrices
} moe_tensor_place;

typedef enum {
    MOE_OUTPUT_SETTING, // a config, a tokenizer or a template, which the user may edit
    MOE_OUTPUT_TENSORS,
    MOE_OUTPUT_COPY, // of a whole file of weights, with no header and one checksum
} moe_output_kind;

typedef struct {
    const char *name;
    moe_output_kind kind;
    moe_buffer header; // all of a setting
    uint64_t checksum; // of that
    uint64_t bytes;
    size_t layer, record_bytes; // in a file of experts
    size_t first_checksum, checksum_count;
    size_t first_placement, placement_count;
} moe_output_file;

typedef struct {
    const moe_bound_model *model;
    moe_part part;
    size_t bits;
    moe_tensor_place *placements; // file by file
    size_t placement_count, placement_capacity;
    moe_output_file *files;
    size_t file_count, file_capacity;
    size_t checksum_count;
    moe_arena arena;
} moe_layout;

// Call moe_layout_free whatever the outcome.
bool moe_layout_plan(moe_layout *layout, const moe_bound_model *model, const moe_part *part,
                     size_t bits, moe_error *error);
void moe_layout_free(moe_layout *layout);

// Whether a packed folder can have a file of weights, or a setting, of this name.
bool moe_is_packed_weights_name(const char *name);
bool moe_is_packed_setting_name(const char *name);
