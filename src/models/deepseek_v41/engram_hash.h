// Which rows of an Engram table a token reads. No checkpoint stores these numbers: they follow from
// the config, by way of NumPy's default generator.
#pragma once

#include "nn/architecture.h"

typedef struct {
    size_t longest, heads;
    uint64_t multipliers[MOE_MAX_ENGRAM_ORDER];
    // Each head of each n-gram size has a prime number of rows.
    uint64_t primes[(MOE_MAX_ENGRAM_ORDER - 1) * MOE_MAX_ENGRAM_HEADS];
    uint64_t rows; // their sum
} moe_engram_hash;

// `table` counts in the config's order.
void moe_engram_hash_init(moe_engram_hash *hash, const moe_engram_config *config, size_t table);

// Writes (longest - 1) * heads rows. `classes` are those of a token and of the ones before it,
// the latest first.
void moe_engram_rows(const moe_engram_hash *hash, const uint32_t *classes, uint64_t *rows);
