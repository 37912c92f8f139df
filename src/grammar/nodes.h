// How a grammar is kept, and the pieces from which this folder builds one.
#pragma once

#include "base/numbers.h"
#include "grammar/grammar.h"

enum { MOE_MAX_RULES = 1 << 18, MOE_MAX_NESTING = 256 };

typedef enum {
    MOE_NODE_EMPTY,
    MOE_NODE_BYTE,
    MOE_NODE_SEQUENCE,
    MOE_NODE_CHOICE,
    MOE_NODE_REPEAT
} moe_node_kind;

typedef struct {
    uint8_t kind;
    bool live;    // some text fits it; known once the grammar is finished
    bool special; // a special token may supply the byte
    moe_rule first, second;
    uint32_t low, high; // the bytes that fit, or how often `first` comes; UINT32_MAX is no limit
} moe_node;

struct moe_grammar {
    moe_node *nodes;
    size_t count, capacity;
    moe_fault *fault;
    size_t steps; // bounds the work that its schemas can cause
    moe_rule start;
    moe_rule space, character; // of JSON, made at first need

    // Bytes that no rule tells apart share a class.
    uint8_t class_of[256];
    size_t classes;
};

#define moe_refuse(grammar, ...)                                          \
    (moe_fault_record((grammar)->fault, MOE_FAULT_ARGUMENT, __VA_ARGS__), \
     (moe_rule)MOE_RULE_NOTHING)

moe_rule moe_rule_byte(moe_grammar *grammar, unsigned low, unsigned high, bool special);
moe_rule moe_rule_text(moe_grammar *grammar, const char *text);

// A rule that can be used before it is defined, for recursion.
moe_rule moe_rule_declare(moe_grammar *grammar);
moe_rule moe_rule_define(moe_grammar *grammar, moe_rule declared, moe_rule rule);

moe_rule moe_rule_all(moe_grammar *grammar, const moe_rule *rules, size_t count);
moe_rule moe_rule_any(moe_grammar *grammar, const moe_rule *rules, size_t count);

#define MOE_RULES(...) (moe_rule[]){__VA_ARGS__}, MOE_COUNT(((moe_rule[]){__VA_ARGS__}))
#define MOE_ALL(grammar, ...) moe_rule_all(grammar, MOE_RULES(__VA_ARGS__))
#define MOE_ANY(grammar, ...) moe_rule_any(grammar, MOE_RULES(__VA_ARGS__))

static inline moe_rule moe_rule_optional(moe_grammar *grammar, moe_rule rule) {
    return moe_grammar_choice(grammar, rule, MOE_RULE_EMPTY);
}
