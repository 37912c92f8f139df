// Engram's n-gram hashing: which rows of a table a token reads. The published checkpoint does not
// store these numbers: they follow from the config, by way of NumPy's default generator.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MOE_MAX_ENGRAM_TABLES = 16, MOE_MAX_ENGRAM_ORDER = 8, MOE_MAX_ENGRAM_HEADS = 32 };

typedef struct {
    size_t tables, layers[MOE_MAX_ENGRAM_TABLES], rows[MOE_MAX_ENGRAM_TABLES];
    size_t longest;                  // n-grams have from 2 to this many tokens
    size_t heads, least_rows, width; // for each size of n-gram
    size_t classes, padding;         // of tokens; the token that stands before the first
} moe_engram_config;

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
