// The KV compressor and the indexer of compressed sparse attention. A source layer makes one
// compressed row for each group of positions, for itself and the layers after it, and an indexer
// selects the top-k of those rows.
#pragma once

#include "models/deepseek_v4/indexer.h"
#include "models/deepseek_v4/mqa.h"

typedef struct {
    uint16_t ratio;  // positions to a compressed row; 0 for a layer with its window alone
    bool compresses; // otherwise it reads the rows of the latest layer that does
    bool indexes;    // otherwise it takes the selection of the latest layer that does
} moe_windowed_role;

typedef struct {
    moe_mqa_config mqa;
    moe_indexer_config indexer;
    // The indexer of `block_layer` keeps `blocks` blocks of rows, if any, for the later ones.
    size_t block_layer, block, blocks;
    moe_windowed_role role;
    size_t source_ratio; // of the latest layer up to this one that compresses
} moe_windowed_config;

// Below, a config must last as long as the model.
typedef struct {
    const moe_windowed_config *config;
    moe_matrix values, gates, keys;
    const float *norm, *key_norm;
    size_t group_offset;
    moe_layer_kv rows, index_keys;
} moe_compressor;

void moe_compressor_bind(moe_binder *binder, moe_compressor *weights,
                         const moe_windowed_config *config);
void moe_compressor_run(moe_step *step, const moe_compressor *weights, moe_rope rope, moe_view in);
moe_compressed_kv moe_compressed_rows(const moe_step *step, const moe_compressor *source);

// `narrow` is the low-rank form of the layer's queries.
void moe_indexer_run(moe_step *step, const moe_indexer *weights, const moe_compressor *source,
                     moe_view angles, moe_view in, moe_view narrow);
// What the latest indexer selected, in this step.
moe_index_lists moe_indexer_selected(const moe_step *step, const moe_windowed_config *config);

// A cut between machines may part a source from its readers. Every step then hands over the latest
// source's new rows and the latest selection, and the next machine keeps its own copy of the rows.
size_t moe_compressor_handover(const moe_windowed_config *config);
void moe_compressor_bind_copy(moe_binder *binder, moe_compressor *copy,
                              const moe_windowed_config *config);
// `copy` is NULL in a layer that is a source itself.
void moe_compressor_take_over(moe_step *step, const moe_windowed_config *config,
                              const moe_compressor *copy);
