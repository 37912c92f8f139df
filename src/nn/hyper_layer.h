// The decoder layer of `moe_decoder_config`, with hyper-connections in place of the residual sums.
#pragma once

#include "nn/decoder_layer.h"
#include "nn/hyper_connection.h"

// NULL on failure.
const moe_layer *moe_hyper_layer_bind(moe_binder *binder, const moe_decoder_config *config,
                                      const moe_hyper_connection_config *mixing);
