// A family of models: how its config reads, and what its layer is.
#pragma once

#include "models/config.h"
#include "nn/decoder_layer.h"

struct moe_draft_head_kind;

typedef struct {
    const char *model_type;      // config.json's, without any "_text"
    const moe_default *defaults; // optional; the count of experts goes by "num_experts"
    void (*read_config)(const moe_config *config, moe_architecture *model);
    void *(*bind_layer)(moe_binder *binder);
    // `hidden_states` is [rows, 1, moe_hidden_states_width]. Every stream of it starts as the
    // token's embedding. `next` is the following layer's weights, to look ahead to, or NULL.
    void (*run_layer)(moe_step *step, const void *weights, const void *next,
                      moe_view hidden_states);

    // Optional: sets one row's carried numbers, on the host; otherwise they start as zeros.
    void (*start_carried)(const moe_architecture *model, float *carried);
    // Optional, in place of the final norm: the tensors after the last layer, and how they turn
    // step->rows rows of the flow, from anywhere in a step, into the head's input.
    void *(*bind_end)(moe_binder *binder);
    void (*run_end)(moe_step *step, const void *weights, moe_view hidden, moe_view hidden_states);

    const struct moe_draft_head_kind *draft_head; // optional
} moe_family;

#define MOE_DECODER_FAMILY(type, omitted, reader) MOE_DRAFTING_FAMILY(type, omitted, reader, NULL)
#define MOE_DRAFTING_FAMILY(type, omitted, reader, head)                          \
    {                                                                             \
        .model_type = (type), .defaults = (omitted), .read_config = (reader),     \
        .bind_layer = moe_decoder_layer_bind, .run_layer = moe_decoder_layer_run, \
        .draft_head = (head)                                                      \
    }

extern const moe_family moe_deepseek_v2, moe_deepseek_v3, moe_deepseek_v41, moe_granitemoe,
    moe_llama, moe_olmoe, moe_qwen3, moe_qwen3_moe, moe_qwen3_5, moe_qwen3_5_moe, moe_qwen4_exp;
