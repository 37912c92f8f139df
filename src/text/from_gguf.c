#include "text/from_gguf.h"

#include <string.h>

#include "text/presets.h"

static bool is_ascii(moe_gguf_string token) {
    for (size_t i = 0; i < token.length; i++)
        if (token.text[i] & 0x80)
            return false;
    return true;
}

static bool add_token(moe_tokenizer *tokenizer, int32_t id, moe_gguf_string token, int32_t type,
                      moe_error *error) {
    if (type == MOE_GGUF_TOKEN_UNUSED)
        return true;
    bool special = type == MOE_GGUF_TOKEN_CONTROL || type == MOE_GGUF_TOKEN_UNKNOWN;
    bool added = special || type == MOE_GGUF_TOKEN_USER_DEFINED;
    bool characters = tokenizer->vocabulary.spelling == MOE_CHARACTERS;
    if (type == MOE_GGUF_TOKEN_UNKNOWN && characters)
        tokenizer->bpe.unknown = id;
    // GGUF does not say whether merges may also reach an added token. ASCII reads alike either way.
    if (!moe_vocabulary_add(&tokenizer->vocabulary, id, token.text, token.length,
                            (characters ? special : added) && !is_ascii(token), error))
        return false;
    moe_added_token entry = {token.text, token.length, id, .special = special};
    return !added || moe_tokenizer_add_token(tokenizer, entry, error);
}

static bool read_merges(moe_tokenizer *tokenizer, const moe_gguf_vocabulary *gguf,
                        moe_error *error) {
    moe_buffer joined = {0};
    bool ok = true;
    for (size_t rank = 0; ok && rank < gguf->merge_count; rank++)
        ok = moe_bpe_add_line(&tokenizer->bpe, &tokenizer->vocabulary, gguf->merges[rank].text,
                              gguf->merges[rank].length, &joined, error);
    moe_buffer_free(&joined);
    return ok;
}

// A converter that had no scores to copy gives every token the same one.
static bool has_scores(const moe_gguf_vocabulary *gguf) {
    const float *first = NULL;
    for (size_t id = 0; gguf->scores && id < gguf->token_count; id++) {
        if (gguf->token_types[id] != MOE_GGUF_TOKEN_NORMAL)
            continue;
        first = first ? first : &gguf->scores[id];
        if (gguf->scores[id] != *first)
            return true;
    }
    return false;
}

static bool read_tables(moe_tokenizer *tokenizer, const moe_gguf_vocabulary *gguf,
                        const moe_preset *preset, moe_error *error) {
    bool scored =
        preset->sentencepiece && (preset->scored || !gguf->merge_count) && has_scores(gguf);
    for (size_t id = 0; id < gguf->token_count; id++)
        if (!add_token(tokenizer, (int32_t)id, gguf->tokens[id], gguf->token_types[id], error) ||
            (scored && !moe_bpe_set_score(&tokenizer->bpe, id, gguf->scores[id], error)))
            return false;
    tokenizer->bpe.implicit_merges = scored || !gguf->merge_count;
    return moe_vocabulary_index(&tokenizer->vocabulary, error) &&
           (tokenizer->bpe.implicit_merges || read_merges(tokenizer, gguf, error));
}

static bool load(moe_tokenizer *tokenizer, const moe_gguf_vocabulary *gguf, moe_error *error) {
    const moe_preset *named = moe_preset_of_gguf(gguf, error);
    if (!named)
        return false;
    moe_preset amended = *named;
    amended.nfc |= gguf->nfc;
    const moe_preset *preset = &amended;
    tokenizer->bos = gguf->bos;
    tokenizer->eos = gguf->eos;
    bool prepend = gguf->add_space_prefix_stated ? gguf->add_space_prefix : preset->prepend_space;
    return (preset->sentencepiece
                ? moe_tokenizer_use_sentencepiece(
                      tokenizer, prepend ? MOE_PREPEND_ALWAYS : MOE_PREPEND_NEVER, error)
                : moe_tokenizer_use_preset(tokenizer, preset, error)) &&
           read_tables(tokenizer, gguf, preset, error) &&
           moe_tokenizer_frame(tokenizer, gguf->add_bos_stated ? gguf->add_bos : preset->add_bos,
                               gguf->add_eos, error);
}

moe_tokenizer *moe_tokenizer_from_gguf(const moe_gguf_vocabulary *gguf, const char *name,
                                       moe_error *error) {
    moe_tokenizer *tokenizer = moe_tokenizer_create(error);
    bool ok = tokenizer && load(tokenizer, gguf, error);
    if (!ok)
        moe_error_prefix(error, "%s", name);
    return moe_tokenizer_finish(tokenizer, ok, error);
}
