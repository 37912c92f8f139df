// A dense layer of Inkling's draft head. Its `store` takes a context for each position, from which
// it makes keys and values. Its `run` takes a block of rows, each of which sees those and the whole
// block.
#pragma once

#include "models/config.h"
#include "nn/layer.h"

// `config` is the head's own. NULL on failure.
const moe_layer *moe_dspark_layer_bind(moe_binder *binder, const moe_config *config);

// Of the head's norms, which need not be the trunk's.
float moe_dspark_layer_epsilon(const moe_layer *layer);
