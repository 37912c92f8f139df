#include "text/parts.h"

moe_tokenizer *moe_tokenizer_create(moe_error *error) {
    moe_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        moe_fail_memory(error);
        return NULL;
    }
    tokenizer->bos = tokenizer->eos = tokenizer->bpe.unknown = MOE_NO_TOKEN;
    return tokenizer;
}

bool moe_tokenizer_add_token(moe_tokenizer *tokenizer, moe_added_token token, moe_error *error) {
    if (token.length == 0)
        return true;
    if (!moe_added_check(token, error))
        return false;
    tokenizer->vocabulary.tokens[token.id].special |= token.special;
    if (!token.normalized)
        return moe_added_put(&tokenizer->added_raw, token) || moe_fail_memory(error);
    moe_buffer normal = {0};
    if (tokenizer->normalizer.prepend == MOE_PREPEND_ALWAYS) // as `tokenizers` does
        moe_buffer_text(&normal, MOE_METASPACE);
    moe_normalize(tokenizer->normalizer, token.text, token.length, &normal);
    token.text = normal.data;
    token.length = normal.length;
    bool ok = !normal.failed && moe_added_put(&tokenizer->added_normalized, token);
    moe_buffer_free(&normal);
    return ok || moe_fail_memory(error);
}

bool moe_tokenizer_find_or_add(moe_tokenizer *tokenizer, moe_added_token token, int64_t new_id,
                               moe_error *error) {
    if (token.length == 0)
        return true;
    token.id = moe_vocabulary_find_spelled(&tokenizer->vocabulary, token.text, token.length);
    if (token.id == MOE_NO_TOKEN) {
        if (!moe_vocabulary_add(&tokenizer->vocabulary, new_id, token.text, token.length, true,
                                error))
            return false;
        token.id = (int32_t)new_id;
    }
    return moe_tokenizer_add_token(tokenizer, token, error);
}

bool moe_tokenizer_finish_pipeline(moe_tokenizer *tokenizer, moe_error *error) {
    const moe_normalizer *normalizer = &tokenizer->normalizer;
    const moe_splitter *splitter = &tokenizer->splitter;
    bool escapes = normalizer->escape_spaces || splitter->metaspace;
    if (!splitter->byte_level && !escapes)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "the pre-tokenizer has no ByteLevel step, and no step turns spaces into "
                        "\"" MOE_METASPACE "\"; only those two kinds of BPE are supported");
    if (splitter->byte_level && (escapes || normalizer->prepend))
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "ByteLevel beside a step that writes \"" MOE_METASPACE
                        "\" is not supported");
    tokenizer->vocabulary.spelling = escapes ? MOE_CHARACTERS : MOE_BYTE_LEVEL;
    return moe_splitter_finish(&tokenizer->splitter, error);
}

bool moe_tokenizer_use_sentencepiece(moe_tokenizer *tokenizer, moe_prepend_scheme prepend,
                                     moe_error *error) {
    tokenizer->normalizer = (moe_normalizer){.escape_spaces = true, .prepend = prepend};
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    return moe_tokenizer_finish_pipeline(tokenizer, error);
}

static bool fill_if_empty(moe_token_list *list, int32_t id) {
    return list->count || id == MOE_NO_TOKEN || moe_token_list_add(list, id);
}

bool moe_tokenizer_frame(moe_tokenizer *tokenizer, bool add_bos, bool add_eos, moe_error *error) {
    return ((!add_bos || fill_if_empty(&tokenizer->prefix, tokenizer->bos)) &&
            (!add_eos || fill_if_empty(&tokenizer->suffix, tokenizer->eos))) ||
           moe_fail_memory(error);
}

moe_tokenizer *moe_tokenizer_finish(moe_tokenizer *tokenizer, bool ok, moe_error *error) {
    if (!ok || !moe_bpe_finish(&tokenizer->bpe, &tokenizer->vocabulary, error)) {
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

bool moe_tokenizer_prepends_space(const moe_tokenizer *tokenizer) {
    return tokenizer->normalizer.prepend || tokenizer->splitter.prepend;
}

int32_t moe_tokenizer_find(const moe_tokenizer *tokenizer, const char *bytes, size_t length) {
    int32_t id = MOE_NO_TOKEN;
    for (moe_token_kind kind = 0; id == MOE_NO_TOKEN && kind <= MOE_TOKEN_FALLBACK; kind++)
        id = moe_vocabulary_find(&tokenizer->vocabulary, bytes, length, kind);
    return id;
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
