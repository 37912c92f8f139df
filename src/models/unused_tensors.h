// A checkpoint with learned weights that its config does not call for is another model than the
// one that would run, so it is refused.
#pragma once

#include "models/model.h"

// Looks in the bound layers, in the layer after the last, and beside the final norm and LM head.
void moe_refuse_unused_tensors(const moe_bound_model *model, moe_binder *binder);
