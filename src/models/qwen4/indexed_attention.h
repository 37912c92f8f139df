// Qwen sparse attention: GQA over the groups of consecutive positions that an indexer selects for
// each row. A group's index key is the mean of its positions' keys, rotated to the first of them.
#pragma once

#include "nn/gqa.h"

typedef struct {
    moe_gqa_config attention;
    size_t heads, width;  // of the indexer's queries
    size_t ratio, groups; // a row attends to `groups` groups of `ratio` positions
} moe_indexed_attention_config;

moe_mixer_spec moe_indexed_attention(const moe_indexed_attention_config *config);
