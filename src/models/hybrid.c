#include "models/hybrid.h"

#include <string.h>

#include "base/numbers.h"

// What tells is the convolution's shape, [channels, 1, taps], which both conversions change.
bool moe_hybrid_is_original(const moe_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i];
        if (strstr(tensor->name, "linear_attn.conv1d.weight"))
            return tensor->rank == 3 && tensor->shape[2] != 1;
    }
    return !checkpoint->gguf_tensors;
}

// transformers has had three names for the attention that an indexer steers.
static bool names_attention(const moe_config *config, const char *kind) {
    return strcmp(kind, "full_attention") == 0 ||
           (moe_json_get(config->values, "indexer_budget") &&
            (strcmp(kind, "indexed_attention") == 0 || strcmp(kind, "qwen_sparse_attention") == 0));
}

static void read_layer_kinds(const moe_config *config, moe_architecture *model) {
    const json_object *kinds = moe_json_get(config->values, "layer_types");
    size_t period = moe_config_count(config, "full_attention_interval", 4);
    moe_config_require(config, kinds ? moe_json_length(kinds) >= model->layers : period > 0,
                       "layer_types must have an entry for every layer");
    for (size_t i = 0; i < model->layers && !moe_failed(config->fault); i++) {
        const char *kind = kinds ? json_object_get_string(json_object_array_get_idx(kinds, i))
                           : (i + 1) % moe_max(period, 1) ? "linear_attention"
                                                          : "full_attention";
        if (kind && strcmp(kind, "linear_attention") == 0)
            model->layer[i].mixer = MOE_MIXER_DELTA;
        else if (!kind || !names_attention(config, kind))
            moe_config_refuse(config, "layer_types");
    }
}

void moe_config_hybrid(const moe_config *config, moe_architecture *model, double rotating_share) {
    moe_config_trunk(config, model, 1e-6);
    moe_config_attention(config, model, 256);
    moe_config_rope(config, &model->rope, model->attention.head_dim, rotating_share);
    model->attention.qk_norm = MOE_QK_NORM_HEADS;
    model->attention.gated = true;
    model->delta = (moe_gated_delta_config){
        .key_heads = moe_config_size(config, "linear_num_key_heads"),
        .value_heads = moe_config_size(config, "linear_num_value_heads"),
        .key_width = moe_config_size(config, "linear_key_head_dim"),
        .value_width = moe_config_size(config, "linear_value_head_dim"),
        .kernel_size = moe_config_size(config, "linear_conv_kernel_dim"),
        .tiled_heads = config->checkpoint->gguf_tensors,
    };
    moe_config_require(config, model->delta.value_heads % model->delta.key_heads == 0,
                       "linear_num_key_heads must divide linear_num_value_heads");
    read_layer_kinds(config, model);
}

void moe_config_hybrid_experts(const moe_config *config, moe_architecture *model) {
    moe_config_experts(config, model, "moe_intermediate_size");
    model->moe.routing.normalize = true;
    model->moe.shared_intermediate_size =
        moe_config_size(config, "shared_expert_intermediate_size");
    model->moe.shared_gated = true;
}
