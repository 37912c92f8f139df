// DeepSeek V4: sliding-window attention with a compressed history, and a mixture of experts,
// between hyper-connected streams. The first layers route by the token's id.
#include <math.h>
#include <string.h>

#include "models/block_config.h"
#include "models/deepseek_v4/attention.h"
#include "models/deepseek_v4/common.h"
#include "models/deepseek_v4/dspark.h"
#include "models/stream_mtp.h"
#include "nn/hyper_layer.h"

enum { WINDOW_ONLY, CSA, HCA, ATTENTION_KINDS, MAX_RATIO = 1 << 16 };

// transformers names a kind in layer_types, and DeepSeek by its usual ratio in compress_ratios.
static const struct {
    const char *name, *ratio_key;
    size_t usual_ratio;
} KINDS[ATTENTION_KINDS] = {
    [WINDOW_ONLY] = {.name = "sliding_attention"},
    [CSA] = {"compressed_sparse_attention", "compress_rate_csa", 4},
    [HCA] = {"heavily_compressed_attention", "compress_rate_hca", 128},
};

static size_t attention_kind(const moe_config *config, size_t layer) {
    size_t ratios[MOE_MAX_LAYERS] = {0};
    const char *name = moe_config_layer_text(config, "layer_types", layer, NULL);
    if (!name && !moe_config_has(config, "compress_ratios"))
        return layer > 1 && layer % 2 ? CSA : HCA;
    if (!name)
        moe_config_require(
            config,
            moe_config_list(config, "compress_ratios", ratios, layer + 1, MAX_RATIO) > layer,
            "compress_ratios must cover every layer");
    for (size_t kind = 0; kind < ATTENTION_KINDS; kind++)
        if (name ? strcmp(name, KINDS[kind].name) == 0 : ratios[layer] == KINDS[kind].usual_ratio)
            return kind;
    moe_config_refuse(config, name ? "layer_types" : "compress_ratios");
    return WINDOW_ONLY;
}

static size_t compression_ratio(const moe_config *config, size_t kind) {
    if (moe_config_has(config, KINDS[kind].ratio_key))
        return moe_config_size_up_to(config, KINDS[kind].ratio_key, MAX_RATIO);
    moe_config rates = moe_config_section(config, "compress_rates");
    return rates.values ? moe_config_size_up_to(&rates, KINDS[kind].name, MAX_RATIO)
                        : KINDS[kind].usual_ratio;
}

static moe_rope_config read_rope(const moe_config *config, size_t head_dim, bool compresses) {
    moe_config section = moe_config_rope_section(config);
    const char *label = compresses ? "compress" : "main";
    if (moe_config_has(&section, label))
        return moe_config_labelled_rope(config, label, head_dim, 1);
    double rotated = moe_config_number(config, "qk_rope_head_dim", (double)head_dim / 8);
    // Rounded up, since the reader multiplies it by the width and rounds down.
    moe_rope_config rope =
        moe_config_rope(config, head_dim, nextafter(rotated / (double)head_dim, 1));
    rope.magnitude = compresses && rope.scaling == MOE_ROPE_YARN
                         ? moe_config_number(&section, "attention_factor", 1)
                         : 1;
    moe_config_compress_rope(config, &rope, compresses);
    return rope;
}

static moe_deepseek_v4_attention_config read_attention(const moe_config *config,
                                                       const moe_binder *binder) {
    size_t kind =
        moe_binder_in_draft_head(binder) ? WINDOW_ONLY : attention_kind(config, binder->layer);
    moe_deepseek_v4_attention_config attention = {.mqa = moe_config_mqa(config)};
    attention.mqa.norms_queries = true;
    attention.mqa.rope = read_rope(config, attention.mqa.width, kind != WINDOW_ONLY);
    if (kind != WINDOW_ONLY)
        attention.ratio = compression_ratio(config, kind);
    if (kind == CSA) {
        attention.indexer = moe_config_indexer(config);
        moe_config_require(config, attention.mqa.rope.width <= attention.indexer.width,
                           "index_head_dim must be at least the rotating part of a head");
    }
    return attention;
}

static moe_sparse_mlp_config read_experts(const moe_config *config, const moe_binder *binder) {
    moe_sparse_mlp_config sparse = moe_config_sqrt_softplus_experts(config);
    sparse.routing.normalize = true; // as in transformers, whatever norm_topk_prob says
    if (moe_binder_in_draft_head(binder))
        return sparse;
    size_t layer = binder->layer;
    bool leading = layer < moe_config_count(config, "num_hash_layers", 0);
    const char *kind =
        moe_config_layer_text(config, "mlp_layer_types", layer, leading ? "hash_moe" : "moe");
    sparse.hashed = strcmp(kind, "hash_moe") == 0;
    if (!sparse.hashed && strcmp(kind, "moe") != 0)
        moe_config_refuse(config, "mlp_layer_types");
    sparse.biased = !sparse.hashed;
    return sparse;
}

static void read_shape(const moe_config *config, moe_architecture *shape) {
    shape->streams = moe_config_size_up_to(config, "hc_mult", MOE_MAX_STREAMS);
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_hyper_connection_config mixing = moe_config_hyper_connection(config);
    moe_deepseek_v4_attention_config attention = read_attention(config, binder);
    moe_decoder_config layer = {.mixer = moe_deepseek_v4_attention(&attention),
                                .sparse = read_experts(config, binder)};
    // With a vision tower, every router has two biases, of which text uses one at most.
    moe_binder_skip(binder, MOE_NAMES("mlp.gate.e_score_correction_bias", "exp_probs_b_vl.bias"));
    return moe_hyper_layer_bind(binder, &layer, &mixing);
}

// One more hyper-connection, which only reads the streams, and the final norm.
typedef struct {
    moe_matrix projection;
    moe_sinkhorn sinkhorn;
    const float *norm;
} final_read;

static const void *bind_end(moe_binder *binder, const moe_config *config) {
    const moe_architecture *shape = binder->architecture;
    final_read *end = moe_binder_alloc(binder, 1, sizeof *end);
    if (!end)
        return NULL;
    end->sinkhorn.epsilon = moe_config_hyper_connection(config).epsilon;
    end->sinkhorn.norm_epsilon = shape->epsilon;
    moe_bind_sensitive(binder, &end->projection, MOE_NAMES("hc_head_fn", "output_hc_fn"),
                       shape->streams, shape->streams * shape->hidden);
    moe_bind_vector(binder, &end->sinkhorn.scales, MOE_NAMES("hc_head_scale", "output_hc_scale"), 1,
                    1, MOE_AS_STORED);
    moe_bind_vector(binder, &end->sinkhorn.bases, MOE_NAMES("hc_head_base", "output_hc_base"), 1,
                    shape->streams, MOE_AS_STORED);
    moe_bind_norm(binder, &end->norm, MOE_NAMES("norm", "output_norm|nextn.shared_head_norm"),
                  shape->hidden);
    return end;
}

static void run_end(moe_step *step, const void *weights, moe_view hidden, moe_view hidden_states) {
    const moe_architecture *shape = step->architecture;
    const final_read *end = weights;
    moe_view shares = moe_step_scratch(step, shape->streams);
    moe_step_project(step, shares, moe_view_part(hidden_states, 0, shape->streams * shape->hidden),
                     &end->projection);
    MOE_OP(step, stream_shares, shares, moe_residual_streams(shape, hidden_states), &end->sinkhorn);
    moe_hyper_connection_read(step, hidden, hidden_states, shares);
    moe_step_norm(step, hidden, hidden, end->norm, shape->epsilon);
}

static const void *bind_mtp(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    if (model->checkpoint->gguf_tensors)
        moe_model_enter_layer(model, binder, model->architecture.layers);
    else
        moe_binder_enter(binder, "mtp.0.");
    bool present = moe_binder_has(binder, MOE_NAMES("h_proj", "nextn.eh_proj"));
    moe_stream_mtp *head = present ? moe_stream_mtp_bind(model, binder, config) : NULL;
    if (head)
        moe_mtp_bind_layer(model, binder, config, &head->norms, MOE_AS_STORED, "");
    return head;
}

static const moe_draft_head_kind MTP = {bind_mtp, moe_stream_mtp_observe, moe_stream_mtp_draft,
                                        .otherwise = &moe_dspark};

static const moe_gguf_key GGUF_KEYS[] = {{"hash_layer_count", "num_hash_layers"}, {0}};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 129280},
    {"hidden_size", 4096},
    {"num_hidden_layers", 43},
    {"max_position_embeddings", 1048576},
    {"hc_mult", 4},
    {"hc_sinkhorn_iters", 20},
    {"num_attention_heads", 64},
    {"head_dim", 512},
    {"q_lora_rank", 1024},
    {"o_groups", 8},
    {"o_lora_rank", 1024},
    {"sliding_window", 128},
    {"index_n_heads", 64},
    {"index_head_dim", 128},
    {"index_topk", 512},
    {"num_experts", 256},
    {"num_experts_per_tok", 6},
    {"moe_intermediate_size", 2048},
    {"num_hash_layers", 3},
    {"swiglu_limit", 10},
    {0},
};

const moe_family moe_family_deepseek_v4 = {
    .model_type = "deepseek_v4",
    .defaults = DEFAULTS,
    .gguf_architecture = "deepseek4",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = moe_deepseek_v4_translate_gguf,
    .sampling = {.temperature = 1},
    .tensors = MOE_DEEPSEEK_V4_TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
    .bind_end = bind_end,
    .run_end = run_end,
    .draft_head = &MTP,
};
