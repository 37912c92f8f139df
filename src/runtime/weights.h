// The weights that stay in memory: how much room they take, and reading them into it.
#pragma once

#include "base/progress.h"
#include "io/reader.h"
#include "runtime/pass.h"

// The final norm and the head go with the last layer.
size_t moe_weights_bytes(const moe_bound_model *model, moe_layer_range range, bool device);

// Fills `memory`, which is the back end's, and points the model's fields into it. The rotary
// frequencies come first.
bool moe_weights_load(const moe_bound_model *model, moe_layer_range range, moe_backend *backend,
                      char *memory, moe_reader *reader, const moe_progress *progress,
                      moe_fault *fault);

// The most host memory that loading holds besides.
enum { MOE_LOADING_BYTES = 12 << 20 };
