// Multi-token prediction (MTP), as in the DeepSeek-V3 report: one more layer joins a position's
// final state with the embedding of the token after it, and predicts the token after that.
#pragma once

#include "models/draft_head.h"

// The head that is stored as one more layer after the trunk's, which llama.cpp calls NextN.
extern const moe_draft_head_kind moe_nextn;

const void *moe_nextn_bind(moe_bound_model *model, moe_binder *binder, const moe_config *config);

// The rest is for heads that are stored in other ways.

// The norms of a head's two inputs.
typedef struct {
    const float *embedding, *state;
    bool by_stream; // each residual stream has weights of its own
} moe_mtp_norms;

// Enters the scope of the layer after the trunk's, and tells whether it holds a head.
bool moe_mtp_follows_trunk(const moe_bound_model *model, moe_binder *binder);
bool moe_mtp_in_scope(const moe_binder *binder);

// Binds the norms as `by_stream` says, and then the layer, whose tensors lie in `layer_scope`
// within the binder's.
void moe_mtp_bind_layer(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                        moe_mtp_norms *norms, moe_transform transform, const char *layer_scope);

// The same within a whole head, for the two functions after it.
const void *moe_mtp_bind(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                         moe_transform transform, const char *layer_scope);
void moe_mtp_observe(moe_step *step, const moe_draft_head_run *run);
moe_view moe_mtp_draft(moe_step *step, const moe_draft_head_run *run, size_t number);
