// Pooling: how an embedding model makes one vector of its tokens' final hidden states. It is named
// by sentence-transformers' files, or by a GGUF file's pooling_type.
#pragma once

#include "format/checkpoint.h"

typedef enum {
    MOE_POOL_MEAN,
    MOE_POOL_FIRST,
    MOE_POOL_LAST,
    MOE_POOL_WEIGHTED_MEAN
} moe_pooling_mode;

typedef struct {
    moe_pooling_mode mode;
    bool normalize; // to length 1
} moe_embedding_pooling;

// Whether its files present it as an embedding model, of whatever kind.
bool moe_names_pooling(const moe_checkpoint *checkpoint);

// Fails for any other model, and for a pooling or a further module that moestream does not run.
bool moe_pooling_read(const moe_checkpoint *checkpoint, moe_embedding_pooling *pooling,
                      moe_error *error);
