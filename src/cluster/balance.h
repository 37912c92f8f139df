// Deals a model's layers out to ranks of different memory and speed.
#pragma once

#include "models/model.h"

typedef struct {
    moe_layer_range fixed;   // the layers that it must take; empty if it is free
    double ram, vram;        // bytes for weights
    double speed, disk_rate; // bytes of weights a second: computed with on the CPU, and read
} moe_capacity;

// Bytes of weights, once packed to `bits` if that is not 0.
double moe_weight_bytes(const moe_bound_model *model, size_t bits);

// Fills in a range for each rank. The fixed ranges must leave a layer for every free rank, and no
// layer without a rank. Layers that are not bound are taken to be like those that are.
bool moe_balance(const moe_bound_model *model, size_t bits, const moe_capacity *capacities,
                 size_t ranks, moe_layer_range *ranges, moe_error *error);
