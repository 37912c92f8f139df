#include "grammar/intern.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MAX_BYTES = 5 << 20 }; // of all a grammar's interners together

// With its share of the slots, of which a quarter or more are in use.
static size_t bytes_per_record(const moe_interner *interner) {
    return moe_round_up(interner->record_bytes, 16) + 4 * sizeof *interner->slots;
}

static void **slot_of(const moe_interner *interner, const void *key) {
    for (size_t at = XXH3_64bits(key, interner->key_bytes);; at++) {
        void **slot = &interner->slots[at & (interner->slot_count - 1)];
        if (!*slot || memcmp(*slot, key, interner->key_bytes) == 0)
            return slot;
    }
}

static bool grow(moe_interner *interner) {
    void **old = interner->slots;
    size_t old_count = interner->slot_count, count = moe_max(2 * old_count, 64);
    void **slots = (void **)calloc(count, sizeof *slots);
    if (!slots)
        return false;
    interner->slots = slots;
    interner->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i])
            *slot_of(interner, old[i]) = old[i];
    free((void *)old);
    return true;
}

void *moe_intern(moe_grammar *g, moe_interner *interner, const void *wanted, bool *added) {
    *added = false;
    void **slot = 2 * interner->count < interner->slot_count || grow(interner)
                      ? slot_of(interner, wanted)
                      : NULL;
    if (slot && *slot)
        return *slot;
    if (g->interned_bytes > MAX_BYTES) {
        moe_grammar_refuse_work(g);
    } else if (slot && (*slot = moe_arena_alloc(&interner->records, 1, interner->record_bytes))) {
        interner->count++;
        g->interned_bytes += bytes_per_record(interner);
        *added = true;
        return memcpy(*slot, wanted, interner->record_bytes);
    }
    moe_fail_memory(g->error);
    return memset(interner->spare, 0, sizeof interner->spare);
}

void moe_interner_free(moe_grammar *g, moe_interner *interner) {
    g->interned_bytes -= interner->count * bytes_per_record(interner);
    free((void *)interner->slots);
    moe_arena_free(&interner->records);
}
