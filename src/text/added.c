#include "text/added.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "text/unicode.h"

static bool is_enclosed(const moe_added_token *token, const char *open, const char *close) {
    size_t length = strlen(open);
    return token->length > 2 * length && memcmp(token->text, open, length) == 0 &&
           memcmp(token->text + token->length - length, close, length) == 0;
}

// Some tokenizers leave role markers, such as <｜User｜>, unmarked as special.
static bool is_control(const moe_added_token *token) {
    return token->special || is_enclosed(token, "<|", "|>") || is_enclosed(token, "<｜", "｜>") ||
           is_enclosed(token, "｜", "｜");
}

bool moe_added_check(moe_added_token token, moe_error *error) {
    return (token.length <= MOE_MAX_ADDED_BYTES &&
            moe_utf8_valid_length(token.text, token.length) == token.length) ||
           moe_fail(error, MOE_ERROR_INPUT, "added token %d is not UTF-8 of at most %d bytes",
                    token.id, MOE_MAX_ADDED_BYTES);
}

bool moe_added_put(moe_added_set *set, moe_added_token token) {
    token.text = moe_arena_text(&set->texts, token.text, token.length);
    if (!token.text || !moe_reserve(&set->tokens, &set->capacity, set->count + 1, sizeof token))
        return false;
    set->tokens[set->count++] = token;
    set->first_bytes[(uint8_t)token.text[0]] = true;
    set->any_control |= is_control(&token);
    return true;
}

static int compare_tokens(const void *a, const void *b) {
    const moe_added_token *left = a, *right = b;
    int order = memcmp(left->text, right->text, moe_min(left->length, right->length));
    if (order == 0)
        order = (int)left->length - (int)right->length;
    return order ? order : left->id - right->id;
}

void moe_added_finish(moe_added_set *set) {
    if (set->count)
        qsort(set->tokens, set->count, sizeof *set->tokens, compare_tokens);
}

void moe_added_free(moe_added_set *set) {
    free(set->tokens);
    moe_arena_free(&set->texts);
}

// Among sorted tokens that agree up to `depth`, the first whose byte there is at least `byte`.
static size_t lower_bound(const moe_added_set *set, size_t low, size_t high, size_t depth,
                          int byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const moe_added_token *token = &set->tokens[middle];
        if (token->length <= depth || (uint8_t)token->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const moe_added_token *longest_at(const moe_added_set *set, const char *text,
                                         size_t length) {
    const moe_added_token *longest = NULL;
    size_t low = 0, high = set->first_bytes[(uint8_t)text[0]] ? set->count : 0;
    for (size_t depth = 0; depth < length && low < high; depth++) {
        low = lower_bound(set, low, high, depth, (uint8_t)text[depth]);
        high = lower_bound(set, low, high, depth, (uint8_t)text[depth] + 1);
        if (low < high && set->tokens[low].length == depth + 1)
            longest = &set->tokens[low];
    }
    return longest;
}

bool moe_added_begins_control(const moe_added_set *set, const char *text, size_t length) {
    const moe_added_token *token = longest_at(set, text, length);
    return token && is_control(token);
}

static bool touches_plain(moe_added_walk *walk, moe_text_span span) {
    while (walk->plain_count &&
           (walk->plain->end <= span.start || walk->plain->start == walk->plain->end)) {
        walk->plain++;
        walk->plain_count--;
    }
    return walk->plain_count && walk->plain->start < span.end;
}

static bool touches_word(const moe_added_walk *walk, moe_text_span span) {
    return (span.start > 0 && moe_unicode_is_word(moe_utf8_previous(walk->text, &span.start))) ||
           (span.end < walk->length && moe_unicode_is_word(moe_utf8_next(walk->text, &span.end)));
}

static moe_text_span with_spaces(const moe_added_walk *walk, const moe_added_token *token,
                                 moe_text_span span) {
    if (token->lstrip) {
        size_t at = span.start = moe_max(span.start, walk->taken);
        while (at > walk->taken && moe_unicode_is_space(moe_utf8_previous(walk->text, &at)))
            span.start = at;
    }
    if (token->rstrip) {
        size_t at = span.end = moe_max(span.end, walk->taken);
        while (at < walk->length && moe_unicode_is_space(moe_utf8_next(walk->text, &at)))
            span.end = at;
    }
    return span;
}

bool moe_added_next(moe_added_walk *walk, moe_text_span *ordinary, int32_t *id) {
    while (walk->searched < walk->length) {
        size_t start = walk->searched;
        const moe_added_token *token =
            longest_at(walk->set, walk->text + start, walk->length - start);
        walk->searched += token ? token->length : 1;
        moe_text_span span = {start, walk->searched};
        if (!token || (is_control(token) && touches_plain(walk, span)) ||
            (token->single_word && touches_word(walk, span)))
            continue;
        span = with_spaces(walk, token, span);
        *ordinary = (moe_text_span){walk->taken, moe_max(walk->taken, span.start)};
        *id = span.start < span.end ? token->id : MOE_NO_TOKEN;
        walk->taken = span.end;
        return true;
    }
    *ordinary = (moe_text_span){walk->taken, walk->length};
    *id = MOE_NO_TOKEN;
    walk->taken = walk->length;
    return ordinary->start < ordinary->end;
}
