// A random Qwen3 MoE whose experts are large enough to show in the process's memory.
#pragma once

#include <stddef.h>

enum {
    WIDE_LAYERS = 6,
    WIDE_EXPERTS = 16,
    WIDE_EXPERT_BYTES = 768 << 10,
    WIDE_BYTES = WIDE_LAYERS * WIDE_EXPERTS * WIDE_EXPERT_BYTES, // of all experts
    WIDE_VOCABULARY = 256,
};

// Its folder, written at the first call.
const char *wide_model(void);
