// The frequencies of rotary position embedding.
#pragma once

#include "nn/architecture.h"

// Writes rope->width / 2 of them.
void moe_rope_frequencies(const moe_rope_config *rope, float *frequencies);

// YaRN's correction for the flatter attention that a stretched context brings.
double moe_yarn_magnitude(double factor, double strength);
