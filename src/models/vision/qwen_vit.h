// The vision tower of Qwen3.5 and its successors: a ViT with learned positions and 2-D RoPE, and a
// merger that makes one token of each block of patches.
#pragma once

#include "models/vision/tower.h"

enum { CHANNELS = 3, FRAMES = 2, MOST_HEAD_DIM = 512 };
enum { QUERY, KEY, VALUE, PROJECTIONS };

typedef struct {
    moe_matrix weight;
    const float *bias;
} linear;

typedef struct {
    moe_norm attention_norm, mlp_norm;
    linear projection[PROJECTIONS], output, up, down;
} block;

typedef struct {
    moe_tower base;
    size_t hidden, heads, head_dim, patch, merge;
    size_t table_side; // of the square of learned positions
    size_t least_pixels, most_pixels;
    float levels[CHANNELS][256]; // what each byte of a pixel stands for
    float frequencies[MOST_HEAD_DIM / 4];

    // The tower was trained on video, so an image is two equal frames. Their weights are one
    // matrix, or in an mmproj file one each.
    linear frames[FRAMES];
    size_t frame_matrices;
    bool channels_last; // as MLX has them
    block *blocks;
    moe_norm merger_norm;
    linear merger_up, merger_down;
} qwen_vit;

void moe_qwen_vit_run(moe_step *step, const moe_tower *tower, const moe_tower_tile *tile);
