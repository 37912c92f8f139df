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
                      moe_fault *fault) {
    if (type == MOE_GGUF_TOKEN_UNUSED)
        return true;
    bool special = type == MOE_GGUF_TOKEN_CONTROL || type == MOE_GGUF_TOKEN_UNKNOWN;
    bool added = special || type == MOE_GGUF_TOKEN_USER_DEFINED;
    // GGUF does not say whether merges may also reach an added token. ASCII reads alike either way.
    if (!moe_vocabulary_add(&tokenizer->vocabulary, id, token.text, token.length,
                            added && !is_ascii(token), fault))
        return false;
    moe_added_token entry = {token.text, token.length, id, .special = special};
    return !added || moe_tokenizer_add_token(tokenizer, entry, fault);
}

static bool read_tables(moe_tokenizer *tokenizer, const moe_gguf_vocabulary *gguf,
                        moe_fault *fault) {
    for (size_t id = 0; id < gguf->token_count; id++)
        if (!add_token(tokenizer, (int32_t)id, gguf->tokens[id], gguf->token_types[id], fault))
            return false;
    bool ok = moe_vocabulary_index(&tokenizer->vocabulary, fault);
    moe_buffer joined = {0};
    for (size_t rank = 0; ok && rank < gguf->merge_count; rank++)
        ok = moe_bpe_add_line(&tokenizer->bpe, &tokenizer->vocabulary, gguf->merges[rank].text,
                              gguf->merges[rank].length, &joined, fault);
    moe_buffer_free(&joined);
    return ok;
}

// The converter names a pre-tokenizer by how it splits one sample text, which cannot tell Granite
// 3.1's from Refact's. But Granite's has no digit step, and so differs on "\n\n1.".
static const char *preset_name(const moe_gguf_vocabulary *gguf) {
    if (strcmp(gguf->pre, "refact") == 0)
        for (size_t id = 0; id < gguf->token_count; id++)
            if (strcmp(gguf->tokens[id].text, "<|start_of_role|>") == 0)
                return "gpt-2";
    return gguf->pre;
}

static bool load(moe_tokenizer *tokenizer, const moe_gguf_vocabulary *gguf, moe_fault *fault) {
    if (strcmp(gguf->model, "gpt2") != 0)
        return moe_fail(
            fault, MOE_FAULT_UNSUPPORTED,
            "the tokenizer model '%.64s' is not supported, only byte-level BPE ('gpt2')",
            gguf->model);
    if (!gguf->pre)
        return moe_fail(fault, MOE_FAULT_UNSUPPORTED,
                        "tokenizer.ggml.pre is missing; use a newer conversion of the model");
    tokenizer->bos = gguf->bos;
    tokenizer->eos = gguf->eos;
    bool usual_bos;
    return moe_tokenizer_use_preset(tokenizer, preset_name(gguf), &usual_bos, fault) &&
           read_tables(tokenizer, gguf, fault) &&
           moe_tokenizer_frame(tokenizer, gguf->add_bos_stated ? gguf->add_bos : usual_bos,
                               gguf->add_eos, fault);
}

moe_tokenizer *moe_tokenizer_from_gguf(const moe_gguf_vocabulary *gguf, const char *name,
                                       moe_fault *fault) {
    moe_tokenizer *tokenizer = moe_tokenizer_create(fault);
    bool ok = tokenizer && load(tokenizer, gguf, fault);
    if (!ok)
        moe_fault_prefix(fault, "%s", name);
    return moe_tokenizer_finish(tokenizer, ok, fault);
}
