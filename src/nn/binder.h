// Weight binding. Blocks declare their tensors and state to a binder, which finds and checks each
// tensor in the checkpoint's headers. The resulting list drives planning, loading and packing.
#pragma once

#include "experts/expert_locations.h"
#include "kv/layout.h"
#include "nn/rope.h"
#include "nn/tensor_names.h"
#include "tables/lookup.h"

typedef enum {
    MOE_ROLE_MATRIX,
    MOE_ROLE_SENSITIVE, // a matrix whose rounding does outsized harm: routers, gates, the LM head
    MOE_ROLE_VECTOR,    // widened to float32 when loaded
} moe_role;

typedef enum {
    MOE_AS_STORED,
    MOE_PLUS_ONE,
    MOE_MINUS_EXP,
    MOE_ALL_ONES,
    MOE_ROW_SOFTMAX,
    MOE_TRANSPOSED,
    MOE_TRANSPOSED_AND_FLIPPED, // the last column becomes the first row
} moe_transform;

// A weight that stays in memory, with the field that receives it once loaded.
typedef struct {
    moe_stored stored; // a stack is loaded as one tall matrix
    moe_role role;
    size_t layer; // the count of layers for the final norm and the LM head
    moe_matrix *matrix;
    const float **vector;
    moe_transform transform;
} moe_resident;

// After a failure, further declarations do nothing.
typedef struct {
    const moe_checkpoint *checkpoint;
    const moe_architecture *architecture;
    const moe_rename *renames; // the family's, or NULL
    bool norms_add_one;        // a draft head may differ from its trunk in this
    moe_rope_table *ropes;
    bool *used; // for each of the checkpoint's tensors
    moe_arena *arena;
    moe_error *error;

    const char *trunk; // the scope of the tensors outside the layers, such as "model."
    char scope[96];    // goes before every name, such as "model.layers.3."
    size_t layer;
    moe_layer_state *state;
    moe_expert_locations *locations;
    moe_lookup *lookup;               // for the layer to fill in, if it has a table
    const struct moe_layer *previous; // NULL if the layer before this one is not bound

    moe_resident *residents; // on the heap
    size_t resident_count, resident_capacity;
    moe_limits limits; // those that the weights decide
} moe_binder;

void moe_binder_enter(moe_binder *binder, const char *scope_format, ...)
    __attribute__((format(printf, 2, 3)));

static inline const char *moe_layer_folder(const moe_checkpoint *checkpoint) {
    return checkpoint->gguf_tensors ? "blk" : "layers";
}

static inline bool moe_binder_in_draft_head(const moe_binder *binder) {
    return binder->layer >= binder->architecture->layers;
}

// Zeroed memory that lives as long as the model; NULL on failure.
void *moe_binder_alloc(moe_binder *binder, size_t count, size_t size);

// The tensor under the first of the names that exists, or NULL.
const moe_tensor *moe_binder_find(const moe_binder *binder, moe_names names);
bool moe_binder_has(const moe_binder *binder, moe_names names);
bool moe_binder_locate(moe_binder *binder, moe_names names, size_t stack, size_t rows, size_t cols,
                       moe_stored *stored);

// Notes that this tensor, if it exists, is rightly left unused.
void moe_binder_skip(moe_binder *binder, moe_names names);

// Rows [first, first + rows) of a tensor of `total` rows, which holds several matrices.
void moe_bind_part(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t total,
                   size_t first, size_t rows, size_t cols);
void moe_bind_matrix(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                     size_t cols);
void moe_bind_sensitive(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                        size_t cols);
// The first `rows` of a sensitive matrix of `total`.
void moe_bind_sensitive_part(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t total,
                             size_t rows, size_t cols);
// A matrix that the caller has located.
void moe_bind_located(moe_binder *binder, moe_matrix *matrix, const moe_stored *stored);
// One [rows, cols] matrix for each head, stored with an axis for the heads or without.
void moe_bind_heads(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t heads,
                    size_t rows, size_t cols);
void moe_bind_vector(moe_binder *binder, const float **vector, moe_names names, size_t rows,
                     size_t cols, moe_transform transform);
// As `moe_bind_part`. A plain vector has one column. In a stack, the rows count on from one
// matrix to the next, and the part lies within one.
void moe_bind_vector_part(moe_binder *binder, const float **vector, moe_names names, size_t total,
                          size_t first, size_t rows, size_t cols);
void moe_bind_norm(moe_binder *binder, const float **vector, moe_names names, size_t width);

// Reads a short list of I64 at once, for the host's use.
bool moe_bind_integers(moe_binder *binder, int64_t *values, moe_names names, size_t count);

// A config of no width gives a `moe_rope` that rotates nothing.
moe_rope moe_bind_rope(moe_binder *binder, const moe_rope_config *config);

moe_layer_kv moe_bind_kv(moe_binder *binder, size_t heads, size_t width);
// For the latest `window` positions, or with 0 for all. Write it with moe_step_kv_store.
moe_layer_kv moe_bind_window_kv(moe_binder *binder, size_t heads, size_t width, size_t window);
// Any other kind of cache: `shape` is complete but for its offset.
moe_layer_kv moe_bind_rows(moe_binder *binder, moe_layer_kv shape);
// Returns the offset. Every one of the bytes is hashed, so every step must write them all.
size_t moe_bind_recurrent(moe_binder *binder, size_t bytes);

// Notes one use of the attention op.
void moe_bind_attention(moe_binder *binder, size_t heads, size_t key_width, size_t value_width);
