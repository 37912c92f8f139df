// Which rank takes which layers.
#pragma once

#include "models/model.h"

// The ranges of a --split, on the heap: one for each rank, and every layer in one of them.
moe_layer_range *moe_split_parse(const char *text, size_t layers, size_t *ranks, moe_error *error);

// Checks that the ranges are in order and can be completed. A rank with an empty one is free.
bool moe_split_check(const moe_layer_range *ranges, size_t ranks, size_t layers, moe_error *error);

// A split that was measured is kept in the user's cache. Failing to find or keep one is no fault.
bool moe_split_remembered(uint64_t key, size_t layers, size_t ranks, moe_layer_range *ranges);
void moe_split_remember(uint64_t key, const moe_layer_range *ranges, size_t ranks);
