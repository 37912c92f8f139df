#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "grammar/nodes.h"

moe_rule moe_grammar_refuse_work(moe_grammar *g) {
    g->over_limit |= !moe_failed(g->error);
    return moe_refuse(
        g, "the schema has too many combinations of alternatives and references; simplify it");
}

moe_rule moe_grammar_refuse_depth(moe_grammar *g) {
    return moe_refuse(
        g, "the schema is more than %d deep, or refers to itself in a circle; simplify it",
        MOE_MAX_NESTING);
}

moe_rule moe_grammar_refuse_dead(moe_grammar *g) {
    return moe_refuse(
        g, "no value satisfies the schema; look for types or bounds at odds, branches "
           "of a 'oneOf' that cannot be told apart, or a required value that contains itself");
}

// It is a rule of its own, whatever it comes to stand for.
static bool is_declared(const moe_node *node) {
    return node->kind == MOE_NODE_CHOICE && !node->second;
}

static uint32_t *slot_of(const moe_grammar *g, const moe_node *node) {
    uint32_t key[] = {node->kind * 2U + node->special, node->first, node->second, node->low,
                      node->high};
    for (size_t at = XXH3_64bits(key, sizeof key);; at++) {
        uint32_t *slot = &g->slots[at & (g->slot_count - 1)];
        const moe_node *other = &g->nodes[*slot];
        if (!*slot || (other->kind == node->kind && other->special == node->special &&
                       other->first == node->first && other->second == node->second &&
                       other->low == node->low && other->high == node->high))
            return slot;
    }
}

static bool index_nodes(moe_grammar *g) {
    size_t count = 256;
    while (count <= 2 * moe_min(g->count, MOE_MAX_RULES - 1))
        count *= 2;
    free(g->slots);
    g->slots = calloc(count, sizeof *g->slots);
    g->slot_count = g->slots ? count : 0;
    for (uint32_t i = 0; g->slots && i < g->count; i++)
        if (!is_declared(&g->nodes[i]))
            *slot_of(g, &g->nodes[i]) = i;
    return g->slots;
}

void moe_grammar_truncate(moe_grammar *g, size_t count) {
    g->count = count;
    g->slot_count = 0; // so that the next rule has them indexed anew
}

static bool has_live_parts(const moe_grammar *g, const moe_node *node) {
    bool first = g->nodes[node->first].live, second = g->nodes[node->second].live;
    return node->kind == MOE_NODE_SEQUENCE || node->kind == MOE_NODE_COUNTED ? first && second
                                                                             : first || second;
}

static moe_rule add(moe_grammar *g, moe_node node) {
    if (moe_failed(g->error))
        return MOE_RULE_NOTHING;
    if (!moe_reserve(&g->nodes, &g->capacity, moe_min(g->count + 1, MOE_MAX_RULES), sizeof node) ||
        (2 * moe_min(g->count, MOE_MAX_RULES - 1) >= g->slot_count && !index_nodes(g)))
        return moe_fail_memory(g->error);
    uint32_t *slot = is_declared(&node) ? &(uint32_t){0} : slot_of(g, &node);
    if (*slot)
        return *slot;
    if (g->count >= g->most_rules) {
        g->over_limit = true;
        return moe_refuse(g, "the schema needs more than %d grammar rules; simplify it",
                          MOE_MAX_RULES);
    }
    g->nodes[g->count] = node;
    g->nodes[g->count].live |= has_live_parts(g, &node);
    return *slot = (moe_rule)g->count++;
}

moe_grammar *moe_grammar_create(moe_error *error) {
    moe_grammar *g = calloc(1, sizeof *g);
    if (!g) {
        moe_fail_memory(error);
        return NULL;
    }
    g->error = error;
    g->most_steps = MOE_MAX_STEPS;
    g->most_rules = MOE_MAX_RULES;
    moe_rule_declare(g);
    if (add(g, (moe_node){.kind = MOE_NODE_EMPTY, .live = true}) == MOE_RULE_EMPTY)
        return g;
    moe_grammar_destroy(g);
    return NULL;
}

void moe_grammar_destroy(moe_grammar *g) {
    if (!g)
        return;
    free(g->nodes);
    free(g->slots);
    free(g);
}

moe_rule moe_rule_byte(moe_grammar *g, unsigned low, unsigned high, bool special) {
    moe_node node = {
        .kind = MOE_NODE_BYTE, .live = true, .special = special, .low = low, .high = high};
    return low <= high ? add(g, node) : MOE_RULE_NOTHING;
}

static moe_rule spell(moe_grammar *g, const char *text, size_t length, bool special) {
    moe_rule rule = MOE_RULE_EMPTY;
    while (length--) {
        uint8_t byte = (uint8_t)text[length];
        rule = moe_grammar_sequence(g, moe_rule_byte(g, byte, byte, special), rule);
    }
    return rule;
}

moe_rule moe_grammar_literal(moe_grammar *g, const char *text, size_t length) {
    return spell(g, text, length, true);
}

moe_rule moe_rule_text(moe_grammar *g, const char *text) {
    return spell(g, text, strlen(text), false);
}

moe_rule moe_grammar_sequence(moe_grammar *g, moe_rule first, moe_rule second) {
    if (first == MOE_RULE_NOTHING || second == MOE_RULE_EMPTY)
        return first;
    if (second == MOE_RULE_NOTHING || first == MOE_RULE_EMPTY)
        return second;
    return add(g, (moe_node){.kind = MOE_NODE_SEQUENCE, .first = first, .second = second});
}

moe_rule moe_grammar_choice(moe_grammar *g, moe_rule one, moe_rule other) {
    if (one == MOE_RULE_NOTHING || other == MOE_RULE_NOTHING || one == other)
        return one | other;
    return add(g, (moe_node){.kind = MOE_NODE_CHOICE, .first = one, .second = other});
}

moe_rule moe_grammar_repeat(moe_grammar *g, moe_rule rule, size_t least, size_t most) {
    if (least > most || least >= UINT32_MAX)
        return MOE_RULE_NOTHING;
    if (!most || rule == MOE_RULE_NOTHING)
        return least ? MOE_RULE_NOTHING : MOE_RULE_EMPTY;
    return add(g, (moe_node){.kind = MOE_NODE_REPEAT,
                             .live = !least,
                             .first = rule,
                             .low = (uint32_t)least,
                             .high = (uint32_t)moe_min(most, UINT32_MAX)});
}

moe_rule moe_rule_counted(moe_grammar *g, moe_rule first, moe_rule second, size_t most_before) {
    moe_node node = {
        .kind = MOE_NODE_COUNTED, .first = first, .second = second, .high = (uint32_t)most_before};
    return first && second ? add(g, node) : MOE_RULE_NOTHING;
}

moe_rule moe_rule_check(moe_grammar *g, moe_checks checks) {
    g->has_checks = true;
    return add(g, (moe_node){.kind = MOE_NODE_CHECK, .live = true, .low = checks});
}

moe_rule moe_rule_divisor_check(moe_grammar *g, double divisor) {
    size_t i = 0;
    while (i < g->divisor_count && g->divisors[i] != divisor)
        i++;
    if (i == MOE_MAX_DIVISORS)
        return moe_refuse(
            g, "the schema has more than %d different fractions for 'multipleOf'; use fewer",
            MOE_MAX_DIVISORS);
    g->divisors[i] = divisor;
    g->divisor_count = moe_max(g->divisor_count, i + 1);
    return moe_rule_check(g, (moe_checks)(MOE_CHECK_DIVISOR << i));
}

moe_rule moe_rule_declare(moe_grammar *g) {
    return add(g, (moe_node){.kind = MOE_NODE_CHOICE});
}

moe_rule moe_rule_define(moe_grammar *g, moe_rule declared, moe_rule rule) {
    if (declared) {
        g->nodes[declared].first = rule;
        g->nodes[declared].live = g->nodes[rule].live;
    }
    return declared;
}

moe_rule moe_rule_all(moe_grammar *g, const moe_rule *rules, size_t count) {
    moe_rule rule = MOE_RULE_EMPTY;
    while (count--)
        rule = moe_grammar_sequence(g, rules[count], rule);
    return rule;
}

moe_rule moe_rule_any(moe_grammar *g, const moe_rule *rules, size_t count) {
    moe_rule rule = MOE_RULE_NOTHING;
    while (count--)
        rule = moe_grammar_choice(g, rules[count], rule);
    return rule;
}

// Each rule is linked into a list at both of its parts, so that liveness spreads in linear time.
static bool find_live_rules(moe_grammar *g) {
    uint32_t *first_use = calloc(4 * g->count, sizeof *first_use);
    if (!first_use)
        return moe_fail_memory(g->error);
    uint32_t *next_use = first_use + g->count, *pending = next_use + 2 * g->count;
    size_t count = 0;
    for (uint32_t use = 2; use < 2 * g->count; use++) {
        const moe_node *node = &g->nodes[use / 2];
        moe_rule part = use % 2 ? node->second : node->first;
        next_use[use] = first_use[part];
        first_use[part] = use;
        if (use % 2 && node->live)
            pending[count++] = use / 2;
    }
    while (count) {
        for (uint32_t use = first_use[pending[--count]]; use; use = next_use[use]) {
            moe_node *node = &g->nodes[use / 2];
            if (node->live || !has_live_parts(g, node))
                continue;
            node->live = true;
            pending[count++] = use / 2;
        }
    }
    free(first_use);
    return true;
}

bool moe_rule_is_live(moe_grammar *g, moe_rule rule) {
    return rule && moe_grammar_work(g, 0) &&
           (g->nodes[rule].live ||
            (moe_grammar_work(g, g->count / 64) && find_live_rules(g) && g->nodes[rule].live));
}

static void classify_bytes(moe_grammar *g) {
    bool begins_class[257] = {0};
    for (size_t i = 0; i < g->count; i++)
        if (g->nodes[i].kind == MOE_NODE_BYTE)
            begins_class[g->nodes[i].low] = begins_class[g->nodes[i].high + 1] = true;
    for (size_t byte = 1; byte < 256; byte++)
        g->class_of[byte] = (uint8_t)(g->class_of[byte - 1] + begins_class[byte]);
    g->classes = (size_t)g->class_of[255] + 1;
}

bool moe_grammar_finish(moe_grammar *g, moe_rule start) {
    if (moe_failed(g->error) || !find_live_rules(g))
        return false;
    if (!g->nodes[start].live)
        return moe_grammar_refuse_dead(g);
    classify_bytes(g);
    free(g->slots);
    g->slots = NULL;
    g->start = start;
    g->error = NULL;
    return true;
}

size_t moe_grammar_bytes(const moe_grammar *g) {
    return sizeof *g + g->capacity * sizeof *g->nodes;
}
