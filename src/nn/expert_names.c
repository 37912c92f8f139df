#include "nn/expert_names.h"

#include <stdio.h>

#include "quant/dtype.h"

// [experts, 2 * intermediate_size, hidden], the gate's rows first.
static const moe_names FUSED = {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"};

// MLX's name, then that of transformers.
static const moe_names STACKED[MOE_EXPERT_MATRICES] = {
    {"mlp.switch_mlp.gate_proj|mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.switch_mlp.up_proj|mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.switch_mlp.down_proj|mlp.experts.down_proj", "ffn_down_exps"},
};

static const char *const SINGLE[MOE_EXPERT_MATRICES] = {"gate_proj", "up_proj", "down_proj"};

// [experts, rows], as the matrices are fused or not.
static const moe_names FUSED_BIAS = {"mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"};
static const moe_names BIASES[MOE_EXPERT_MATRICES] = {
    {"mlp.switch_mlp.gate_proj.bias|mlp.experts.gate_proj.bias", "ffn_gate_exps.bias"},
    {"mlp.switch_mlp.up_proj.bias|mlp.experts.up_proj.bias", "ffn_up_exps.bias"},
    {"mlp.switch_mlp.down_proj.bias|mlp.experts.down_proj.bias|mlp.experts.down_proj_bias",
     "ffn_down_exps.bias"},
};

// One matrix's place in its tensor.
typedef struct {
    size_t which;
    bool fused, transposed;
    size_t first_row, rows, all_rows, cols;
} projection;

static void bind_biases(moe_binder *binder, projection part) {
    moe_expert_locations *locations = binder->locations;
    moe_stored stack;
    if (!moe_binder_locate(binder, part.fused ? FUSED_BIAS : BIASES[part.which], locations->count,
                           1, part.all_rows, &stack))
        return;
    if (!moe_is_wide_float(stack.matrix.encoding)) {
        moe_fail(binder->error, MOE_ERROR_UNSUPPORTED,
                 "%s: %s is quantized, but a bias must be F32, F16 or BF16; use another conversion",
                 binder->checkpoint->name, stack.tensor[MOE_CODES]->name);
        return;
    }
    // As a column, it is sliced as its matrix is.
    stack.matrix.rows = part.all_rows;
    stack.matrix.cols = 1;
    for (size_t e = 0; e < locations->count; e++)
        locations->experts[e].bias[part.which] =
            moe_stored_slice(&stack, e, part.first_row, part.rows);
}

static void bind_matrices(moe_binder *binder, projection part) {
    moe_expert_locations *locations = binder->locations;
    size_t which = part.which, rows = part.rows, cols = part.cols;
    bool fused = part.fused;
    if (part.transposed) { // and so a whole tensor
        rows = part.all_rows = part.cols;
        cols = part.rows;
    }
    if (fused || binder->checkpoint->gguf_tensors || moe_binder_has(binder, STACKED[which])) {
        moe_stored stack;
        if (!moe_binder_locate(binder, fused ? FUSED : STACKED[which], locations->count,
                               part.all_rows, cols, &stack))
            return;
        for (size_t e = 0; e < locations->count; e++)
            locations->experts[e].matrix[which] = moe_stored_slice(&stack, e, part.first_row, rows);
        return;
    }
    for (size_t e = 0; e < locations->count; e++) {
        char name[64];
        snprintf(name, sizeof name, "mlp.experts.%zu.%s", e, SINGLE[which]);
        moe_binder_locate(binder, MOE_NAMES(name, ""), 1, rows, cols,
                          &locations->experts[e].matrix[which]);
    }
}

static void bind_projection(moe_binder *binder, projection part) {
    bind_matrices(binder, part);
    if (binder->locations->experts->bias)
        bind_biases(binder, part);
}

void moe_bind_experts(moe_binder *binder, const moe_sparse_mlp_config *config) {
    size_t hidden = config->latent_size ? config->latent_size : binder->architecture->hidden;
    size_t size = config->intermediate_size;
    moe_stored_expert *experts = moe_binder_alloc(binder, config->experts, sizeof *experts);
    moe_stored *biases =
        config->projection_biases
            ? moe_binder_alloc(binder, config->experts, MOE_EXPERT_MATRICES * sizeof *biases)
            : NULL;
    if (!experts || moe_failed(binder->error))
        return;
    *binder->locations = (moe_expert_locations){experts, config->experts};
    bool fused = !config->ungated && moe_binder_has(binder, FUSED);
    bool interleaved = fused && config->interleaved && !binder->checkpoint->gguf_tensors;
    bool transposed = interleaved && config->transposed;
    for (size_t e = 0; e < config->experts; e++) {
        experts[e].bias = biases ? biases + e * MOE_EXPERT_MATRICES : NULL;
        experts[e].interleaved = interleaved;
        experts[e].transposed = transposed;
    }
    size_t all_rows = fused ? 2 * size : size, up_rows = interleaved ? all_rows : size;
    if (!config->ungated && !interleaved)
        bind_projection(binder, (projection){MOE_GATE, fused, false, 0, size, all_rows, hidden});
    bind_projection(binder, (projection){MOE_UP, fused, transposed, all_rows - up_rows, up_rows,
                                         all_rows, hidden});
    bind_projection(binder, (projection){MOE_DOWN, false, transposed, 0, hidden, hidden, size});

    moe_limits *limits = &binder->limits;
    limits->experts = moe_max(limits->experts, config->experts);
    limits->top_k = moe_max(limits->top_k, config->routing.top_k);
    limits->expert_input = hidden;
    limits->expert_intermediate_size = moe_max(limits->expert_intermediate_size, size);
}
