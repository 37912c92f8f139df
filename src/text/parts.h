// What a tokenizer is made of, for the code that loads one and the code that runs it.
#pragma once

#include "text/added.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/splitter.h"

struct moe_tokenizer {
    moe_vocabulary vocabulary;
    moe_bpe bpe;
    moe_normalizer normalizer;
    moe_splitter splitter;
    moe_added_set added_raw, added_normalized;
    moe_token_list prefix, suffix; // around the text, with `add_special`
    int32_t bos, eos;
};

moe_tokenizer *moe_tokenizer_create(moe_error *error);

// After the normalizer and the pre-tokenizer are set, which decide how the vocabulary is spelled.
bool moe_tokenizer_finish_pipeline(moe_tokenizer *tokenizer, moe_error *error);

// Sets both as SentencePiece has them, and finishes them.
bool moe_tokenizer_use_sentencepiece(moe_tokenizer *tokenizer, moe_prepend_scheme prepend,
                                     moe_error *error);

// For a token that is in the vocabulary, once the normalizer is set.
bool moe_tokenizer_add_token(moe_tokenizer *tokenizer, moe_added_token token, moe_error *error);

// The same, without an id. If the vocabulary lacks it, it gets `new_id`, and needs indexing anew.
bool moe_tokenizer_find_or_add(moe_tokenizer *tokenizer, moe_added_token token, int64_t new_id,
                               moe_error *error);

// Puts BOS or EOS around raw prompts, unless something else is there already.
bool moe_tokenizer_frame(moe_tokenizer *tokenizer, bool add_bos, bool add_eos, moe_error *error);

// Readies the tokenizer if loading went `ok`. Otherwise closes it and gives NULL.
moe_tokenizer *moe_tokenizer_finish(moe_tokenizer *tokenizer, bool ok, moe_error *error);
