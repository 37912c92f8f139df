// The draft heads that llama.cpp's converter writes as GGUF files of their own: an MTP layer, which
// follows the model's last, and DSpark, whose layers count from 0.
#pragma once

#include "format/checkpoint.h"

// Goes before the names of a DSpark file's tensors.
#define MOE_GGUF_DSPARK_SCOPE "dspark."

// Unless the model in the file `name` has a draft head: adds the one that is named after it, or
// else of those beside it that fit, the nearest in bits.
bool moe_gguf_add_head(moe_checkpoint *checkpoint, const char *name, moe_error *error);

// Adds the settings of the checkpoint's DSpark to `config`, under config.json's keys.
bool moe_gguf_read_dspark_settings(const moe_checkpoint *checkpoint, json_object *config,
                                   moe_error *error);
