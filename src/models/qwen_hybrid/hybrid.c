#include "models/qwen_hybrid/hybrid.h"

#include <math.h>
#include <string.h>

// What tells is the convolution's shape, [channels, 1, kernel_size], which both conversions change.
bool moe_qwen_hybrid_is_original(const moe_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const moe_tensor *tensor = &checkpoint->tensors[i];
        if (strstr(tensor->name, "linear_attn.conv1d.weight"))
            return tensor->rank == 3 && tensor->shape[2] != 1;
    }
    return !checkpoint->gguf_tensors;
}

void moe_qwen_hybrid_read_shape(const moe_config *config, moe_architecture *shape) {
    shape->norms_add_one = moe_qwen_hybrid_is_original(config->checkpoint);
    shape->norms_ground = MOE_NORMS_BY_LAYOUT;
}

bool moe_qwen_hybrid_attends(const moe_config *config, const moe_binder *binder) {
    if (moe_binder_in_draft_head(binder))
        return true;
    size_t period = moe_config_count(config, "full_attention_interval", 4);
    moe_config_require(config, period || moe_config_has(config, "layer_types"),
                       "full_attention_interval must not be 0");
    const char *kind = moe_config_layer_text(
        config, "layer_types", binder->layer,
        (binder->layer + 1) % moe_max(period, 1) ? "linear_attention" : "full_attention");
    if (strcmp(kind, "linear_attention") == 0)
        return false;
    // transformers has had three names for the attention that an indexer steers.
    bool indexed =
        strcmp(kind, "indexed_attention") == 0 || strcmp(kind, "qwen_sparse_attention") == 0;
    if (indexed ? !moe_config_has(config, "indexer_budget") : strcmp(kind, "full_attention") != 0)
        moe_config_refuse(config, "layer_types");
    return true;
}

moe_gqa_config moe_qwen_hybrid_attention(const moe_config *config, double rotating_share) {
    moe_gqa_config attention = moe_config_gqa(config, rotating_share);
    attention.qk_norm = MOE_QK_NORM_HEADS;
    attention.gated = true;
    return attention;
}

moe_gated_delta_config moe_qwen_hybrid_delta(const moe_config *config) {
    moe_gated_delta_config delta = {
        .key_heads = moe_config_size(config, "linear_num_key_heads"),
        .value_heads = moe_config_size(config, "linear_num_value_heads"),
        .key_width = moe_config_size(config, "linear_key_head_dim"),
        .value_width = moe_config_size(config, "linear_value_head_dim"),
        .kernel_size = moe_config_size(config, "linear_conv_kernel_dim"),
        .tiled_heads = config->checkpoint->gguf_tensors,
    };
    moe_config_require(config, delta.value_heads % delta.key_heads == 0,
                       "linear_num_key_heads must divide linear_num_value_heads");
    return delta;
}

moe_sparse_mlp_config moe_qwen_hybrid_experts(const moe_config *config) {
    moe_sparse_mlp_config sparse = moe_config_experts(config, "moe_intermediate_size");
    sparse.routing.normalize = moe_config_flag(config, "norm_topk_prob", true);
    sparse.shared_intermediate_size = moe_config_size(config, "shared_expert_intermediate_size");
    sparse.shared_gated = true;
    return sparse;
}

void moe_qwen_hybrid_translate_gguf(moe_gguf_translator *t) {
    static const moe_gguf_key KEYS[] = {
        {"ssm.conv_kernel", "linear_conv_kernel_dim"},
        {"ssm.state_size", "linear_key_head_dim"},
        {"ssm.group_count", "linear_num_key_heads"},
        {"ssm.time_step_rank", "linear_num_value_heads"},
        {"expert_count", "num_experts"},
        {"expert_feed_forward_length", "moe_intermediate_size"},
        {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
        {"nextn_predict_layers", "mtp_num_hidden_layers"},
        {0},
    };
    moe_gguf_translate_gqa(t);
    moe_gguf_set_all(t, KEYS);
    moe_gguf_set(t, "linear_value_head_dim",
                 moe_gguf_get(t, "ssm.inner_size", NAN) /
                     moe_gguf_get(t, "ssm.time_step_rank", NAN));
    double interval = moe_gguf_get(t, "full_attention_interval", 4);
    // Ollama's files tell by a count of KV heads for each layer.
    bool by_heads = moe_json_length(moe_gguf_get_value(t, "attention.head_count_kv"));
    json_object *types = moe_gguf_put(t, t->config, "layer_types", json_object_new_array());
    for (size_t layer = 0; layer < moe_gguf_layers(t); layer++) {
        bool linear = by_heads ? moe_gguf_get_at(t, "attention.head_count_kv", layer, 0) == 0
                               : fmod((double)layer + 1, interval) != 0;
        linear = moe_gguf_get_at(t, "attention.recurrent_layers", layer, linear) != 0;
        moe_gguf_put(t, types, NULL,
                     json_object_new_string(linear ? "linear_attention" : "full_attention"));
    }
}
