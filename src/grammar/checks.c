#include "grammar/checks.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

// A search that reaches either takes it that there is a way on. At worst the reply then fails.
enum { MAX_SEARCH_DEPTH = 1024, MAX_SEARCH_STEPS = 1 << 16 };

// An item of an array, or a member of an object. The grammar gives each value there one spelling,
// so equal values are equal bytes.
typedef struct moe_checked_item {
    uint32_t start;
    uint32_t previous, outer; // plus one
    uint32_t depth;
    bool keyed;
} item;

void moe_checker_free(moe_checker *checker) {
    free(checker->text);
    free(checker->items);
}

static bool has_room(moe_checker *k, void *array, size_t *capacity, size_t count, size_t size) {
    k->failed |= !moe_reserve(array, capacity, count + 1, size);
    return !k->failed;
}

// Whether an earlier item begins with the text that `current` has so far, or is just that.
static bool follows_earlier(const moe_checker *k, const moe_check_cursor *c, const item *current,
                            bool wholly) {
    size_t length = c->length - current->start;
    for (const item *later = current, *earlier; later->previous; later = earlier) {
        earlier = &k->items[later->previous - 1];
        size_t size = later->start - 1 - earlier->start;
        if ((wholly ? size == length : size >= length) &&
            memcmp(k->text + earlier->start, k->text + current->start, length) == 0)
            return true;
    }
    return false;
}

// Whether some way on from here could break a check without a comma first.
static bool is_at_risk(const moe_checker *k, const moe_check_cursor *c) {
    for (uint32_t i = c->item; i; i = k->items[i - 1].outer)
        if (follows_earlier(k, c, &k->items[i - 1], false))
            return true;
    return c->divisors;
}

// A number that is far from a multiple belongs to another branch of the schema.
static bool number_divides(const moe_checker *k, const moe_check_cursor *c, const moe_grammar *g) {
    if (!c->divisors)
        return true;
    char text[64] = {0};
    memcpy(text, k->text + c->number, moe_min(c->length - c->number, sizeof text - 1));
    double number = strtod(text, NULL);
    for (size_t i = 0; i < g->divisor_count; i++) {
        double quotient = number / g->divisors[i], error = fabs(quotient - round(quotient));
        if (c->divisors & MOE_CHECK_DIVISOR << i && error > 0 &&
            error <= 4 * DBL_EPSILON * fabs(quotient))
            return false;
    }
    return true;
}

static bool begin_item(moe_checker *k, moe_check_cursor *c, item begun) {
    if (!has_room(k, &k->items, &k->item_capacity, c->item_count, sizeof begun))
        return false;
    begun.start = c->length;
    k->items[c->item_count++] = begun;
    c->item = c->item_count;
    return true;
}

static bool is_blank(const moe_check_cursor *c, uint8_t byte) {
    return !c->in_string && (byte == ' ' || byte == '\n' || byte == '\t');
}

// For a byte outside strings, which has been appended.
static bool follow_structure(moe_checker *k, moe_check_cursor *c, uint8_t byte, bool opens) {
    if (byte == '[' || byte == '{')
        c->depth++;
    if (opens)
        return begin_item(k, c, (item){.outer = c->item, .depth = c->depth, .keyed = byte == '{'});
    if (!c->item)
        return true;
    item current = k->items[c->item - 1];
    bool own = c->depth == current.depth;
    c->in_string = byte == '"';
    if (byte == ']' || byte == '}') {
        c->depth--;
        c->item = own ? current.outer : c->item;
    }
    current.previous = c->item;
    return !own || byte != ',' || begin_item(k, c, current);
}

// `before` and `after` are the checks that the automaton's states on either side call for.
static bool take(moe_checker *k, moe_check_cursor *c, const moe_grammar *g, moe_checks before,
                 uint8_t byte, moe_checks after) {
    if (!isdigit(byte) && byte != '-' && byte != '.') {
        if (!number_divides(k, c, g))
            return false;
        c->divisors = 0;
    } else if (!c->divisors) {
        c->divisors = before & (moe_checks) ~(MOE_CHECK_DIVISOR - 1);
        c->number = c->length;
    }
    bool opens = after & (byte == '[' ? MOE_CHECK_ITEMS : byte == '{' ? MOE_CHECK_KEYS : 0);
    if ((!c->item && !c->divisors && !opens) || is_blank(c, byte))
        return true;
    const item *current = c->item ? &k->items[c->item - 1] : NULL;
    if (current && !c->in_string && c->depth == current->depth &&
        (current->keyed ? byte == ':' : byte == ',' || byte == ']') &&
        follows_earlier(k, c, current, !current->keyed))
        return false;
    if (!has_room(k, &k->text, &k->text_capacity, c->length, 1))
        return false;
    k->text[c->length++] = (char)byte;
    if (!c->in_string)
        return follow_structure(k, c, byte, opens);
    c->in_string = c->escaped || byte != '"';
    c->escaped = !c->escaped && byte == '\\';
    return true;
}

bool moe_checker_take(moe_checker *k, const moe_automaton *a, moe_index from, uint8_t byte,
                      moe_index to) {
    bool ok = take(k, &k->cursor, a->grammar, a->states[from].checks, byte, a->states[to].checks);
    if (!k->cursor.item && !k->cursor.divisors)
        k->cursor = (moe_check_cursor){0};
    return ok;
}

bool moe_checker_watches(moe_checker *k, const moe_automaton *a, bool first_bytes[256]) {
    bool at_risk = is_at_risk(k, &k->cursor);
    for (int byte = 0; byte < 256; byte++) {
        moe_check_cursor c = k->cursor;
        first_bytes[byte] =
            at_risk && (!take(k, &c, a->grammar, 0, (uint8_t)byte, 0) || is_at_risk(k, &c));
    }
    return at_risk;
}

static bool step(moe_checker *k, moe_check_cursor *c, moe_automaton *a, moe_index *state,
                 uint8_t byte, bool special) {
    moe_index from = *state;
    *state = moe_automaton_move(a, from, byte, special);
    return *state > MOE_STATE_DEAD &&
           take(k, c, a->grammar, a->states[from].checks, byte, a->states[*state].checks);
}

// Depth first, along the earlier items, until the text parts from them all.
static bool has_way_on(moe_checker *k, const moe_check_cursor *from, moe_automaton *a,
                       moe_index state, size_t depth, size_t *steps) {
    if (!is_at_risk(k, from) ||
        (a->states[state].complete && number_divides(k, from, a->grammar)) ||
        depth == MAX_SEARCH_DEPTH || ++*steps > MAX_SEARCH_STEPS)
        return true;
    for (int byte = 0; byte < 256 && !a->full; byte++) {
        moe_check_cursor c = *from;
        moe_index next = state;
        // White space can end a number, and is otherwise never needed.
        if ((c.divisors || !is_blank(&c, (uint8_t)byte)) &&
            step(k, &c, a, &next, (uint8_t)byte, false) &&
            has_way_on(k, &c, a, next, depth + 1, steps))
            return true;
    }
    return false;
}

bool moe_checker_allows(moe_checker *k, moe_automaton *a, moe_index state, const uint8_t *bytes,
                        size_t length, bool special) {
    moe_check_cursor c = k->cursor;
    for (size_t i = 0; i < length; i++)
        if (!step(k, &c, a, &state, bytes[i], special))
            return false;
    return has_way_on(k, &c, a, state, 0, &(size_t){0});
}

bool moe_checker_may_end(const moe_checker *k, const moe_grammar *g) {
    return number_divides(k, &k->cursor, g);
}
