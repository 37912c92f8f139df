#include "text/vocabulary.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

static bool make_room(moe_vocabulary *v, size_t id) {
    if (id < v->count)
        return true;
    if (!moe_reserve(&v->tokens, &v->capacity, id + 1, sizeof *v->tokens))
        return false;
    memset(v->tokens + v->count, 0, (id + 1 - v->count) * sizeof *v->tokens);
    v->count = id + 1;
    return true;
}

// Points `text` at the bytes that it spells, which last until the next call.
static moe_token_kind unspell(moe_vocabulary *v, const char **text, size_t *length) {
    int byte = v->spelling == MOE_CHARACTERS ? moe_fallback_byte(*text, *length) : -1;
    if (byte >= 0) {
        moe_buffer_truncate(&v->scratch, 0);
        moe_buffer_append(&v->scratch, &(char){(char)byte}, 1);
    } else if (v->spelling == MOE_BYTE_LEVEL
                   ? !moe_unspell_bytes(*text, *length, &v->scratch)
                   : memchr(*text, ' ', *length) ||
                         !moe_unspell_characters(*text, *length, &v->scratch)) {
        return MOE_TOKEN_LITERAL;
    }
    if (v->scratch.failed)
        return MOE_TOKEN_LITERAL;
    *text = v->scratch.data;
    *length = v->scratch.length;
    return byte >= 0 ? MOE_TOKEN_FALLBACK : MOE_TOKEN_ORDINARY;
}

static bool add(moe_vocabulary *v, int64_t id, const char *bytes, size_t length,
                moe_token_kind kind, moe_error *error) {
    if (id < 0 || id >= MOE_MAX_TOKENS)
        return moe_fail(error, MOE_ERROR_INPUT, "token id %" PRId64 " is not from 0 to %d", id,
                        MOE_MAX_TOKENS - 1);
    if (length > MOE_MAX_TOKEN_BYTES || v->bytes.length + length > UINT32_MAX)
        return moe_fail(error, MOE_ERROR_INPUT, "token %" PRId64 " is over the limit of %d bytes",
                        id, MOE_MAX_TOKEN_BYTES);
    if (!make_room(v, (size_t)id))
        return moe_fail_memory(error);
    if (v->tokens[id].present)
        return moe_fail(error, MOE_ERROR_INPUT, "two tokens have the id %" PRId64, id);
    v->tokens[id] = (moe_token){.offset = (uint32_t)v->bytes.length,
                                .length = (uint16_t)length,
                                .present = true,
                                .kind = (uint8_t)kind};
    v->present++;
    moe_buffer_append(&v->bytes, bytes, length);
    return !(v->bytes.failed || v->scratch.failed) || moe_fail_memory(error);
}

bool moe_vocabulary_add(moe_vocabulary *v, int64_t id, const char *text, size_t length,
                        bool literal, moe_error *error) {
    moe_token_kind kind = literal ? MOE_TOKEN_LITERAL : unspell(v, &text, &length);
    return add(v, id, text, length, kind, error);
}

bool moe_vocabulary_add_bytes(moe_vocabulary *v, int64_t id, const char *bytes, size_t length,
                              moe_error *error) {
    return add(v, id, bytes, length, MOE_TOKEN_ORDINARY, error);
}

static uint32_t *slot_of(const moe_vocabulary *v, const char *bytes, size_t length,
                         moe_token_kind kind) {
    for (size_t at = XXH3_64bits(bytes, length);; at++) {
        uint32_t *slot = &v->index.slots[at & v->index.mask];
        if (!*slot)
            return slot;
        const moe_token *token = &v->tokens[*slot - 1];
        if (token->length == length && token->kind == kind &&
            memcmp(v->bytes.data + token->offset, bytes, length) == 0)
            return slot;
    }
}

bool moe_vocabulary_index(moe_vocabulary *v, moe_error *error) {
    free(v->index.slots);
    if (!moe_hash_slots_create(&v->index, v->present))
        return moe_fail_memory(error);
    for (size_t id = 0; id < v->count; id++) {
        const moe_token *token = &v->tokens[id];
        if (token->present)
            *slot_of(v, v->bytes.data + token->offset, token->length, token->kind) =
                (uint32_t)id + 1;
    }
    return true;
}

int32_t moe_vocabulary_find(const moe_vocabulary *v, const char *bytes, size_t length,
                            moe_token_kind kind) {
    return (int32_t)*slot_of(v, bytes, length, kind) - 1;
}

int32_t moe_vocabulary_find_spelled(moe_vocabulary *v, const char *text, size_t length) {
    moe_token_kind kind = unspell(v, &text, &length);
    return moe_vocabulary_find(v, text, length, kind);
}

void moe_vocabulary_free(moe_vocabulary *v) {
    moe_buffer_free(&v->bytes);
    moe_buffer_free(&v->scratch);
    free(v->tokens);
    free(v->index.slots);
}
