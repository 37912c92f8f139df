// The tokenizer and chat template inside a GGUF file.
#pragma once

#include "format/ollama.h"

// tokenizer.ggml.token_type
typedef enum {
    MOE_GGUF_TOKEN_NORMAL = 1,
    MOE_GGUF_TOKEN_UNKNOWN,
    MOE_GGUF_TOKEN_CONTROL,      // an added token that is special
    MOE_GGUF_TOKEN_USER_DEFINED, // an added token that is not
    MOE_GGUF_TOKEN_UNUSED,       // padding up to the rows of the embedding
    MOE_GGUF_TOKEN_BYTE,
} moe_gguf_token_type;

typedef struct {
    const char *text; // also ends in a zero byte
    size_t length;
} moe_gguf_string;

typedef struct {
    const char *model; // "gpt2" for byte-level BPE
    const char *pre;   // names the pre-tokenizer, or NULL

    const moe_gguf_string *tokens;
    const int32_t *token_types; // as the file has them; all normal where it has none
    const float *scores;        // SentencePiece's, or NULL
    size_t token_count;
    const moe_gguf_string *merges; // "left right", by rank
    size_t merge_count;

    int32_t bos, eos; // below token_count, or -1
    bool add_bos, add_eos;
    bool add_bos_stated; // if not, llama.cpp decides by `pre`
    bool add_space_prefix, add_space_prefix_stated;
    bool nfc;                  // newer converters say so; for other files `pre` tells
    const char *chat_template; // or NULL

    moe_modelfile modelfile; // of a model from Ollama's store

    moe_arena arena; // holds all of the above
} moe_gguf_vocabulary;

// For a checkpoint with `gguf_tensors`, packed or not. An open checkpoint keeps no vocabulary, so
// this reads the metadata again. On failure there is nothing to free.
bool moe_gguf_vocabulary_read(const moe_checkpoint *checkpoint, moe_gguf_vocabulary *vocabulary,
                              moe_error *error);

// From any GGUF file, even one with no tensors or of an architecture that does not run here.
bool moe_gguf_vocabulary_load(const char *path, moe_gguf_vocabulary *vocabulary, moe_error *error);

void moe_gguf_vocabulary_free(moe_gguf_vocabulary *vocabulary);
