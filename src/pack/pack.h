// Packed folders: writing them from disk or from the hub, checking them, and keeping pulled ones.
//
// Progress counts bytes. A resumed run starts above 0, and a total of 0 only asks whether to go on.
#pragma once

#include "base/progress.h"
#include "runtime/settings.h"

typedef struct {
    const char *output; // a new or empty folder, or one that the same command began
    size_t bits;        // quantize float and FP8 weights to MLX affine; 0 changes no byte
    const char *layers; // such as "0-13"; NULL for all
    // With a ring, in place of `layers`: every rank packs its share, chosen for these settings.
    const moe_settings *cluster;
    // Optional: hears of each setting in the folder that differs from the source's, and was kept.
    void (*on_kept)(void *user, const char *path);
    void *user;
} moe_pack_options;

// `model` is a checkpoint folder, a packed folder or a .gguf file. Where `output` already holds the
// finished result, only what is damaged is written again. Returns the folder as a heap string, or
// NULL.
char *moe_pack(const char *model, const moe_pack_options *options, const moe_watcher *progress,
               moe_error *error);

// With no `output`, the model joins the pulled ones. A whole copy in the hub's cache is read in
// place of the hub.
char *moe_pull(const char *id, const moe_pack_options *options, const moe_watcher *progress,
               moe_error *error);

typedef struct {
    size_t files, tensors;
    uint64_t bytes;
    size_t first_layer, layers, model_layers;
    bool checksums; // every byte was read and matched; otherwise only the structure was checked
} moe_verified;

// Checks that a model is whole. A failure names the file, and the layer and expert or the tensor.
bool moe_verify(const char *model, const moe_watcher *progress, moe_verified *verified,
                moe_error *error);

// False unless the folder is a finished one with only the layers [first, end) of a model.
bool moe_pack_part_of(const char *folder, size_t *first, size_t *end);

// Where a rank keeps its layers if a lower one has `folder`: a heap string, or NULL.
char *moe_rank_folder(const char *folder, size_t rank);
