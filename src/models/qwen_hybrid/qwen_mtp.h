// The MTP head as Qwen publishes it, under mtp.*, and as converters move it.
#pragma once

#include "models/mtp.h"

extern const moe_draft_head_kind moe_qwen_mtp;

typedef struct {
    moe_transform input_norms;
    const char *layer_scope;
} moe_qwen_mtp_layout;

// False if the head is absent. Otherwise leaves the binder in its scope, and set for its norms.
bool moe_qwen_mtp_find(const moe_bound_model *model, moe_binder *binder, const moe_config *config,
                       moe_qwen_mtp_layout *layout);
