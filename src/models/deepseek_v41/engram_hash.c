#include "models/deepseek_v41/engram_hash.h"

#include "base/primes.h"

enum { SEED_PER_LAYER = 10007, POOL_WORDS = 4 };

__extension__ typedef unsigned __int128 uint128;

typedef struct {
    uint128 state, increment;
} pcg64;

static uint32_t fold(uint32_t value) {
    return value ^ value >> 16;
}

static uint32_t scramble(uint32_t value, uint32_t *key, uint32_t key_factor) {
    value ^= *key;
    *key *= key_factor;
    return fold(value * *key);
}

// NumPy's SeedSequence, for a seed of one word.
static void spread_seed(uint32_t seed, uint64_t words[POOL_WORDS]) {
    const uint32_t pooling = 0x931E8875, drawing = 0x58F38DED;
    uint32_t pool[POOL_WORDS] = {seed}, key = 0x43B0D7E5;
    for (size_t i = 0; i < POOL_WORDS; i++)
        pool[i] = scramble(pool[i], &key, pooling);
    for (size_t from = 0; from < POOL_WORDS; from++)
        for (size_t to = 0; to < POOL_WORDS; to++)
            if (to != from)
                pool[to] =
                    fold(0xCA01F9DD * pool[to] - 0x4973F715 * scramble(pool[from], &key, pooling));
    key = 0x8B51F9DD;
    for (size_t i = 0; i < POOL_WORDS; i++) {
        words[i] = scramble(pool[2 * i % POOL_WORDS], &key, drawing);
        words[i] |= (uint64_t)scramble(pool[(2 * i + 1) % POOL_WORDS], &key, drawing) << 32;
    }
}

static uint64_t draw(pcg64 *random) {
    random->state = random->state * ((uint128)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645) +
                    random->increment;
    uint64_t word = (uint64_t)(random->state >> 64) ^ (uint64_t)random->state;
    unsigned turn = (unsigned)(random->state >> 122);
    return word >> turn | word << (-turn & 63);
}

static pcg64 seeded(uint32_t seed) {
    uint64_t words[POOL_WORDS];
    spread_seed(seed, words);
    uint128 increment = ((uint128)words[2] << 64 | words[3]) << 1 | 1;
    pcg64 random = {increment + ((uint128)words[0] << 64 | words[1]), increment};
    draw(&random);
    return random;
}

// Lemire's method. NumPy draws half words for a bound within 32 bits, which this one never is.
static uint64_t draw_below(pcg64 *random, uint64_t bound) {
    uint128 product;
    do
        product = (uint128)draw(random) * bound;
    while ((uint64_t)product < -bound % bound);
    return (uint64_t)(product >> 64);
}

void moe_engram_hash_init(moe_engram_hash *hash, const moe_engram_config *config, size_t table) {
    *hash = (moe_engram_hash){.longest = config->longest, .heads = config->heads};
    pcg64 random = seeded((uint32_t)(SEED_PER_LAYER * config->layers[table]));
    for (size_t i = 0; i < config->longest; i++)
        hash->multipliers[i] = 2 * draw_below(&random, INT64_MAX / config->classes / 2) + 1;

    // The tables take consecutive primes in turn.
    size_t each = (config->longest - 1) * config->heads, first = table * each;
    uint64_t prime = moe_prime_from(config->least_rows);
    for (size_t i = 0; i < first; i++)
        prime = moe_prime_from(prime + 1);
    for (size_t i = 0; i < each; i++, prime = moe_prime_from(prime + 1))
        hash->rows += hash->primes[i] = prime;
}

void moe_engram_rows(const moe_engram_hash *hash, const uint32_t *classes, uint64_t *rows) {
    uint64_t mixed = classes[0] * hash->multipliers[0], first_row = 0;
    for (size_t back = 1, column = 0; back < hash->longest; back++) {
        mixed ^= classes[back] * hash->multipliers[back];
        for (size_t head = 0; head < hash->heads; head++, first_row += hash->primes[column++])
            rows[column] = first_row + mixed % hash->primes[column];
    }
}
