// Qwen3, dense and MoE.
#include "models/family.h"

static void read_attention(const moe_config *config, moe_architecture *model, size_t head_dim) {
    moe_config_trunk(config, model, 1e-6);
    moe_config_attention(config, model, head_dim);
    moe_config_rope(config, &model->rope, model->attention.head_dim, 1);
    model->attention.qk_norm = MOE_QK_NORM_HEADS;
}

static void read_dense(const moe_config *config, moe_architecture *model) {
    read_attention(config, model, 128);
    model->intermediate_size = moe_config_size(config, "intermediate_size");
}

static bool is_listed(const json_object *list, size_t layer) {
    int64_t entry;
    for (size_t i = 0; i < moe_json_length(list); i++)
        if (moe_json_integer(json_object_array_get_idx(list, i), &entry) && entry == (int64_t)layer)
            return true;
    return false;
}

static void read_sparse(const moe_config *config, moe_architecture *model) {
    read_attention(config, model, 0);
    moe_config_experts(config, model, "moe_intermediate_size");
    size_t period = moe_config_count(config, "decoder_sparse_step", 1);
    const json_object *dense_layers = moe_json_get(config->values, "mlp_only_layers");
    for (size_t i = 0; i < model->layers; i++) {
        model->layer[i].sparse = period && (i + 1) % period == 0 && !is_listed(dense_layers, i);
        if (!model->layer[i].sparse)
            model->intermediate_size = moe_config_size(config, "intermediate_size");
    }
}

static const moe_default DENSE_DEFAULTS[] = {
    {"vocab_size", 151936},
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_attention_heads", 32},
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 32},
    {"intermediate_size", 22016},
    {0},
};

static const moe_default SPARSE_DEFAULTS[] = {
    {"vocab_size", 151936},
    {"hidden_size", 2048},
    {"num_hidden_layers", 24},
    {"num_attention_heads", 32},
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 4},
    {"intermediate_size", 6144},
    {"moe_intermediate_size", 768},
    {"num_experts", 128},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_qwen3 = MOE_DECODER_FAMILY("qwen3", DENSE_DEFAULTS, read_dense);
const moe_family moe_qwen3_moe = MOE_DECODER_FAMILY("qwen3_moe", SPARSE_DEFAULTS, read_sparse);
