// From a regular expression to rules: directly if it is plain, and otherwise through its DFA.
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "grammar/regex.h"

// States are found in order of distance, so leaving out the rest only rules out long matches.
enum { MAX_STATES = 4096, MAX_EDGES = 1 << 14, MAX_UNROLLED = 1 << 16, UNREACHABLE = INT32_MAX };

static moe_rule direct_rule(moe_regex_pool *p, moe_regex *r) {
    moe_grammar *g = p->grammar;
    if (r->rule || moe_failed(g->error))
        return r->rule;
    switch (r->kind) {
    case MOE_REGEX_EMPTY:
        return MOE_RULE_EMPTY;
    case MOE_REGEX_SET: {
        moe_rule range = p->in_json ? moe_rule_json_range(g, (int32_t)r->low, (int32_t)r->high)
                                    : moe_rule_text_range(g, (int32_t)r->low, (int32_t)r->high);
        return r->rule = moe_grammar_choice(
                   g, range, r->second ? direct_rule(p, r->second) : MOE_RULE_NOTHING);
    }
    case MOE_REGEX_SEQUENCE:
        return r->rule = MOE_ALL(g, direct_rule(p, r->first), direct_rule(p, r->second));
    case MOE_REGEX_OR:
        return r->rule = MOE_ANY_OF(g, direct_rule(p, r->first), direct_rule(p, r->second));
    case MOE_REGEX_REPEAT:
        return r->rule = moe_grammar_repeat(g, direct_rule(p, r->first), r->low, r->high);
    default:
        return MOE_RULE_NOTHING;
    }
}

// The characters from `low` to the next interval's. No set of the expression tells them apart, nor
// from those of an interval with the same signature, of which `twin` is the first.
typedef struct {
    int32_t low;
    uint32_t twin;
    uint64_t signature;
    moe_regex *derivative; // of the state under way
} interval;

typedef struct {
    uint32_t from, to;
    moe_regex *characters;
} edge;

typedef struct {
    moe_regex *regex;
    bool accepts;
    size_t last_edge; // into it, plus one
} state;

typedef struct {
    moe_regex_pool *pool;
    moe_grammar *g;
    moe_regex **sets;
    interval *intervals; // and one more, where the last ends
    state *states;
    edge *edges; // by `from`
    size_t set_count, interval_count, state_count, edge_count;
    size_t set_capacity, interval_capacity, state_capacity, edge_capacity;
    bool cut_short;
} dfa;

static bool has_room(dfa *d, void *array, size_t *capacity, size_t count, size_t size) {
    return moe_grammar_work(d->g, 0) &&
           (moe_reserve(array, capacity, count + 1, size) || moe_fail_memory(d->g->error));
}

static void add_boundary(dfa *d, uint32_t low) {
    if (has_room(d, &d->intervals, &d->interval_capacity, d->interval_count, sizeof(interval)))
        d->intervals[d->interval_count++] = (interval){.low = (int32_t)low};
}

static void find_sets(dfa *d, moe_regex *r) {
    for (; r && r->visit != d->pool->visit; r = r->second) {
        r->visit = d->pool->visit;
        if (r->kind != MOE_REGEX_SET) {
            find_sets(d, r->first);
            continue;
        }
        if (has_room(d, (void *)&d->sets, &d->set_capacity, d->set_count, sizeof(moe_regex *)))
            d->sets[d->set_count++] = r;
        for (; r; r = r->second) {
            add_boundary(d, r->low);
            add_boundary(d, r->high + 1);
        }
        return;
    }
}

static int by_low(const void *a, const void *b) {
    return ((const interval *)a)->low - ((const interval *)b)->low;
}

static bool find_intervals(dfa *d, moe_regex *regex) {
    static const uint32_t always[] = {0, MOE_FIRST_SURROGATE, MOE_LAST_SURROGATE + 1,
                                      MOE_LAST_CHARACTER + 1};
    for (size_t i = 0; i < MOE_COUNT(always); i++)
        add_boundary(d, always[i]);
    d->pool->visit++;
    find_sets(d, regex);
    if (!d->intervals || moe_failed(d->g->error))
        return false;
    interval *all = d->intervals;
    qsort(all, d->interval_count, sizeof *all, by_low);
    size_t last = 0;
    for (size_t i = 1; i < d->interval_count; i++)
        if (all[i].low != all[last].low)
            all[++last] = all[i];
    d->interval_count = last;
    if (!moe_grammar_work(d->g, (d->set_count + last) * last / 256))
        return false;
    for (size_t s = 0; s < d->set_count; s++) {
        const moe_regex *range = d->sets[s];
        for (size_t i = 0; range && i < last; i++) {
            all[i].signature ^= all[i].low >= (int32_t)range->low ? XXH3_64bits(&s, sizeof s) : 0;
            range = all[i + 1].low > (int32_t)range->high ? range->second : range;
        }
    }
    for (size_t i = 0; i < last; i++)
        while (all[all[i].twin].signature != all[i].signature)
            all[i].twin++;
    return true;
}

static bool add_state(dfa *d, moe_regex *regex) {
    d->cut_short |= d->state_count == MAX_STATES || d->edge_count > MAX_EDGES;
    if (d->cut_short || !has_room(d, &d->states, &d->state_capacity, d->state_count, sizeof(state)))
        return false;
    bool first = !d->state_count;
    if (!first) { // the first is a state of its own, as ^ matches only there
        regex->visit = d->pool->visit;
        regex->state = (uint32_t)d->state_count;
    }
    d->states[d->state_count++] = (state){
        regex, moe_regex_derive(d->pool, regex, MOE_END_OF_TEXT, first) == d->pool->anything, 0};
    return true;
}

static void add_edges(dfa *d, uint32_t from) {
    interval *all = d->intervals;
    for (size_t i = 0; i < d->interval_count; i++)
        all[i].derivative =
            all[i].twin < i ? all[all[i].twin].derivative
                            : moe_regex_derive(d->pool, d->states[from].regex, all[i].low, !from);
    size_t first = d->edge_count;
    moe_grammar_work(d->g, d->interval_count / 32);
    for (size_t i = d->interval_count; i--;) {
        moe_regex *next = all[i].derivative;
        if (next == d->pool->nothing ||
            (all[i].low >= MOE_FIRST_SURROGATE && all[i].low <= MOE_LAST_SURROGATE) ||
            (next->visit != d->pool->visit && !add_state(d, next)) ||
            !has_room(d, &d->edges, &d->edge_capacity, d->edge_count, sizeof(edge)))
            continue;
        state *to = &d->states[next->state];
        if (to->last_edge <= first) {
            d->edges[d->edge_count++] = (edge){from, next->state, NULL};
            to->last_edge = d->edge_count;
        }
        // Neighbours with one derivative are one range.
        int32_t high = all[i + 1].low - 1;
        while (i && all[i - 1].derivative == next && all[i].low != MOE_LAST_SURROGATE + 1)
            i--;
        edge *e = &d->edges[to->last_edge - 1];
        e->characters = moe_regex_range(d->pool, all[i].low, high, e->characters);
    }
}

// A state, after some number of characters; all numbers from the least length on are one.
typedef struct {
    bool reached;
    int32_t distance; // to the nearest end of a match
    moe_rule rule;
} stage;

// Returns whether any distance fell.
static bool shorten(const dfa *d, stage *here, const stage *next) {
    bool fell = false;
    for (size_t i = d->edge_count; i--;) {
        const edge *e = &d->edges[i];
        if (next[e->to].distance < here[e->from].distance - 1) {
            here[e->from].distance = next[e->to].distance + 1;
            fell = true;
        }
    }
    return moe_grammar_work(d->g, d->edge_count / 64) && fell;
}

// An edge is open only while a match can still end within `most`, so there are no dead ends.
static moe_rule edge_rule(const dfa *d, const edge *e, const stage *next, size_t most) {
    const stage *to = &next[e->to];
    if (to->distance == UNREACHABLE || (size_t)to->distance >= most)
        return MOE_RULE_NOTHING;
    moe_rule character = direct_rule(d->pool, e->characters);
    return most >= UINT32_MAX
               ? moe_grammar_sequence(d->g, character, to->rule)
               : moe_rule_counted(d->g, character, to->rule, most - 1 - (size_t)to->distance);
}

static moe_rule dfa_rule(const dfa *d, stage *stages, size_t least, size_t most) {
    size_t count = d->state_count;
    stage *last = stages + least * count;
    for (size_t i = 0; i < (least + 1) * count; i++)
        stages[i] =
            (stage){!i, i >= least * count && d->states[i % count].accepts ? 0 : UNREACHABLE,
                    MOE_RULE_NOTHING};
    for (stage *here = stages; here < last && moe_grammar_work(d->g, d->edge_count / 64);
         here += count)
        for (const edge *e = d->edges; e < d->edges + d->edge_count; e++)
            here[count + e->to].reached |= here[e->from].reached;
    while (shorten(d, last, last))
        continue;
    for (size_t i = 0; i < count; i++)
        last[i].rule = last[i].distance == UNREACHABLE ? MOE_RULE_NOTHING : moe_rule_declare(d->g);
    for (size_t i = count, e = d->edge_count; i--;) {
        moe_rule rule = d->states[i].accepts ? MOE_RULE_EMPTY : MOE_RULE_NOTHING;
        while (e && d->edges[e - 1].from == i)
            rule = moe_grammar_choice(d->g, edge_rule(d, &d->edges[--e], last, most), rule);
        moe_rule_define(d->g, last[i].rule, rule);
    }
    for (size_t length = least; length-- && !moe_failed(d->g->error);) {
        stage *here = stages + length * count;
        shorten(d, here, here + count);
        for (const edge *e = d->edges; e < d->edges + d->edge_count; e++)
            if (here[e->from].reached)
                here[e->from].rule = moe_grammar_choice(d->g, here[e->from].rule,
                                                        edge_rule(d, e, here + count, most));
    }
    return (size_t)stages->distance <= most ? stages->rule : MOE_RULE_NOTHING;
}

moe_rule moe_rule_regex(moe_regex_pool *p, moe_regex *regex, size_t least, size_t most) {
    moe_grammar *g = p->grammar;
    if (least > most || regex == p->nothing || moe_failed(g->error))
        return MOE_RULE_NOTHING;
    if (regex == p->anything)
        return moe_grammar_repeat(g, direct_rule(p, regex->first), least, most);
    if (regex->plain && regex->shortest >= least && regex->longest <= most)
        return direct_rule(p, regex);
    dfa d = {.pool = p, .g = g};
    moe_rule rule = MOE_RULE_NOTHING;
    if (find_intervals(&d, regex) && (p->visit++, add_state(&d, regex))) {
        for (uint32_t i = 0; i < d.state_count && !(d.cut_short && d.edge_count > MAX_EDGES); i++)
            add_edges(&d, i);
        bool fits = d.state_count && least < MAX_UNROLLED / d.state_count;
        stage *stages = fits ? calloc((least + 1) * d.state_count, sizeof *stages) : NULL;
        if (fits && !stages)
            moe_fail_memory(g->error);
        if (stages && d.edges)
            rule = dfa_rule(&d, stages, least, most);
        else if (d.states->accepts && !least)
            rule = MOE_RULE_EMPTY;
        if (!rule && (d.cut_short || !fits))
            rule = moe_refuse(
                g, "a pattern with its other constraints needs too many states; simplify it");
        free(stages);
    }
    free((void *)d.sets);
    free(d.intervals);
    free(d.states);
    free(d.edges);
    return rule;
}
