// A checkpoint: a model's tensors and settings, in any container. Opening reads headers only.
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "format/source.h"
#include "quant/matrix.h"

enum { MOE_MAX_RANK = 5 };

typedef struct {
    const char *name;
    const char *dtype; // as the container spells it: "BF16", "U32", "F8_E4M3", "Q4_K"
    size_t rank;
    uint64_t shape[MOE_MAX_RANK]; // outermost first, in GGUF too
    size_t file;                  // index into the checkpoint's files
    uint64_t offset, bytes;       // the offset counts from the start of the file
    uint64_t stride; // from one index of shape[0] to the next; packed experts leave gaps
} moe_tensor;

typedef struct moe_checksums moe_checksums;

typedef struct {
    const char *path; // for messages, and to open where the source is not remote
    const moe_source_file *source_file;
    const moe_checksums *checksums; // in a packed folder; else NULL
} moe_weight_file;

typedef enum { MOE_SAFETENSORS, MOE_GGUF, MOE_PACKED } moe_container;

typedef struct {
    moe_container container;
    moe_source *source;
    bool borrows_source; // from another checkpoint, which closes it
    const char *name;    // for messages: the folder, the .gguf file or the hub id

    // config.json; for GGUF, the metadata that all families share, under config.json's names.
    json_object *config;
    json_object *generation_config;       // or NULL
    bool gguf_tensors;                    // names, and order within tensors, are llama.cpp's
    const moe_source_file *gguf_metadata; // with gguf_tensors: the file that holds the metadata
    json_object *gguf_numbers;            // and those in it, by key
    const char *gguf_architecture;        // NULL where `config` has the family's own keys too

    const char *const *stop_strings; // that end a reply
    size_t stop_string_count;

    size_t packed_bits; // the width that packing quantized to, or 0
    // A folder packed with only layers [first, end) records what only the whole model could tell.
    // `end` is 0 in any other.
    struct {
        size_t first, end;
        uint64_t fingerprint;
        bool norms_add_one;
    } part;
    bool to_be_cut; // into such a folder, so nothing may be guessed, even on the hub

    moe_weight_file *files;
    size_t file_count;
    moe_tensor *tensors; // sorted by name
    size_t tensor_count;
    moe_tensor projector; // the whole of that file, once it is added; else without bytes
    const char
        *unread_draft_head; // why a file that is named as a draft head was passed over, or NULL
    size_t file_capacity, tensor_capacity;
    moe_arena arena;
} moe_checkpoint;

// Takes over `source`, also on failure. `gguf_name` is the (first) GGUF file in it, or NULL for a
// safetensors or packed folder. Every tensor is checked to lie inside its file.
moe_checkpoint *moe_checkpoint_open(moe_source *source, const char *gguf_name, moe_error *error);

// A checkpoint folder, a packed folder, a .gguf file or an Ollama manifest.
moe_checkpoint *moe_checkpoint_open_path(const char *path, moe_error *error);

// Adds the vision projector (mmproj) that goes with a GGUF model, if there is one, to its files.
bool moe_checkpoint_add_projector(moe_checkpoint *checkpoint, moe_error *error);

// Copies a string, or a list of them. False when memory runs out.
bool moe_checkpoint_set_stop_strings(moe_checkpoint *checkpoint, json_object *stops);

void moe_checkpoint_close(moe_checkpoint *checkpoint);

const moe_tensor *moe_checkpoint_find(const moe_checkpoint *checkpoint, const char *name);

// Bytes from the tensor's first to its last, gaps included.
uint64_t moe_tensor_span(const moe_tensor *tensor);
