// A vision tower: the transformer that turns an image's patches into rows for the language model.
//
// It runs in stages, such as a block each, and only a stage's weights need be in memory. A stage
// makes two passes over the patches, a tile at a time: the first may store keys and values, and in
// the second every row attends to them all.
#pragma once

#include "base/pool.h"
#include "image/decode.h"
#include "models/config.h"
#include "nn/binder.h"

// What an image is scaled to, and its tokens, which go line by line.
typedef struct {
    moe_image_size size;
    size_t lines, columns;
} moe_image_grid;

static inline size_t moe_grid_tokens(const moe_image_grid *grid) {
    return grid->lines * grid->columns;
}

// The step's rows are the patches from `first` on, for a whole number of tokens.
typedef struct {
    size_t stage, pass, first;
    moe_image_grid grid;
    const uint8_t *pixels; // host: [height, width, 3]
    float *staging;        // host: room for `staging_width` numbers for each row
    float *embeddings;     // host: receives [tokens, the language model's hidden]
    moe_pool *pool;
    float *kept; // room for `kept_width` numbers for each patch, which last through all stages
} moe_tower_tile;

typedef struct moe_tower_kind moe_tower_kind;

// Each kind's own struct begins with this one.
typedef struct {
    const moe_tower_kind *kind;
    size_t stages, patches_per_token;
    size_t kept_width, staging_width;
    moe_layer_kv keys, values; // of the stage that runs
    moe_matrix host_table;     // of the first stage; it stays on the host, to be read by row
    uint64_t fingerprint; // of what decides its output, and is no part of the model's own files

    const moe_checkpoint *checkpoint; // that holds its weights: the model's, or else `projector`
    moe_checkpoint *projector;
    moe_resident *residents; // by stage, which is their `layer`
    size_t resident_count;
    moe_layer_state state;
    moe_limits limits; // without rows, spans and positions
    moe_arena arena;
} moe_tower;

// A GGUF file's metadata is translated into both.
typedef struct {
    moe_config vision;    // config.json's vision_config
    moe_config processor; // preprocessor_config.json
} moe_tower_config;

// A family's descriptor names its kind.
struct moe_tower_kind {
    const char *placeholder;    // the token that stands for each row of an image
    const char *projector_type; // llama.cpp's
    // Appends what the chat template writes for image `number`, counted from 1, with one
    // placeholder. `request` has the template's options.
    void (*write_marks)(moe_buffer *prompt, size_t number, json_object *request);
    // What images mean to the language model, whether or not the tower is at hand.
    void (*read_shape)(const moe_config *config, moe_architecture *shape);

    // Whether a checkpoint holds the tensors.
    bool (*is_in)(const moe_checkpoint *checkpoint);
    // In the binder's arena. Fills in the tower from `stages` to `fingerprint`, and binds each
    // stage's weights as a layer's.
    moe_tower *(*bind)(moe_binder *binder, const moe_tower_config *config);
    bool (*fit)(const moe_tower *tower, moe_image_size size, size_t most_tokens,
                moe_image_grid *grid, moe_error *error);
    // Also called in a dry run, whose tile has no memory.
    void (*run)(moe_step *step, const moe_tower *tower, const moe_tower_tile *tile);
};

extern const moe_tower_kind moe_qwen_vit;

// Finds the tower and checks its tensors, and reads no weight. A failure says why the model takes
// no images. The checkpoint must outlive the tower; `config` is its config.json.
moe_tower *moe_tower_open(const moe_tower_kind *kind, const moe_checkpoint *checkpoint,
                          const json_object *config, size_t hidden, moe_error *error);
void moe_tower_close(moe_tower *tower);

// For a kind's `bind`: a convolution's weights as a matrix of `rows`, whatever their axes.
void moe_bind_flattened(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                        size_t cols);
