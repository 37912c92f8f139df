// The advice of `doctor`: what would make this machine faster, from what was measured on it.
#pragma once

#include "moestream.h"

enum { MOE_MOST_ADVICE = 12 };

typedef struct {
    size_t count;
    char text[MOE_MOST_ADVICE][512];
} moe_advice;

// What would make such a machine faster, the greatest gain first.
void moe_advise(const moe_checkup *found, moe_advice *advice);
