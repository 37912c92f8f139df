// The ways in which checkpoints lay out a layer's routed experts.
#pragma once

#include "nn/binder.h"

// Fills the binder's shelf.
void moe_bind_experts(moe_binder *binder);
