#include "grammar/regex.h"

enum { DERIVATIONS_PER_STEP = 16 };

static uint32_t saturated(uint64_t count) {
    return (uint32_t)moe_min(count, UINT32_MAX);
}

static void measure(moe_regex *r) {
    const moe_regex *a = r->first, *b = r->second;
    r->plain = r->kind < MOE_REGEX_AHEAD && (!a || a->plain) && (!b || b->plain);
    if (r->kind == MOE_REGEX_SET) {
        r->shortest = r->longest = 1;
    } else if (r->kind == MOE_REGEX_REPEAT && a) {
        r->shortest = saturated((uint64_t)a->shortest * r->low);
        r->longest = saturated((uint64_t)a->longest * r->high);
    } else if (a && b) {
        bool both = r->kind == MOE_REGEX_SEQUENCE;
        r->shortest = saturated(both ? (uint64_t)a->shortest + b->shortest
                                     : moe_min(a->shortest, b->shortest));
        r->longest =
            saturated(both ? (uint64_t)a->longest + b->longest : moe_max(a->longest, b->longest));
    }
}

static moe_regex *make(moe_regex_pool *p, moe_regex wanted) {
    bool added;
    wanted.id = (uint32_t)p->nodes.count;
    moe_regex *made = moe_intern(p->grammar, &p->nodes, &wanted, &added);
    if (added)
        measure(made);
    return made;
}

void moe_regex_pool_init(moe_regex_pool *p, moe_grammar *g, bool in_json) {
    *p = (moe_regex_pool){.grammar = g, .in_json = in_json, .nodes = MOE_INTERNER(moe_regex, id)};
    p->nothing = make(p, (moe_regex){.kind = MOE_REGEX_NOTHING});
    p->empty = make(p, (moe_regex){.kind = MOE_REGEX_EMPTY});
    p->anything =
        moe_regex_repeat(p, moe_regex_range(p, 0, MOE_LAST_CHARACTER, NULL), 0, UINT32_MAX);
}

void moe_regex_pool_free(moe_regex_pool *p) {
    moe_interner_free(p->grammar, &p->nodes);
}

moe_regex *moe_regex_range(moe_regex_pool *p, int32_t low, int32_t high, moe_regex *higher) {
    if (higher && higher->low == (uint32_t)high + 1) {
        high = (int32_t)higher->high;
        higher = higher->second;
    }
    return make(p, (moe_regex){.kind = MOE_REGEX_SET,
                               .low = (uint32_t)low,
                               .high = (uint32_t)high,
                               .second = higher});
}

moe_regex *moe_regex_set(moe_regex_pool *p, moe_characters *characters) {
    moe_characters_merge(characters);
    moe_regex *set = NULL;
    for (size_t i = characters->count; i--;)
        set = moe_regex_range(p, characters->ranges[i].low, characters->ranges[i].high, set);
    return set ? set : p->nothing;
}

moe_regex *moe_regex_literal(moe_regex_pool *p, const char *text, size_t length) {
    moe_regex *rest = p->empty;
    for (const char *end = text + length, *start = end;
         end > text && moe_grammar_work(p->grammar, 1); end = start) {
        while (--start > text && (*start & 0xC0) == 0x80)
            continue;
        int32_t character = moe_next_character(p->grammar, &(const char *){start}, end);
        rest = moe_regex_sequence(p, moe_regex_range(p, character, character, NULL), rest);
    }
    return rest;
}

moe_regex *moe_regex_sequence(moe_regex_pool *p, moe_regex *first, moe_regex *second) {
    if (first == p->nothing || second == p->empty)
        return first;
    if (second == p->nothing || first == p->empty ||
        (second == p->anything && first->plain && !first->shortest))
        return second;
    return make(p, (moe_regex){.kind = MOE_REGEX_SEQUENCE, .first = first, .second = second});
}

moe_regex *moe_regex_repeat(moe_regex_pool *p, moe_regex *body, uint32_t least, uint32_t most) {
    if (!most || body == p->empty || body == p->nothing)
        return least ? body : p->empty;
    return make(p,
                (moe_regex){.kind = MOE_REGEX_REPEAT, .first = body, .low = least, .high = most});
}

moe_regex *moe_regex_ahead(moe_regex_pool *p, moe_regex *rest) {
    return make(p, (moe_regex){.kind = MOE_REGEX_AHEAD, .first = rest});
}

moe_regex *moe_regex_start(moe_regex_pool *p) {
    return make(p, (moe_regex){.kind = MOE_REGEX_START});
}

// The operands of an OR or an AND are kept as a list, newest first and each once. That is what
// makes the number of distinct derivatives finite. NULL is the empty list.
static moe_regex *merged(moe_regex_pool *p, moe_regex_kind kind, moe_regex *a, moe_regex *b) {
    if (!a || !b || a == b || moe_failed(p->grammar->error))
        return a ? a : b;
    p->derivations++;
    moe_regex *a_head = a->kind == kind ? a->first : a,
              *a_rest = a->kind == kind ? a->second : NULL;
    moe_regex *b_head = b->kind == kind ? b->first : b,
              *b_rest = b->kind == kind ? b->second : NULL;
    moe_regex *head = a_head->id >= b_head->id ? a_head : b_head;
    moe_regex *rest = merged(p, kind, head == a_head ? a_rest : a, head == b_head ? b_rest : b);
    return rest ? make(p, (moe_regex){.kind = kind, .first = head, .second = rest}) : head;
}

moe_regex *moe_regex_or(moe_regex_pool *p, moe_regex *one, moe_regex *other) {
    return one == p->nothing     ? other
           : other == p->nothing ? one
                                 : merged(p, MOE_REGEX_OR, one, other);
}

// Inside a sequence, `anything` cannot stand for another operand that holds a look-ahead.
static moe_regex *either(moe_regex_pool *p, moe_regex *one, moe_regex *other) {
    return one == p->anything || other == p->anything ? p->anything : moe_regex_or(p, one, other);
}

moe_regex *moe_regex_and(moe_regex_pool *p, moe_regex *one, moe_regex *other) {
    if (one == p->nothing || other == p->anything)
        return one;
    return other == p->nothing || one == p->anything ? other : merged(p, MOE_REGEX_AND, one, other);
}

moe_regex *moe_regex_not(moe_regex_pool *p, moe_regex *regex) {
    return regex == p->nothing    ? p->anything
           : regex == p->anything ? p->nothing
           : regex->kind == MOE_REGEX_NOT
               ? regex->first
               : make(p, (moe_regex){.kind = MOE_REGEX_NOT, .first = regex});
}

typedef struct {
    moe_regex_pool *pool;
    int32_t character;
    bool at_start;
} derivation;

static moe_regex *derive(const derivation *d, moe_regex *regex);

static bool may_go_on(const derivation *d) {
    moe_regex_pool *p = d->pool;
    size_t steps = ++p->derivations / DERIVATIONS_PER_STEP;
    p->derivations %= DERIVATIONS_PER_STEP;
    return moe_grammar_work(p->grammar, steps);
}

// What the text after the character must be, for `part` to match no characters before it.
static moe_regex *skipping(const derivation *d, moe_regex *part) {
    moe_regex_pool *p = d->pool;
    if (part->plain || !may_go_on(d))
        return part->shortest || part->kind == MOE_REGEX_NOTHING ? p->nothing : p->anything;
    switch (part->kind) {
    case MOE_REGEX_SEQUENCE: {
        moe_regex *first = skipping(d, part->first);
        return first == p->nothing ? first : moe_regex_and(p, first, skipping(d, part->second));
    }
    case MOE_REGEX_OR:
        return either(p, skipping(d, part->first), skipping(d, part->second));
    case MOE_REGEX_REPEAT:
        return part->low ? skipping(d, part->first) : p->anything;
    case MOE_REGEX_AHEAD:
        return derive(d, part->first);
    default:
        return d->at_start ? p->anything : p->nothing;
    }
}

static bool holds(const moe_regex *set, int32_t character) {
    while (set && (int32_t)set->high < character)
        set = set->second;
    return set && (int32_t)set->low <= character;
}

// The derivative of `part` and then `rest`, where the character belongs to `part`.
static moe_regex *consuming(const derivation *d, moe_regex *part, moe_regex *rest) {
    moe_regex_pool *p = d->pool;
    if (part->kind == MOE_REGEX_SET)
        return holds(part, d->character) ? rest : p->nothing;
    if (!may_go_on(d))
        return p->nothing;
    if (part->kind == MOE_REGEX_OR)
        return either(p, consuming(d, part->first, rest), consuming(d, part->second, rest));
    if (part->kind != MOE_REGEX_SEQUENCE && part->kind != MOE_REGEX_REPEAT)
        return p->nothing;
    bool repeats = part->kind == MOE_REGEX_REPEAT;
    uint32_t most = part->high - (part->high != UINT32_MAX);
    moe_regex *after = repeats ? moe_regex_repeat(p, part->first, part->low - (part->low > 0), most)
                               : part->second;
    moe_regex *at_once = consuming(d, part->first, moe_regex_sequence(p, after, rest));
    moe_regex *skipped = repeats && !part->low ? p->nothing : skipping(d, part->first);
    if (skipped == p->nothing)
        return at_once;
    // Rounds that match no characters meet the least count.
    moe_regex *later = repeats ? moe_regex_repeat(p, part->first, 0, part->high) : part->second;
    return either(p, at_once, moe_regex_and(p, skipped, consuming(d, later, rest)));
}

static moe_regex *derive(const derivation *d, moe_regex *regex) {
    moe_regex_pool *p = d->pool;
    if (!may_go_on(d))
        return p->nothing;
    switch (regex->kind) {
    case MOE_REGEX_EMPTY:
        return d->character == MOE_END_OF_TEXT ? p->anything : p->nothing;
    case MOE_REGEX_OR:
        return either(p, derive(d, regex->first), derive(d, regex->second));
    case MOE_REGEX_AND:
        return moe_regex_and(p, derive(d, regex->first), derive(d, regex->second));
    case MOE_REGEX_NOT:
        return moe_regex_not(p, derive(d, regex->first));
    default: {
        bool sequence = regex->kind == MOE_REGEX_SEQUENCE;
        moe_regex *part = sequence ? regex->first : regex,
                  *rest = sequence ? regex->second : p->empty;
        moe_regex *skipped = skipping(d, part), *consumed = consuming(d, part, rest);
        return skipped == p->nothing
                   ? consumed
                   : either(p, consumed, moe_regex_and(p, skipped, derive(d, rest)));
    }
    }
}

moe_regex *moe_regex_derive(moe_regex_pool *p, moe_regex *regex, int32_t character, bool at_start) {
    return derive(&(derivation){p, character, at_start}, regex);
}

bool moe_regex_matches(moe_regex_pool *p, moe_regex *regex, const char *text, size_t length) {
    for (const char *at = text, *end = text + length;
         at < end && regex != p->nothing && regex != p->anything;) {
        bool at_start = at == text;
        regex = moe_regex_derive(p, regex, moe_next_character(p->grammar, &at, end), at_start);
    }
    return moe_regex_derive(p, regex, MOE_END_OF_TEXT, !length) == p->anything;
}
