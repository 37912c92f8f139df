// A family of models: how its config reads, and what its layer is.
#pragma once

#include "blocks/decoder_layer.h"
#include "models/config.h"

typedef struct {
    const char *model_type; // config.json's, without any "_text"
    void (*read_config)(const moe_config *config, moe_architecture *model);
    void *(*bind_layer)(moe_binder *binder);
    void (*run_layer)(moe_step *step, const void *weights, const void *next, moe_view residual);
} moe_family;

#define MOE_DECODER_FAMILY(model_type, read_config) \
    { model_type, read_config, moe_decoder_layer_bind, moe_decoder_layer_run }

extern const moe_family moe_deepseek_v2, moe_deepseek_v3, moe_granitemoe, moe_llama, moe_olmoe,
    moe_qwen3, moe_qwen3_moe, moe_qwen3_5, moe_qwen3_5_moe;
