#include "models/qwen_hybrid/qwen_mtp.h"

#include "models/qwen_hybrid/norm_shift.h"

// A file that holds nothing but the head may leave the prefix out.
static const char *const SCOPES[] = {"mtp.",
                                     "model.mtp.",
                                     "language_model.mtp.",
                                     "model.language_model.mtp.",
                                     "language_model.model.mtp.",
                                     ""};

bool moe_qwen_mtp_find(const moe_bound_model *model, moe_binder *binder, const moe_config *config,
                       moe_qwen_mtp_layout *layout) {
    *layout = (moe_qwen_mtp_layout){MOE_AS_STORED, ""};
    if (model->checkpoint->gguf_tensors)
        return moe_mtp_follows_trunk(model, binder);
    for (size_t i = 0; i < MOE_COUNT(SCOPES); i++) {
        moe_binder_enter(binder, "%s", SCOPES[i]);
        if (moe_mtp_in_scope(binder)) {
            *layout = (moe_qwen_mtp_layout){moe_judge_head_norms(config, binder), "layers.0."};
            return true;
        }
    }
    return false;
}

static const void *bind(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    moe_qwen_mtp_layout layout;
    return moe_qwen_mtp_find(model, binder, config, &layout)
               ? moe_mtp_bind(model, binder, config, layout.input_norms, layout.layer_scope)
               : NULL;
}

const moe_draft_head_kind moe_qwen_mtp = {bind, moe_mtp_observe, moe_mtp_draft,
                                          .drafts_ahead = false};
