// Qwen3.5 and 3.6, dense and MoE: Gated DeltaNet, with gated attention in every fourth layer.
#include "models/hybrid.h"
#include "models/mtp.h"

static void read_mixers(const moe_config *config, moe_architecture *model) {
    moe_config_hybrid(config, model, 0.25);
    // MLX and GGUF conversions have added the 1 already.
    model->norms_add_one = moe_hybrid_is_original(config->checkpoint);
}

static void read_dense(const moe_config *config, moe_architecture *model) {
    read_mixers(config, model);
    model->intermediate_size = moe_config_size(config, "intermediate_size");
}

static void read_sparse(const moe_config *config, moe_architecture *model) {
    read_mixers(config, model);
    moe_config_hybrid_experts(config, model);
}

static const moe_default DENSE_DEFAULTS[] = {
    MOE_HYBRID_DEFAULTS,        {"hidden_size", 4096},        {"num_hidden_layers", 32},
    {"num_key_value_heads", 4}, {"intermediate_size", 12288}, {0},
};

static const moe_default SPARSE_DEFAULTS[] = {
    MOE_HYBRID_DEFAULTS,
    {"hidden_size", 2048},
    {"num_hidden_layers", 40},
    {"num_key_value_heads", 2},
    {"moe_intermediate_size", 512},
    {"shared_expert_intermediate_size", 512},
    {"num_experts", 256},
    {"num_experts_per_tok", 8},
    {0},
};

const moe_family moe_qwen3_5 =
    MOE_DRAFTING_FAMILY("qwen3_5", DENSE_DEFAULTS, read_dense, &moe_qwen_mtp);
const moe_family moe_qwen3_5_moe =
    MOE_DRAFTING_FAMILY("qwen3_5_moe", SPARSE_DEFAULTS, read_sparse, &moe_qwen_mtp);
