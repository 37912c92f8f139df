// The draft head's pass, in the part that a real run and a dry run share.
#pragma once

#include "models/draft_head.h"
#include "runtime/step/pass.h"

// Moves the step, which stands at its stage's first layer, on to the head's, and lays out the
// activations. Only a pass that is `drafting` has logits and a link.
moe_draft_head_run moe_draft_head_pass_begin(moe_step *step, const moe_bound_model *model,
                                             const float *frequencies, bool drafting);

// The scratch memory for drafts, and for observing so many rows.
size_t moe_draft_head_scratch_bytes(const moe_bound_model *model, size_t rows);

// False, with the reason, if the head needs an op that the device declines.
bool moe_draft_head_runs_on(const moe_bound_model *model, moe_backend *device, moe_error *why);
