#include "models/qwen4/ngram_hash.h"

#include "base/primes.h"
#include "nn/image_tokens.h"

#define MODULE "ple.ple_embedding."

// An n-gram reaches back neither before the start nor past the end of an earlier text.
void moe_ngram_rows(const void *hash, const int32_t *tokens, size_t position, uint64_t *rows) {
    const moe_ngram_hash *self = hash;
    const moe_ngram_config *config = &self->config;
    uint64_t mixed =
        (uint64_t)moe_vocabulary_id(self->shape, tokens[position]) * (uint64_t)self->multipliers[0];
    bool ended = false;
    for (size_t back = 1, head = 0; back < config->longest; back++) {
        ended = ended || back > position || (size_t)tokens[position - back] == config->end_of_text;
        uint64_t token = ended ? config->end_of_text
                               : (uint64_t)moe_vocabulary_id(self->shape, tokens[position - back]);
        mixed ^= token * (uint64_t)self->multipliers[back];
        for (size_t i = 0; i < config->heads_each; i++, head++) {
            int64_t rest = (int64_t)mixed % self->sizes[head];
            rows[head] =
                (uint64_t)(self->offsets[head] + (rest < 0 ? rest + self->sizes[head] : rest));
        }
    }
}

static uint64_t splitmix64(uint64_t *state) {
    uint64_t value = *state += 0x9E3779B97F4A7C15;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

// The tables take consecutive primes in turn, and each seeds its multipliers by its number.
static void derive(moe_ngram_hash *self, const moe_binder *binder, const moe_config *config) {
    enum { SEED_PER_TABLE = 10007, LARGEST_BASE = 1 << 30, MOST_HEADS = 4096 };
    size_t table = 0;
    for (size_t id = 1; id <= binder->layer; id++)
        table += moe_config_lists(config, "ple_layer_ids", id);
    uint64_t state = moe_config_count(config, "seed", 1234) + SEED_PER_TABLE * table;
    uint64_t bound = INT64_MAX / binder->architecture->vocabulary / 2;
    splitmix64(&state); // the first draw is not used
    for (size_t i = 0; i < self->config.longest; i++)
        self->multipliers[i] = (int64_t)(2 * (splitmix64(&state) % bound) + 1);

    double base = moe_config_number(config, "ngram_vocab_size_base", 20000000);
    if (base > LARGEST_BASE || (table + 1) * self->heads > MOST_HEADS) {
        moe_config_refuse(config, base > LARGEST_BASE ? "ngram_vocab_size_base" : "ple_layer_ids");
        return;
    }
    uint64_t prime = moe_prime_from((uint64_t)base);
    for (size_t i = 0; i < table * self->heads; i++)
        prime = moe_prime_from(prime + 1);
    for (size_t head = 0; head < self->heads; head++, prime = moe_prime_from(prime + 1)) {
        self->sizes[head] = (int64_t)prime;
        self->offsets[head] = head ? self->offsets[head - 1] + self->sizes[head - 1] : 0;
    }
}

static void read_list(const moe_config *config, const char *key, int64_t *values, size_t count) {
    const json_object *list = moe_json_get(config->values, key);
    bool sound = moe_json_length(list) == count;
    for (size_t i = 0; sound && i < count; i++)
        sound = moe_json_integer(json_object_array_get_idx(list, i), &values[i]);
    moe_config_require(config, sound, "the n-gram hash's constants must fit its heads");
}

moe_ngram_hash *moe_ngram_hash_bind(moe_binder *binder, const moe_config *config,
                                    const moe_ngram_config *ngrams) {
    size_t longest = ngrams->longest, heads = (longest - 1) * ngrams->heads_each;
    moe_ngram_hash *self = moe_binder_alloc(binder, 1, sizeof *self);
    int64_t *numbers = moe_binder_alloc(binder, longest + 2 * heads, sizeof *numbers);
    if (!self || !numbers)
        return NULL;
    *self = (moe_ngram_hash){*ngrams, heads,           numbers + 2 * heads,
                             numbers, numbers + heads, binder->architecture};
    moe_names multipliers = {MODULE "layer_multipliers", ""},
              sizes = {MODULE "ngram_heads_vocab_sizes", ""},
              offsets = {MODULE "ngram_heads_offsets", ""};
    if (binder->checkpoint->gguf_tensors) {
        read_list(config, "ple_layer_multipliers", self->multipliers, longest);
        read_list(config, "ple_head_vocab_sizes", self->sizes, heads);
        read_list(config, "ple_head_offsets", self->offsets, heads);
    } else if (moe_binder_has(binder, multipliers) || moe_binder_has(binder, sizes) ||
               moe_binder_has(binder, offsets)) {
        moe_bind_integers(binder, self->multipliers, multipliers, longest);
        moe_bind_integers(binder, self->sizes, sizes, heads);
        moe_bind_integers(binder, self->offsets, offsets, heads);
    } else {
        derive(self, binder, config);
    }
    return moe_failed(binder->error) ? NULL : self;
}
