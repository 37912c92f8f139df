// Mixture of experts: the arguments of top-k routing, and of the experts' MLPs.
#pragma once

#include "ops/activation.h"
#include "quant/matrix.h"

typedef enum { MOE_SCORE_SOFTMAX, MOE_SCORE_SIGMOID, MOE_SCORE_SQRT_SOFTPLUS } moe_scoring;

// An expert's score comes from the logits, and its rank from score + bias. Only the best
// `groups_kept` of `groups` contiguous groups compete, each ranked by the sum of its `group_best`
// (1 or 2) highest ranks. Ties go to the lower index. A selected expert's weight is its score, over
// the sum of the selected scores (+ 1e-20) if `normalize`, times `scale` and its own scale.
typedef struct {
    moe_scoring scoring;
    size_t top_k;
    size_t groups, groups_kept, group_best; // 1, 1, 1 without groups
    bool normalize;
    float scale;
    const float *bias, *expert_scales; // [experts], or NULL
    // Hash routing: [rows, top_k] distinct experts, in any order, in place of the best. Or NULL.
    const uint32_t *given;
} moe_routing;

typedef struct {
    uint32_t expert;
    float weight;
} moe_selected_expert;

// One number for each row of a matrix, as the checkpoint stores them.
typedef struct {
    const void *data;        // NULL for no bias
    moe_quant_type encoding; // MOE_F32, MOE_F16 or MOE_BF16
} moe_bias;

// down(f(gate x) * up x), or with a gate of no rows, down(f(up x)). Each bias joins its product.
typedef struct {
    moe_matrix gate, up, down;
    moe_bias gate_bias, up_bias, down_bias;
    // `up` and its bias hold both, their rows alternating from the gate's first. `gate` has none.
    bool interleaved;
    // Only with that: both matrices are [input, output], and multiplied in float32.
    bool transposed;
} moe_expert;

// One expert with the places that selected it, each given as row * top_k + its place in the row.
typedef struct {
    moe_expert weights;
    const uint32_t *selected; // host
    size_t count;
} moe_expert_job;

enum { MOE_MAX_RESIDENT_SELECTED = 512 };

// A layer whose experts are all in the back end's memory, and have one encoding.
typedef struct {
    moe_selected_expert *selected; // [rows, top_k]: MOE_MAX_RESIDENT_SELECTED at most
    const moe_expert *first;
    const int64_t *shifts; // every tensor of expert e lies shifts[e] bytes on from the first's
} moe_resident_experts;
