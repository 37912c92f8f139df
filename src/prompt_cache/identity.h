// What cached state depends on besides the tokens.
#pragma once

#include "prompt_cache/entry.h"
#include "runtime/engine.h"

// From the weights' files, the config, the precision, which layers run where, and the numerics.
bool moe_cache_identity(const moe_engine *engine, moe_cache_key *key, moe_fault *fault);
