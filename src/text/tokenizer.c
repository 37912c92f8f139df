#include "text/parts.h"

#include "text/unicode.h"

moe_tokenizer *moe_tokenizer_create(moe_fault *fault) {
    moe_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        moe_fail_memory(fault);
        return NULL;
    }
    tokenizer->bos = tokenizer->eos = tokenizer->bpe.unknown = MOE_NO_TOKEN;
    return tokenizer;
}

bool moe_tokenizer_add_token(moe_tokenizer *tokenizer, moe_added_token token, moe_fault *fault) {
    if (token.length == 0)
        return true;
    if (token.length > MOE_MAX_ADDED_BYTES ||
        moe_utf8_valid_length(token.text, token.length) < token.length)
        return moe_fail(fault, MOE_FAULT_INPUT, "added token %d is not UTF-8 of at most %d bytes",
                        token.id, MOE_MAX_ADDED_BYTES);
    tokenizer->vocabulary.tokens[token.id].special |= token.special;
    if (!token.normalized)
        return moe_added_put(&tokenizer->added_raw, token) || moe_fail_memory(fault);
    moe_buffer normal = {0};
    moe_normalize(tokenizer->normalizer, token.text, token.length, &normal);
    token.text = normal.data;
    token.length = normal.length;
    bool ok = !normal.failed && moe_added_put(&tokenizer->added_normalized, token);
    moe_buffer_free(&normal);
    return ok || moe_fail_memory(fault);
}

static bool fill_if_empty(moe_token_list *list, int32_t id) {
    return list->count || id == MOE_NO_TOKEN || moe_token_list_add(list, id);
}

bool moe_tokenizer_frame(moe_tokenizer *tokenizer, bool add_bos, bool add_eos, moe_fault *fault) {
    return ((!add_bos || fill_if_empty(&tokenizer->prefix, tokenizer->bos)) &&
            (!add_eos || fill_if_empty(&tokenizer->suffix, tokenizer->eos))) ||
           moe_fail_memory(fault);
}

moe_tokenizer *moe_tokenizer_finish(moe_tokenizer *tokenizer, bool ok, moe_fault *fault) {
    if (!ok || !moe_bpe_finish(&tokenizer->bpe, &tokenizer->vocabulary, fault)) {
        moe_tokenizer_close(tokenizer);
        return NULL;
    }
    moe_added_finish(&tokenizer->added_raw);
    moe_added_finish(&tokenizer->added_normalized);
    return tokenizer;
}

void moe_tokenizer_close(moe_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    moe_vocabulary_free(&tokenizer->vocabulary);
    moe_bpe_free(&tokenizer->bpe);
    moe_splitter_free(&tokenizer->splitter);
    moe_added_free(&tokenizer->added_raw);
    moe_added_free(&tokenizer->added_normalized);
    free(tokenizer->prefix.ids);
    free(tokenizer->suffix.ids);
    free(tokenizer);
}

static moe_token token_of(const moe_tokenizer *tokenizer, int32_t id) {
    const moe_vocabulary *vocabulary = &tokenizer->vocabulary;
    return id >= 0 && (size_t)id < vocabulary->count ? vocabulary->tokens[id] : (moe_token){0};
}

const char *moe_tokenizer_bytes(const moe_tokenizer *tokenizer, int32_t id, size_t *length) {
    moe_token token = token_of(tokenizer, id);
    *length = token.length;
    return token.length ? tokenizer->vocabulary.bytes.data + token.offset : "";
}

int32_t moe_tokenizer_find(const moe_tokenizer *tokenizer, const char *bytes, size_t length) {
    int32_t id = moe_vocabulary_find(&tokenizer->vocabulary, bytes, length, true);
    return id >= 0 ? id : moe_vocabulary_find(&tokenizer->vocabulary, bytes, length, false);
}

bool moe_tokenizer_is_special(const moe_tokenizer *tokenizer, int32_t id) {
    return token_of(tokenizer, id).special;
}

bool moe_tokenizer_begins_control(const moe_tokenizer *tokenizer, const char *text, size_t length) {
    return moe_added_begins_control(&tokenizer->added_raw, text, length) ||
           moe_added_begins_control(&tokenizer->added_normalized, text, length);
}

size_t moe_tokenizer_count(const moe_tokenizer *tokenizer) {
    return tokenizer->vocabulary.count;
}

int32_t moe_tokenizer_eos(const moe_tokenizer *tokenizer) {
    return tokenizer->eos;
}
