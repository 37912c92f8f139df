#include "text/vocabulary.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "text/spelling.h"

static bool make_room(moe_vocabulary *v, size_t id) {
    if (id < v->count)
        return true;
    if (!moe_reserve(&v->tokens, &v->capacity, id + 1, sizeof *v->tokens))
        return false;
    memset(v->tokens + v->count, 0, (id + 1 - v->count) * sizeof *v->tokens);
    v->count = id + 1;
    return true;
}

bool moe_vocabulary_add(moe_vocabulary *v, int64_t id, const char *text, size_t length,
                        bool literal, moe_fault *fault) {
    if (id < 0 || id >= MOE_MAX_TOKENS)
        return moe_fail(fault, MOE_FAULT_INPUT, "token id %" PRId64 " is not from 0 to %d", id,
                        MOE_MAX_TOKENS - 1);
    if (length > MOE_MAX_TOKEN_BYTES || v->bytes.length + length > UINT32_MAX)
        return moe_fail(fault, MOE_FAULT_INPUT, "token %" PRId64 " is over the limit of %d bytes",
                        id, MOE_MAX_TOKEN_BYTES);
    if (!make_room(v, (size_t)id))
        return moe_fail_memory(fault);
    if (v->tokens[id].present)
        return moe_fail(fault, MOE_FAULT_INPUT, "two tokens have the id %" PRId64, id);
    literal = literal || !moe_unspell(text, length, &v->scratch);
    if (!literal) {
        text = v->scratch.data;
        length = v->scratch.length;
    }
    v->tokens[id] = (moe_token){(uint32_t)v->bytes.length, (uint16_t)length, true, literal, false};
    v->present++;
    moe_buffer_append(&v->bytes, text, length);
    return !(v->bytes.failed || v->scratch.failed) || moe_fail_memory(fault);
}

static uint32_t *slot_of(const moe_vocabulary *v, const char *bytes, size_t length, bool literal) {
    for (size_t at = XXH3_64bits(bytes, length);; at++) {
        uint32_t *slot = &v->index.slots[at & v->index.mask];
        if (!*slot)
            return slot;
        const moe_token *token = &v->tokens[*slot - 1];
        if (token->length == length && token->literal == literal &&
            memcmp(v->bytes.data + token->offset, bytes, length) == 0)
            return slot;
    }
}

bool moe_vocabulary_index(moe_vocabulary *v, moe_fault *fault) {
    free(v->index.slots);
    if (!moe_hash_slots_create(&v->index, v->present))
        return moe_fail_memory(fault);
    for (size_t id = 0; id < v->count; id++) {
        const moe_token *token = &v->tokens[id];
        if (token->present)
            *slot_of(v, v->bytes.data + token->offset, token->length, token->literal) =
                (uint32_t)id + 1;
    }
    return true;
}

int32_t moe_vocabulary_find(const moe_vocabulary *v, const char *bytes, size_t length,
                            bool literal) {
    return (int32_t)*slot_of(v, bytes, length, literal) - 1;
}

int32_t moe_vocabulary_find_spelled(moe_vocabulary *v, const char *text, size_t length) {
    return moe_unspell(text, length, &v->scratch)
               ? moe_vocabulary_find(v, v->scratch.data, v->scratch.length, false)
               : moe_vocabulary_find(v, text, length, true);
}

void moe_vocabulary_free(moe_vocabulary *v) {
    moe_buffer_free(&v->bytes);
    moe_buffer_free(&v->scratch);
    free(v->tokens);
    free(v->index.slots);
}
