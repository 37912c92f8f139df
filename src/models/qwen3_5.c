// Qwen3.5 and 3.6, dense and MoE: Gated DeltaNet, with gated attention in every fourth layer.
#include "models/family.h"
#include "models/hybrid.h"

static void read_mixers(const moe_config *config, moe_architecture *model) {
    moe_config_hybrid(config, model, 0.25);
    // MLX and GGUF conversions have added the 1 already.
    model->norms_add_one = moe_hybrid_is_original(config->checkpoint);
}

static void read_dense(const moe_config *config, moe_architecture *model) {
    read_mixers(config, model);
    model->dense_inner = moe_config_size(config, "intermediate_size");
}

static void read_sparse(const moe_config *config, moe_architecture *model) {
    read_mixers(config, model);
    moe_config_hybrid_mixture(config, model);
}

const moe_family moe_qwen3_5 = MOE_DECODER_FAMILY("qwen3_5", read_dense);
const moe_family moe_qwen3_5_moe = MOE_DECODER_FAMILY("qwen3_5_moe", read_sparse);
