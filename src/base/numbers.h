// Small integer helpers.
#pragma once

#include <stddef.h>

#define MOE_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MOE_KIB ((size_t)1 << 10)
#define MOE_MIB ((size_t)1 << 20)
#define MOE_GIB ((size_t)1 << 30)

static inline size_t moe_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t moe_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t moe_ceil_div(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t moe_round_up(size_t value, size_t unit) {
    return moe_ceil_div(value, unit) * unit;
}

static inline size_t moe_round_down(size_t value, size_t unit) {
    return value / unit * unit;
}
