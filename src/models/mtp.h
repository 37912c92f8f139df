// Multi-token prediction: one more layer, which joins a position's final state with the embedding
// of the token after it, and predicts the token after that.
#pragma once

#include "models/draft_head.h"

// For Qwen3.5 and for DeepSeek V3, whose layers are decoder layers.
extern const moe_draft_head_kind moe_qwen_mtp, moe_deepseek_mtp;

// The `find` of every Qwen head.
bool moe_find_qwen_mtp(const moe_bound_model *model, moe_binder *binder, const moe_config *config,
                       moe_architecture *shape);

typedef struct {
    const float *embedding, *state;
} moe_mtp_norms;

// Binds the norms of the two inputs, and then the layer, which leaves the binder in its scope.
void moe_bind_mtp(moe_bound_model *model, moe_binder *binder, moe_mtp_norms *norms);
