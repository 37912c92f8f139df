// Multi-head latent attention (MLA), of arXiv 2405.04434, in its absorbed form. Only the
// latent and the one rotated key are cached: queries are carried into the latent's space, and the
// result is carried out of it.
#pragma once

#include "nn/dsa.h"
#include "nn/layer.h"

typedef struct {
    size_t heads;
    size_t query_rank;                     // 0 where queries are projected directly
    size_t latent, key_width, value_width; // the key's width is without its rotating part
    moe_rope_config rope;
    bool unrotated; // the key keeps that part, but nothing rotates it
    float epsilon;  // of the norms on the two low-rank forms
    float scale;
    bool gated;             // a sigmoid of the input scales each number of the output
    moe_dsa_config indexer; // zeroed, attention is dense
} moe_mla_config;

moe_mixer_spec moe_mla(const moe_mla_config *config);
