// Thinking Machines' Inkling 2. The Mini model, inkling2_loop, runs its middle layers three times.
#include <math.h>
#include <string.h>

#include "models/block_config.h"
#include "models/family.h"
#include "models/inkling2/depth.h"
#include "models/inkling2/dspark.h"
#include "models/inkling2/dspark_layer.h"
#include "models/inkling2/layer.h"

enum { WINDOW_PERIOD = 6, MAX_BLOCKS = 64, MAX_KERNEL_SIZE = 16 };

static size_t block_size(const moe_config *config) {
    return moe_config_size(config, "n_layers_per_attn_res_block");
}

static void read_shape(const moe_config *config, moe_architecture *shape) {
    size_t blocks = moe_ceil_div(shape->layers, block_size(config));
    if (blocks > MAX_BLOCKS)
        moe_config_refuse(config, "n_layers_per_attn_res_block");
    shape->streams = blocks + 1;
    shape->logit_cap = (float)moe_config_number(config, "final_logit_softcapping", 0);
    size_t rows = shape->vocabulary;
    shape->vocabulary = moe_config_count(config, "unpadded_vocab_size", rows);
    shape->padding_rows = rows - shape->vocabulary;
    moe_config_require(config, shape->vocabulary && shape->vocabulary <= rows,
                       "unpadded_vocab_size must be from 1 to vocab_size");
    moe_config_expect_flag(config, "q_bias", false);
    moe_config_expect_flag(config, "o_bias", false);
    moe_config_expect_flag(config, "use_value_norm_no_gamma", true);
    moe_config_expect_flag(config, "attn_res_normalize_values", true);
    moe_config_expect_text(config, "scoring_func", "sigmoid");
    if (moe_config_count(config, "n_shared_experts", 0))
        moe_config_refuse(config, "n_shared_experts");
}

// The published config has these in loop_config, and transformers saves them under other names too.
static size_t loop_setting(const moe_config *config, const char *published, const char *saved) {
    moe_config loop = moe_config_section(config, "loop_config");
    return moe_config_has(&loop, published) ? moe_config_size(&loop, published)
                                            : moe_config_size(config, saved);
}

static void read_looped_shape(const moe_config *config, moe_architecture *shape) {
    read_shape(config, shape);
    size_t block = block_size(config);
    moe_layer_loop loop = {loop_setting(config, "core_start", "loop_layer_index_start"),
                           loop_setting(config, "core_end", "loop_layer_index_end"),
                           loop_setting(config, "num_passes", "loop_num_passes")};
    moe_config_require(config,
                       loop.first < loop.end && loop.end <= shape->layers &&
                           loop.first % block == 0 && loop.end % block == 0,
                       "the loop must be whole blocks of n_layers_per_attn_res_block layers");
    if (loop.iterations > MOE_INKLING_MAX_ITERATIONS)
        moe_config_refuse(config, moe_config_has(config, "loop_config") ? "loop_config"
                                                                        : "loop_num_passes");
    if (moe_failed(config->error))
        return;
    shape->loop = loop;
    shape->carried = (loop.end - loop.first) / block * shape->hidden;
}

static bool is_sliding(const moe_config *config, size_t layer) {
    bool listed = moe_config_has(config, "local_layer_ids")
                      ? moe_config_lists(config, "local_layer_ids", layer)
                      : (layer + 1) % WINDOW_PERIOD;
    const char *kind =
        moe_config_layer_text(config, "layer_types", layer, listed ? "hybrid_sliding" : "hybrid");
    if (strcmp(kind, "hybrid") != 0 && strcmp(kind, "hybrid_sliding") != 0)
        moe_config_refuse(config, "layer_types");
    return strcmp(kind, "hybrid") != 0;
}

static float positive(const moe_config *config, const char *key) {
    double number = moe_config_number(config, key, 0);
    if (number == 0)
        moe_config_refuse(config, key);
    return (float)number;
}

static moe_inkling_attention_config read_attention(const moe_config *config, size_t layer) {
    bool sliding = is_sliding(config, layer);
    size_t extent = moe_config_size(config, sliding ? "sliding_window_size" : "rel_extent");
    moe_inkling_attention_config attention = {
        .heads =
            moe_config_size(config, sliding ? "swa_num_attention_heads" : "num_attention_heads"),
        .kv_heads =
            moe_config_size(config, sliding ? "swa_num_key_value_heads" : "num_key_value_heads"),
        .head_dim = moe_config_size(config, sliding ? "swa_head_dim" : "head_dim"),
        .window = sliding ? extent : 0,
        .kernel_size = moe_config_size_up_to(config, "conv_kernel_size", MAX_KERNEL_SIZE),
        .relative_dim = moe_config_size(config, "d_rel"),
        .extent = extent,
        .qk_clip = positive(config, "qk_l2_clip_threshold"),
        .relative_clip = positive(config, "rel_l2_clip_threshold"),
        .log_scale_floor = moe_config_size(config, "log_scaling_n_floor"),
        .log_scale_alpha = (float)moe_config_number(config, "log_scaling_alpha", 0),
    };
    moe_config_require(config, attention.heads % attention.kv_heads == 0,
                       "num_key_value_heads must divide num_attention_heads");
    if (attention.kernel_size < 2)
        moe_config_refuse(config, "conv_kernel_size");
    return attention;
}

static const moe_layer *bind_layer(moe_binder *binder, const moe_config *config) {
    if (moe_binder_in_draft_head(binder)) {
        moe_config own = moe_inkling_dspark_config(config);
        return moe_dspark_layer_bind(binder, &own);
    }
    moe_layer_loop loop = binder->architecture->loop;
    moe_inkling_layer_config layer = {read_attention(config, binder->layer),
                                      moe_config_experts(config, "moe_intermediate_size"),
                                      block_size(config), 0};
    if (binder->layer >= loop.first && binder->layer < loop.end)
        layer.gate_rank = loop_setting(config, "gate_rank", "loop_gate_rank");
    layer.experts.biased = layer.experts.interleaved = true;
    layer.experts.activation = (moe_activation){MOE_ACT_SITU, positive(config, "mlp_up_softcap"),
                                                positive(config, "mlp_gate_softcap")};
    layer.experts.routing.scoring = MOE_SCORE_SIGMOID;
    layer.experts.routing.normalize = true;
    layer.experts.routing.scale = positive(config, "route_scale");
    return moe_inkling_layer_bind(binder, &layer);
}

static const void *bind_end(moe_binder *binder, const moe_config *config) {
    (void)config;
    size_t hidden = binder->architecture->hidden;
    moe_inkling_end *end = moe_binder_alloc(binder, 1, sizeof *end);
    if (!end)
        return NULL;
    moe_bind_vector(binder, &end->query,
                    MOE_NAMES("attn_res.output_query|final_input.query", "output_res_query"), 1,
                    hidden, MOE_AS_STORED);
    moe_bind_norm(binder, &end->norm, MOE_NAMES("norm", "output_norm"), hidden);
    moe_bind_norm(binder, &end->embedding_norm, MOE_INKLING_EMBEDDING_NORM, hidden);
    return end;
}

static void run_end(moe_step *step, const void *given, moe_view hidden, moe_view hidden_states) {
    const moe_inkling_end *end = given;
    const moe_architecture *shape = step->architecture;
    moe_inkling_mix(step, hidden, moe_view_part(hidden_states, 0, shape->streams * shape->hidden),
                    end->query);
    moe_step_norm(step, hidden, hidden, end->norm, shape->epsilon);
}

// The file counts the heads of each layer, and the config those of each kind.
static void translate_gguf(moe_gguf_translator *t) {
    json_object *kinds = moe_gguf_put(t, t->config, "layer_types", json_object_new_array());
    for (size_t layer = 0; layer < moe_gguf_layers(t); layer++) {
        bool sliding = moe_gguf_get_at(t, "attention.sliding_window_pattern", layer,
                                       (double)((layer + 1) % WINDOW_PERIOD)) != 0;
        moe_gguf_put(t, kinds, NULL, json_object_new_string(sliding ? "hybrid_sliding" : "hybrid"));
        moe_gguf_set(t, sliding ? "swa_num_attention_heads" : "num_attention_heads",
                     moe_gguf_get_at(t, "attention.head_count", layer, NAN));
        moe_gguf_set(t, sliding ? "swa_num_key_value_heads" : "num_key_value_heads",
                     moe_gguf_get_at(t, "attention.head_count_kv", layer, NAN));
    }
}

static const moe_gguf_key GGUF_KEYS[] = {
    {"vocab_size_unpadded", "unpadded_vocab_size"},
    {"attention.key_length", "head_dim"},
    {"attention.key_length", "swa_head_dim"},
    {"attention.key_length_swa", "swa_head_dim"},
    {"attention.sliding_window", "sliding_window_size"},
    {"attention.qk_clip", "qk_l2_clip_threshold"},
    {"attention.relative_length", "d_rel"},
    {"attention.relative_extent", "rel_extent"},
    {"attention.relative_clip", "rel_l2_clip_threshold"},
    {"attention.log_scale_floor", "log_scaling_n_floor"},
    {"attention.log_scale_alpha", "log_scaling_alpha"},
    {"shortconv.l_cache", "conv_kernel_size"},
    {"attn_res.block_size", "n_layers_per_attn_res_block"},
    {"expert_count", "n_routed_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_weights_scale", "route_scale"},
    {"activation.situ_beta", "mlp_gate_softcap"},
    {"activation.situ_linear_beta", "mlp_up_softcap"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"loop.start", "loop_layer_index_start"},
    {"loop.end", "loop_layer_index_end"},
    {"loop.count", "loop_num_passes"},
    {"loop.gate_rank", "loop_gate_rank"},
    {0},
};

static const moe_alias ALIASES[] = {
    {"sliding_window", "sliding_window_size"},
    {"num_local_experts", "n_routed_experts"},
    {"sconv_kernel_size", "conv_kernel_size"},
    {"model_max_length", "max_position_embeddings"},
    {"intermediate_size", "moe_intermediate_size"},
    {"routed_scaling_factor", "route_scale"},
    {0},
};

// The published names, and then mlx-vlm's.
static const moe_rename TENSORS[] = {
    {"embed_tokens", "embed"},
    {"lm_head", "model.llm.unembed"},
    {"mlp.experts.gate_up_proj", "mlp.experts.w13_weight"},
    {"mlp.experts.down_proj", "mlp.experts.w2_weight"},
    {"mlp.gate.e_score_correction_bias", "mlp.gate.bias|mlp.e_score_correction_bias"},
    {"mlp.gate", "mlp.gate|mlp.gate_weight"},
    {"attn.*.static_w", "attn.*.static_w|self_attn.*.static_weight"},
    {"attn.*.weight_proj", "attn.*.weight_proj|self_attn.*.weight_proj"},
    {"attn.*_sconv", "attn.*_sconv|self_attn.*_sconv.conv"},
    {"*_sconv", "*_sconv|*_sconv.conv"},
    {0},
};

// clang-format off
#define COMMON_DEFAULTS                                                                            \
    {"vocab_size", 201024}, {"unpadded_vocab_size", 200058}, {"max_position_embeddings", 1048576}, \
    {"num_key_value_heads", 8}, {"swa_num_key_value_heads", 8},                                    \
    {"head_dim", 128}, {"swa_head_dim", 128}, {"sliding_window_size", 1024},                       \
    {"d_rel", 16}, {"rel_extent", 1024}, {"log_scaling_alpha", 0.1}, {"conv_kernel_size", 4},      \
    {"qk_l2_clip_threshold", 22.627416997969522}, {"rel_l2_clip_threshold", 8},                    \
    {"num_experts_per_tok", 8}, {"route_scale", 8}, {"n_layers_per_attn_res_block", 6},            \
    {"mlp_gate_softcap", 4}, {"mlp_up_softcap", 25}, {"final_logit_softcapping", 30}
// clang-format on

static const moe_default DEFAULTS[] = {
    COMMON_DEFAULTS,
    {"hidden_size", 4608},
    {"num_hidden_layers", 48},
    {"num_attention_heads", 48},
    {"swa_num_attention_heads", 48},
    {"log_scaling_n_floor", 128000},
    {"moe_intermediate_size", 2304},
    {"n_routed_experts", 384},
    {0},
};

static const moe_default LOOP_DEFAULTS[] = {
    COMMON_DEFAULTS,
    {"hidden_size", 2304},
    {"num_hidden_layers", 24},
    {"num_attention_heads", 24},
    {"swa_num_attention_heads", 24},
    {"log_scaling_n_floor", 8192},
    {"moe_intermediate_size", 1152},
    {"n_routed_experts", 128},
    {"loop_layer_index_start", 6},
    {"loop_layer_index_end", 18},
    {"loop_num_passes", 3},
    {"loop_gate_rank", 64},
    {0},
};

const moe_family moe_family_inkling2 = {
    .model_type = "inkling2",
    .aliases = ALIASES,
    .defaults = DEFAULTS,
    .gguf_architecture = "inkling2",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .read_shape = read_shape,
    .bind_layer = bind_layer,
    .bind_end = bind_end,
    .run_end = run_end,
    .draft_head = &moe_inkling_dspark,
};

const moe_family moe_family_inkling2_loop = {
    .model_type = "inkling2_loop",
    .aliases = ALIASES,
    .defaults = LOOP_DEFAULTS,
    .gguf_architecture = "inkling2_loop",
    .gguf_keys = GGUF_KEYS,
    .translate_gguf = translate_gguf,
    .tensors = TENSORS,
    .read_shape = read_looped_shape,
    .bind_layer = bind_layer,
    .bind_end = bind_end,
    .run_end = run_end,
    .draft_head = &moe_inkling_dspark,
};
