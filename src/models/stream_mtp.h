// Multi-token prediction (MTP) for a model with several residual streams. The head takes the
// streams before their last mix, adds the next token to each, and hands its own to the next draft.
#pragma once

#include "models/mtp.h"

typedef struct {
    moe_mtp_norms norms;
    moe_matrix from_embedding, from_stream;
    bool joined;     // as in GGUF: the columns of both lie side by side in the second
    const void *end; // from the family's `bind_end`
} moe_stream_mtp;

// Binds all but the norms and the layer, from the binder's scope. NULL on failure.
moe_stream_mtp *moe_stream_mtp_bind(const moe_bound_model *model, moe_binder *binder,
                                    const moe_config *config);
void moe_stream_mtp_observe(moe_step *step, const moe_draft_head_run *run);
moe_view moe_stream_mtp_draft(moe_step *step, const moe_draft_head_run *run, size_t number);
