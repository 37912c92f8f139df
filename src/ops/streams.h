// Hyper-connections (arXiv 2409.19606) and their kin: the arguments of the ops on a residual of
// several streams. A view of them has one stream to a head.
#pragma once

#include "ops/operands.h"

enum { MOE_MAX_STREAMS = 8 };

// Turns n (n + 2) logits into the shares in which n streams mix. Each logit is divided by the rms
// of all the streams, multiplied by its part's scale, and added to its base. The first n become
// sigmoid + epsilon, and the next n twice the sigmoid. The rest are a square: each row becomes
// softmax + epsilon; columns, then rows, are divided by their sums + epsilon in turn, ending with
// the columns' turn number `rounds`. Given only the first n logits, it makes only their shares.
typedef struct {
    const float *scales, *bases; // [3], [n (n + 2)]
    size_t rounds;
    float epsilon, norm_epsilon;
} moe_sinkhorn;

// How well a stream agrees with its key: d = the sum of rms(stream) * rms(key) * both weights,
// over sqrt(width). The gate is sigmoid(sign(d) sqrt(max(|d|, 1e-6))).
typedef struct {
    moe_view streams, keys;                    // [rows, streams, width]
    const float *stream_weights, *key_weights; // [streams, width]
    float epsilon;
} moe_agreement;

// Attention over depth: each query mixes a row's streams by the softmax of
// scale * query . (RMSNorm(stream) * key_weight).
typedef struct {
    const float *queries;    // [out.heads, width]
    const float *key_weight; // [width], or NULL
    float scale, epsilon;
    bool mixes_normed; // the streams after their RMSNorm, without a weight, and not as they are
} moe_stream_attention;
