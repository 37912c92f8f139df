// What a block needs while it runs one step: the ops, scratch memory and its layer's state.
#pragma once

#include "base/numbers.h"
#include "kv/layout.h"
#include "nn/architecture.h"
#include "ops/kv_quant.h"
#include "ops/view.h"

typedef struct {
    const moe_architecture *architecture;
    // NULL in the dry run, which runs no op and so measures the scratch that a step needs.
    moe_backend *backend;
    // Only in a dry run, and optional: a device that is asked whether it could run the ops. The
    // first that it lacks is noted in `error`, and its shape checks leave theirs for its `join`.
    moe_backend *candidate;
    moe_kv_type kv_type;
    size_t rows;
    size_t unread_rows;   // the first so many rows of the last layer's output are not read
    const moe_span *span; // only in the draft head, whose rows are all of one sequence
    struct {
        const struct moe_rope_config *config;
        const float *frequencies;
        moe_view angles;
    } ropes[MOE_MAX_ROPES];                   // see nn/rope.h
    const struct moe_mrope_span *mrope_spans; // see nn/mrope.h
    size_t mrope_span_count;
    uint32_t *indexes;         // rows * shared_indexes, which last from layer to layer
    moe_view handover;         // that part of the hidden states; no width on one machine
    uint32_t *nonfinite_layer; // counted from 1; 0 while all is well

    // A stack: a block may put `scratch_used` back to what it found.
    float *scratch;
    size_t scratch_used, scratch_peak;

    size_t layer;
    size_t iteration; // of the architecture's loop; 0 outside it
    // The next layer's matrices are still on their way from disk. Its norms and router are here.
    bool next_is_streamed;
    moe_state_offset state;
    size_t page_start; // of this back end's first layer
    struct moe_dispatch *dispatch;
    struct moe_lookups *lookups;           // NULL in a step that is only timed
    struct moe_rollback_log *rollback_log; // NULL unless the step has drafts
    double expert_seconds;                 // that the host has spent in the `experts` op
    moe_error *error;
} moe_step;

// For MOE_OP: whether the candidate has a shape check for the op at `offset` bytes of the table.
bool moe_step_checks_op(const moe_step *step, size_t offset, const char *name);

#define MOE_OP(step, op, ...)                                                           \
    ((step)->backend || moe_step_checks_op(step, offsetof(moe_ops, op), #op)            \
         ? ((step)->backend ? (step)->backend->ops : (step)->candidate->shape_checks)   \
               ->op((step)->backend ? (step)->backend : (step)->candidate, __VA_ARGS__) \
         : (void)0)

// False once the candidate, if there is one, has declined an op. The reason is then in step->error.
bool moe_step_is_accepted(moe_step *step);

// Where a dry run's views begin. They need an address, so that they count as given.
float *moe_dry_run_scratch(void);

// Uninitialized activations, [rows, 1, width].
static inline moe_view moe_step_scratch(moe_step *step, size_t width) {
    moe_view view =
        moe_view_of(moe_floats_after(step->scratch, step->scratch_used), step->rows, width);
    step->scratch_used += moe_round_up(step->rows * width, 256 / sizeof(float));
    step->scratch_peak = moe_max(step->scratch_peak, step->scratch_used);
    return view;
}

// The rows of `x`, quantized into new scratch.
static inline const void *moe_step_quantize_kv(moe_step *step, moe_view x, moe_kv_quant kv_quant) {
    size_t bytes = x.heads * moe_kv_quant_bytes(kv_quant, x.width);
    void *quantized = moe_step_scratch(step, moe_ceil_div(bytes, sizeof(float))).data;
    MOE_OP(step, quantize_kv, quantized, x, kv_quant);
    return quantized;
}

// The last layer's feed-forward half leaves no state. Called before that half, this narrows the
// rest of the layer to the rows that are read, which may be none, and returns their hidden
// states.
static inline moe_view moe_step_drop_unread(moe_step *step, moe_view hidden_states) {
    size_t unread = step->layer + 1 == step->architecture->layers ? step->unread_rows : 0;
    step->rows -= unread;
    return moe_view_rows(hidden_states, unread, step->rows);
}

// A growing cache of this layer or of one that it is joined to, as the ops address it.
static inline moe_kv moe_step_kv(const moe_step *step, moe_layer_kv cache) {
    return (moe_kv){.offset = cache.offset[step->kv_type] - step->page_start,
                    .heads = cache.heads,
                    .width = cache.width};
}

// RMSNorm of each head. `weight` is [width], or NULL.
static inline void moe_step_norm(moe_step *step, moe_view out, moe_view in, const float *weight,
                                 float epsilon) {
    MOE_OP(step, norm, out, in, &(moe_norm){.weight = weight, .epsilon = epsilon});
}

// x *= f(gate), for a function that needs no constants. With MOE_ACT_IDENTITY, a plain product.
static inline void moe_step_gate(moe_step *step, moe_view x, moe_view gate,
                                 moe_activation_kind kind) {
    MOE_OP(step, gate, x, x, gate, moe_activation_of(kind));
}

static inline void moe_step_project(moe_step *step, moe_view out, moe_view in,
                                    const moe_matrix *weights) {
    MOE_OP(step, matmul, in, &(moe_product){out, weights}, 1);
}
