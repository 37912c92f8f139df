// Interning (hash consing): one record for each distinct key, so that equal keys have one address
// and can carry what has been worked out for them.
#pragma once

#include <stdalign.h>

#include "base/arena.h"
#include "grammar/nodes.h"

enum { MOE_MAX_RECORD_BYTES = 128 };

typedef struct {
    size_t key_bytes, record_bytes;
    void **slots;
    size_t count, slot_count;
    moe_arena records;
    alignas(16) char spare[MOE_MAX_RECORD_BYTES];
} moe_interner;

// For records whose key is the members before `first_other`, with no padding among them.
#define MOE_INTERNER(type, first_other) \
    ((moe_interner){.key_bytes = offsetof(type, first_other), .record_bytes = sizeof(type)})

// The record with the key of `wanted`. If there was none it is a copy of `wanted`, and `*added` is
// true. When that fails the grammar, the result is a zeroed record, so callers need no checks.
void *moe_intern(moe_grammar *grammar, moe_interner *interner, const void *wanted, bool *added);

void moe_interner_free(moe_grammar *grammar, moe_interner *interner);
