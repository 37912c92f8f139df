// The pre-norm layer that most families share: a token mixer, then a feed-forward network, each
// added to the residual stream.
#pragma once

#include "nn/binder.h"
#include "nn/step.h"

// The layer's weights, in the binder's arena; NULL on failure.
void *moe_decoder_layer_bind(moe_binder *binder);

void moe_decoder_layer_run(moe_step *step, const void *weights, const void *next,
                           moe_view residual);

// Only stores what later positions attend to. The layer's mixer must be a kind of attention.
void moe_decoder_layer_store(moe_step *step, const void *weights, moe_view residual);
