// The cache key of a model: all that its state depends on besides the tokens.
#pragma once

#include "prompt_cache/entry.h"
#include "runtime/engine.h"

// From the weights' files, the config, the precision, which layers run where, and the numerics.
// A key that is `lasting` beyond this process takes in a sample of the weights too.
bool moe_cache_identity(const moe_engine *engine, bool lasting, moe_cache_key *key,
                        moe_error *error);
