// Presets: the normalizer and pre-tokenizer of well-known tokenizers, for files that only name
// them.
#pragma once

#include "format/gguf_vocabulary.h"
#include "text/parts.h"

// The pre-tokenizer's steps run in the order of the members.
typedef struct {
    const char *names[8]; // values of GGUF's tokenizer.ggml.pre
    const char *splits[5];
    bool punctuation; // in runs
    bool digits;      // one by one
    bool use_regex;   // ByteLevel's own
    bool digit_triples;
    bool nfc, ignore_merges;

    bool sentencepiece;          // in place of all the above
    bool add_bos, prepend_space; // where a GGUF file does not say
    bool scored;                 // its scores order the merges, even in a file that lists some
} moe_preset;

// NULL, with the reason, if the file's tokenizer is not one that runs here.
const moe_preset *moe_preset_of_gguf(const moe_gguf_vocabulary *gguf, moe_error *error);

// By a folder's `tokenizer_class` or else its `model_type`, either of which may be NULL. NULL if
// neither is known.
const moe_preset *moe_preset_of_folder(const char *tokenizer_class, const char *model_type);

// For a byte-level preset. Finishes the tokenizer's pipeline.
bool moe_tokenizer_use_preset(moe_tokenizer *tokenizer, const moe_preset *preset, moe_error *error);
