// The compressed rows that a source layer makes, one for each group of positions, for itself and
// the layers after it; and the indexer, which picks among them.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

typedef struct {
    moe_matrix values, gates, keys;
    const float *norm, *key_norm;
    size_t group_offset;
    moe_layer_kv rows, index_keys;
} moe_compressor;

void moe_compressor_bind(moe_binder *binder, moe_compressor *weights);
void moe_compressor_run(moe_step *step, const moe_compressor *weights, moe_view in);
moe_compressed_kv moe_compressed_rows(const moe_step *step, const moe_compressor *source);

typedef struct {
    moe_matrix queries, head_weights;
} moe_indexer;

void moe_indexer_bind(moe_binder *binder, moe_indexer *weights);
// `narrow` is the low-rank form of the layer's queries.
void moe_indexer_run(moe_step *step, const moe_indexer *weights, const moe_compressor *source,
                     moe_view in, moe_view narrow);
// What the latest indexer picked, in this step.
moe_index_lists moe_indexer_selected(const moe_step *step);

// A cut between machines may part a source from its readers. Every step then hands over the latest
// source's new rows and the latest picks, and the next machine keeps its own copy of the rows.
size_t moe_compressor_handover(const moe_windowed_config *config);
void moe_compressor_bind_copy(moe_binder *binder, moe_compressor *copy);
// `copy` is NULL in a layer that is a source itself.
void moe_compressor_take_over(moe_step *step, const moe_compressor *copy);

// Rotates the end of every head.
void moe_rotate_tail(moe_step *step, moe_view x, moe_view angles);
