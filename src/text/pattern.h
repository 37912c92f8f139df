// A pre-tokenizer's regular expressions, which are written for other engines and run by PCRE2.
#pragma once

#include "base/error.h"
#include "text/tokenizer.h"

enum { MOE_MAX_PATTERN_BYTES = 16 << 10 };

typedef struct moe_pattern moe_pattern;

// What one thread needs in order to search.
typedef struct moe_regex_matcher moe_regex_matcher;

typedef enum {
    MOE_SYNTAX_LITERAL,   // matches only itself
    MOE_SYNTAX_ONIGURUMA, // tokenizer.json's
    MOE_SYNTAX_TIKTOKEN,  // Rust's fancy-regex
} moe_pattern_syntax;

// What PCRE2 would read differently is translated, or else refused.
moe_pattern *moe_pattern_compile(const char *source, size_t length, moe_pattern_syntax syntax,
                                 moe_error *error);
void moe_pattern_free(moe_pattern *pattern);

// For texts of about `length` bytes in all, which sets its limits. NULL when memory runs out.
moe_regex_matcher *moe_regex_matcher_create(size_t length);
void moe_regex_matcher_free(moe_regex_matcher *matcher);

// The first match at or after `from` in valid UTF-8. False if there is none, or on a failure.
bool moe_pattern_find(const moe_pattern *pattern, moe_regex_matcher *matcher, const char *text,
                      size_t length, size_t from, moe_text_span *match, moe_error *error);
