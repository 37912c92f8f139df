// The pre-tokenizer: cuts text into the words that merges never cross.
#pragma once

#include "text/normalizer.h"
#include "text/pattern.h"

enum { MOE_MAX_SPLIT_STEPS = 32 };

// What becomes of a match.
typedef enum {
    MOE_SPLIT_ISOLATED,
    MOE_SPLIT_REMOVED,
    MOE_SPLIT_MERGED_WITH_PREVIOUS,
    MOE_SPLIT_MERGED_WITH_NEXT,
    MOE_SPLIT_CONTIGUOUS,
} moe_split_behavior;

typedef struct {
    enum {
        MOE_STEP_SPLIT,
        MOE_STEP_PREFIX_SPACE,
        MOE_STEP_METASPACE,
        MOE_STEP_SPELL,
        MOE_STEP_UNSPELL
    } kind;
    moe_pattern *pattern;
    moe_split_behavior behavior;
    bool invert;
} moe_split_step;

// Each step works on the pieces that the one before it leaves. A zeroed splitter has none.
typedef struct {
    moe_split_step steps[MOE_MAX_SPLIT_STEPS];
    size_t count;
    bool byte_level, metaspace; // it has such a step
    moe_prepend_scheme prepend; // Metaspace's
} moe_splitter;

// These add the pre-tokenizers of the same names in tokenizer.json. `source` ends in a zero byte.
bool moe_splitter_add_split(moe_splitter *splitter, const char *source, size_t length,
                            moe_pattern_syntax syntax, moe_split_behavior behavior, bool invert,
                            moe_error *error);
bool moe_splitter_add_digits(moe_splitter *splitter, bool individual, moe_error *error);
bool moe_splitter_add_punctuation(moe_splitter *splitter, moe_split_behavior behavior,
                                  moe_error *error);
bool moe_splitter_add_byte_level(moe_splitter *splitter, bool prefix_space, bool use_regex,
                                 moe_error *error);
bool moe_splitter_add_metaspace(moe_splitter *splitter, moe_prepend_scheme prepend, bool split,
                                moe_error *error);

// After the last of them.
bool moe_splitter_finish(moe_splitter *splitter, moe_error *error);

void moe_splitter_free(moe_splitter *splitter);

typedef struct {
    const moe_splitter *splitter;
    moe_regex_matcher *matcher;
    bool (*take_word)(void *context, const char *bytes, size_t length);
    void *context;
    moe_error *error;
    const char *start;     // of the whole text, if the next call has it
    const char *continued; // likewise where the text goes on from an earlier one
} moe_split_job;

// Hands over the words of valid UTF-8 in order; none is empty.
bool moe_split(const moe_split_job *job, const char *text, size_t length);
