// How a grammar is kept, and the pieces from which this folder builds one.
#pragma once

#include <string.h>

#include "base/numbers.h"
#include "grammar/grammar.h"

enum { MOE_MAX_RULES = 1 << 17, MOE_MAX_STEPS = 1 << 23, MOE_MAX_NESTING = 256 };

// What checks.h must see to. MOE_CHECK_DIVISOR << i stands for the grammar's divisor i.
typedef uint16_t moe_checks;
enum { MOE_CHECK_ITEMS = 1, MOE_CHECK_KEYS = 2, MOE_CHECK_DIVISOR = 4, MOE_MAX_DIVISORS = 14 };

typedef enum {
    MOE_NODE_EMPTY,
    MOE_NODE_BYTE,
    MOE_NODE_SEQUENCE,
    MOE_NODE_CHOICE,
    MOE_NODE_REPEAT,
    // A sequence that adds one to a count, which `second` and the choices in it inherit. It is open
    // only up to a count of `high`.
    MOE_NODE_COUNTED,
    MOE_NODE_CHECK, // no text; `low` holds its checks
} moe_node_kind;

typedef struct {
    uint8_t kind;
    bool live;    // some text fits it; with recursion, sure to be set only in a finished grammar
    bool special; // a special token may supply the byte
    moe_rule first, second;
    uint32_t low, high; // the bytes that fit, or how often `first` comes; UINT32_MAX is no limit
} moe_node;

struct moe_grammar {
    moe_node *nodes;
    size_t count, capacity;
    moe_error *error;
    uint32_t *slots; // hashes the nodes while building, so that equal rules are one
    size_t slot_count;
    size_t steps; // the work that its schemas have caused
    size_t interned_bytes;
    size_t most_steps, most_rules;
    bool over_limit; // it failed by its size, which a narrower grammar might not
    moe_rule start;
    moe_rule space, character; // of JSON, made at first need

    bool has_checks;
    double divisors[MOE_MAX_DIVISORS];
    size_t divisor_count;

    // Bytes that no rule tells apart share a class.
    uint8_t class_of[256];
    size_t classes;
};

#define moe_refuse(grammar, ...)                                          \
    (moe_error_record((grammar)->error, MOE_ERROR_ARGUMENT, __VA_ARGS__), \
     (moe_rule)MOE_RULE_NOTHING)

moe_rule moe_grammar_refuse_work(moe_grammar *grammar);
moe_rule moe_grammar_refuse_depth(moe_grammar *grammar);
moe_rule moe_grammar_refuse_dead(moe_grammar *grammar);

// Counts steps of work. False once anything has failed.
static inline bool moe_grammar_work(moe_grammar *grammar, size_t steps) {
    if ((grammar->steps += steps) > grammar->most_steps)
        moe_grammar_refuse_work(grammar);
    return !moe_failed(grammar->error);
}

// The same, for comparing or hashing a text, which a schema can have done any number of times.
static inline bool moe_grammar_read_text(moe_grammar *grammar, const char *text) {
    return moe_grammar_work(grammar, 1 + strlen(text) / 64);
}

// Forgets all but the first `count` rules.
void moe_grammar_truncate(moe_grammar *grammar, size_t count);

// Whether some text fits the rule, all of whose parts have been defined.
bool moe_rule_is_live(moe_grammar *grammar, moe_rule rule);

moe_rule moe_rule_counted(moe_grammar *grammar, moe_rule first, moe_rule second,
                          size_t most_before);

// These go right after the bracket of an array or object, and right before a number.
moe_rule moe_rule_check(moe_grammar *grammar, moe_checks checks);
moe_rule moe_rule_divisor_check(moe_grammar *grammar, double divisor);

moe_rule moe_rule_byte(moe_grammar *grammar, unsigned low, unsigned high, bool special);
moe_rule moe_rule_text(moe_grammar *grammar, const char *text);

// A rule that can be used before it is defined, for recursion.
moe_rule moe_rule_declare(moe_grammar *grammar);
moe_rule moe_rule_define(moe_grammar *grammar, moe_rule declared, moe_rule rule);

moe_rule moe_rule_all(moe_grammar *grammar, const moe_rule *rules, size_t count);
moe_rule moe_rule_any(moe_grammar *grammar, const moe_rule *rules, size_t count);

#define MOE_RULES(...) (moe_rule[]){__VA_ARGS__}, MOE_COUNT(((moe_rule[]){__VA_ARGS__}))
#define MOE_ALL(grammar, ...) moe_rule_all(grammar, MOE_RULES(__VA_ARGS__))
#define MOE_ANY_OF(grammar, ...) moe_rule_any(grammar, MOE_RULES(__VA_ARGS__))

static inline moe_rule moe_rule_optional(moe_grammar *grammar, moe_rule rule) {
    return moe_grammar_choice(grammar, rule, MOE_RULE_EMPTY);
}
