// Z.ai's GLM-5.3-Flash: KDA in three layers of four, and in the fourth MLA without RoPE over
// selected groups of positions, all between hyper-connected streams.

#include <string.h>

#include "models/deepseek.h"
#include "models/mtp.h"
#include "nn/hyper_layer.h"

static void read_shape(const moe_config *config, moe_architecture *shape) {
    shape->streams = moe_config_size_up_to(config, "hc_mult", MOE_MAX_STREAMS);
    moe_config_expect_flag(config, "mhc", true);
}

static bool is_linear(const moe_config *config, size_t layer) {
    const char *kind = moe_config_layer_text(
        config, "layer_types", layer, layer % 4 == 3 ? "full_attention" : "linear_attention");
    bool linear = strcmp(kind, "linear_attention") == 0;
    if (!linear && strcmp(kind, "full_attention") != 0 && strcmp(kind, "indexed_attention") != 0 &&
        strcmp(kind, "deepseek_sparse_attention") != 0)
        moe_config_refuse(config, "layer_types");
    return linear;
}

static moe_kda_config read_linear(const moe_config *config) {
    moe_kda_config linear = moe_config_kda(config);
    moe_config section = moe_config_section(config, "linear_attn_config");
    if (linear.decay_floor == 0 && section.values && moe_config_flag(&section, "safe_gate", true))
        linear.decay_floor = -5;
    return linear;
}

static moe_mla_config read_attention(const moe_config *config, const moe_binder *binder) {
    moe_mla_config attention = moe_config_unrotated_mla(config);
    attention.epsilon = (float)moe_config_number(config, "rms_norm_eps", 0);
    attention.indexer = moe_config_dsa(config, &attention);
    size_t ratio = moe_config_size(config, "index_kpool");
    moe_config_require(config, attention.indexer.groups % ratio == 0,
                       "index_kpool must divide index_topk");
    attention.indexer.groups /= ratio;
    attention.indexer.ratio = ratio;
    moe_config_expect_flag(config, "index_kpool_compress", true);
    moe_config_expect_flag(config, "index_kpool_always_select_tail", true);
    if (!moe_binder_in_draft_head(binder) &&
        strcmp(moe_config_layer_text(config, "indexer_types", binder->layer, "full"), "full") != 0)
        moe_config_refuse(config, "indexer_types");
    return attention;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    moe_hyper_connection_config mixing = moe_config_hyper_connection(config);
    moe_kda_config linear;
    moe_mla_config attention;
    moe_mixer_spec mixer;
    bool in_head = moe_binder_in_draft_head(binder); // whose layer has one plain stream
    if (!in_head && is_linear(config, binder->layer)) {
        linear = read_linear(config);
        mixer = moe_kda(&linear);
    } else {
        attention = read_attention(config, binder);
        mixer = moe_mla(&attention);
    }
    moe_decoder_config layer = moe_config_sigmoid_layer(config, binder, mixer);
    layer.sparse.activation.limit = layer.dense.activation.limit =
        (float)moe_config_number(config, "swiglu_limit", 0);
    return in_head ? moe_decoder_layer_bind(binder, &layer)
                   : moe_hyper_layer_bind(binder, &layer, &mixing);
}

// The mean of the streams.
static void run_end(moe_step *step, const void *end, moe_view hidden, moe_view hidden_states) {
    (void)end;
    size_t streams = step->architecture->streams;
    MOE_OP(step, copy, hidden, moe_view_part(hidden_states, 0, hidden.width));
    for (size_t i = 1; i < streams; i++)
        MOE_OP(step, add, hidden, moe_view_part(hidden_states, i * hidden.width, hidden.width), 1);
    MOE_OP(step, scale, hidden, 1 / (float)streams);
}

// At position 0 the head sees no embedding.
static void hide_first_token(moe_step *step, const moe_draft_head_run *run) {
    if (!step->span->position)
        MOE_OP(step, scale, moe_view_rows(run->embeddings, 0, 1), 0);
}

static void observe(moe_step *step, const moe_draft_head_run *run) {
    hide_first_token(step, run);
    moe_mtp_observe(step, run);
}

static moe_view draft(moe_step *step, const moe_draft_head_run *run, size_t number) {
    hide_first_token(step, run);
    return moe_mtp_draft(step, run, number);
}

static const moe_draft_head_kind NEXTN = {moe_nextn_bind, observe, draft, .drafts_ahead = false};

static void translate_gguf(moe_gguf_translator *t) {
    moe_gguf_translate_mla(t);
    moe_gguf_translate_sigmoid_experts(t);
    moe_gguf_translate_kda(t);
    moe_gguf_translate_dsa(t);
    moe_gguf_set_flag(t, "index_kpool_always_select_tail",
                      moe_gguf_get(t, "attention.indexer.kpool_select_tail", 1) != 0);
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"attention.indexer.kpool", "index_kpool"},

    {"hyper_connection.count", "hc_mult"},
    {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
    {"hyper_connection.epsilon", "hc_eps"},
    {"swiglu_clamp_exp", "swiglu_limit"},
    {0},
};

// mlx-vlm's names.
static const moe_rename TENSORS[] = {{"hc_attn_*", "attn_hc.*"}, {"hc_ffn_*", "ffn_hc.*"}, {0}};

static const moe_default DEFAULTS[] = {
    {"vocab_size", 154880},
    {"hidden_size", 4096},
    {"num_hidden_layers", 45},
    {"num_attention_heads", 64},
    {"max_position_embeddings", 1048576},
    {"rms_norm_eps", 1e-5},
    {"intermediate_size", 12288},
    {"first_k_dense_replace", 3},
    {"kv_lora_rank", 512},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 256},
    {"v_head_dim", 256},
    {"index_n_heads", 32},
    {"index_head_dim", 128},
    {"index_topk", 2048},
    {"index_kpool", 16},
    {"linear_num_heads", 64},
    {"linear_head_dim", 128},
    {"linear_conv_kernel_dim", 4},
    {"linear_lower_bound", -5},
    {"hc_mult", 4},
    {"hc_sinkhorn_iters", 20},
    {"swiglu_limit", 10},
    {"num_experts", 288},
    {"n_shared_experts", 1},
    {"moe_intermediate_size", 2048},
    {"num_experts_per_tok", 8},
    {"routed_scaling_factor", 2.5},
    {0},
};

const moe_family moe_family_glm5_next = {
    .model_type = "glm5_next",
    .defaults = DEFAULTS,
    .gguf_architecture = "glm5-next",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .sampling = {.temperature = 1, .top_p = 0.95F},
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
    .run_end = run_end,
    .draft_head = &NEXTN,
};
