// Context-free grammars over bytes, built from small rules and from JSON Schemas.
#pragma once

#include "base/json.h"

typedef struct moe_grammar moe_grammar;
typedef uint32_t moe_rule;

enum { MOE_MAX_CHOICES = 4096 };           // in one list of a schema
enum { MOE_RULE_NOTHING, MOE_RULE_EMPTY }; // no text fits the one, and only "" the other
#define MOE_UNBOUNDED SIZE_MAX

// Failures while building go to `error`, which must last until moe_grammar_finish. Rules that are
// made after one mean nothing, so a run of calls needs no checks.
moe_grammar *moe_grammar_create(moe_error *error);
void moe_grammar_destroy(moe_grammar *grammar);

// A special token may spell a literal, and be part of the text before a delimiter; never JSON.
moe_rule moe_grammar_literal(moe_grammar *grammar, const char *text, size_t length);
// Any UTF-8 text, up to and with the first `delimiter`, which is short.
moe_rule moe_grammar_through(moe_grammar *grammar, const char *delimiter, size_t length);

moe_rule moe_grammar_sequence(moe_grammar *grammar, moe_rule first, moe_rule second);
moe_rule moe_grammar_choice(moe_grammar *grammar, moe_rule one, moe_rule other);
moe_rule moe_grammar_repeat(moe_grammar *grammar, moe_rule rule, size_t least, size_t most);

// The texts that a regular expression matches from end to end. Special tokens spell none of them.
moe_rule moe_grammar_regex(moe_grammar *grammar, const char *pattern, size_t length);

typedef enum {
    MOE_STRICT,  // a schema that cannot be enforced whole fails the grammar
    MOE_LENIENT, // what cannot be enforced is passed over, and no schema fails it
} moe_strictness;

// A value that fits `schema`, whose references point into `root`. A NULL schema admits any.
moe_rule moe_grammar_json(moe_grammar *grammar, json_object *schema, json_object *root,
                          moe_strictness strictness);
// The same, but only an object.
moe_rule moe_grammar_object(moe_grammar *grammar, json_object *schema, json_object *root,
                            moe_strictness strictness);

// False for an annotation, and for any keyword that is not JSON Schema's.
bool moe_keyword_asserts(const char *keyword);

// Fails if building did, or if no text fits `start`. The grammar never changes afterwards.
bool moe_grammar_finish(moe_grammar *grammar, moe_rule start);
size_t moe_grammar_bytes(const moe_grammar *grammar);
