// An A/B test of the CPU offload. The policy's model misses some costs, such as threads that slow
// the one that feeds the GPU. So now and then steps run with and without it by turns, and the
// faster way is kept.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool off; // in this step

    double start; // of this step's first layer, or 0
    size_t work;  // its layers and their misses

    size_t steps_left;   // until the next test; 0 during one
    double with_offload; // seconds for each unit of work, in the first step of this pair
    size_t pairs;
    double sum, squares; // of the logarithms of the pairs' ratios
} moe_offload_check;

// For each layer that could be offloaded, whether or not it is.
void moe_offload_check_layer(moe_offload_check *check, double now, size_t misses);
void moe_offload_check_end_step(moe_offload_check *check, double now);
