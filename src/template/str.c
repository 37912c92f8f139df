#include "template/str.h"

#include "template/unicode.h"

size_t moe_py_search(sandbox *box, py_value string, py_value part, size_t start) {
    const char *match = memmem(string.text + start, string.length - start, part.text, part.length);
    size_t end = match ? (size_t)(match - string.text) : string.length;
    moe_sandbox_spend(box, 1 + (end - start + part.length) / PY_BYTES_PER_STEP);
    return match ? end : PY_NOT_FOUND;
}

size_t moe_py_search_back(sandbox *box, py_value string, py_value part) {
    for (size_t end = string.length; end >= part.length; end--) {
        moe_sandbox_spend(box, 1 + part.length / PY_BYTES_PER_STEP);
        if (py_same_text(py_part(string, end - part.length, end), part))
            return end - part.length;
    }
    return PY_NOT_FOUND;
}

// Drops characters from one end for as long as being in the set equals `member`.
static py_value drop(sandbox *box, py_value string, py_value set, py_side side, bool member) {
    while (string.length) {
        size_t at = side == PY_LEFT ? 0 : string.length;
        int32_t character =
            (side == PY_LEFT ? moe_py_next_char : moe_py_previous_char)(box, string, &at);
        py_value head = py_part(string, 0, at), tail = py_part(string, at, string.length);
        bool found = py_given(set)
                         ? moe_py_search(box, set, side == PY_LEFT ? head : tail, 0) != PY_NOT_FOUND
                         : moe_py_is_space(character);
        if (found != member)
            break;
        string = side == PY_LEFT ? tail : head;
    }
    return string;
}

py_value moe_py_strip(sandbox *box, py_value string, py_value characters, py_side sides) {
    if (py_given(characters))
        moe_py_need_string(box, characters);
    if (sides & PY_LEFT)
        string = drop(box, string, characters, PY_LEFT, true);
    return sides & PY_RIGHT ? drop(box, string, characters, PY_RIGHT, true) : string;
}

static py_value split_words(sandbox *box, py_value string, size_t limit, py_side from) {
    py_value words = py_empty(PY_LIST), spaces = {0};
    while ((string = drop(box, string, spaces, from, true)).length) {
        py_value rest = words.length < limit ? drop(box, string, spaces, from, false) : py_text("");
        size_t start = from == PY_LEFT ? 0 : rest.length;
        moe_py_push(box, &words, py_part(string, start, start + string.length - rest.length));
        string = rest;
    }
    return words;
}

static py_value split_at(sandbox *box, py_value string, py_value separator, size_t limit,
                         py_side from) {
    if (!moe_py_need_string(box, separator).length)
        sandbox_error(box, "the separator is empty");
    py_value parts = py_empty(PY_LIST);
    while (parts.length < limit) {
        size_t at = from == PY_LEFT ? moe_py_search(box, string, separator, 0)
                                    : moe_py_search_back(box, string, separator);
        if (at == PY_NOT_FOUND)
            break;
        py_value head = py_part(string, 0, at);
        py_value tail = py_part(string, at + separator.length, string.length);
        moe_py_push(box, &parts, from == PY_LEFT ? head : tail);
        string = from == PY_LEFT ? tail : head;
    }
    moe_py_push(box, &parts, string);
    return parts;
}

py_value moe_py_split(sandbox *box, py_value string, py_value separator, size_t limit,
                      py_side from) {
    py_value parts = py_given(separator) ? split_at(box, string, separator, limit, from)
                                         : split_words(box, string, limit, from);
    return from == PY_LEFT ? parts : moe_py_reversed(box, parts);
}

static bool ends_line(int32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

py_value moe_py_split_lines(sandbox *box, py_value string, bool keep_ends) {
    py_value lines = py_empty(PY_LIST);
    size_t start = 0;
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        int32_t character = moe_py_next_char(box, string, &next);
        if (!ends_line(character))
            continue;
        next += character == '\r' && next < string.length && string.text[next] == '\n';
        moe_py_push(box, &lines, py_part(string, start, keep_ends ? next : at));
        start = next;
    }
    if (start < string.length)
        moe_py_push(box, &lines, py_part(string, start, string.length));
    return lines;
}

py_value moe_py_replace(sandbox *box, py_value string, py_value old, py_value new, size_t limit) {
    py_value out = py_text("");
    size_t done = 0;
    for (size_t count = 0; count < limit; count++) {
        // The empty string matches once before each character, and at the end.
        size_t at = old.length || !count   ? moe_py_search(box, string, old, done)
                    : done < string.length ? moe_py_advance(box, string, done, 1)
                                           : PY_NOT_FOUND;
        if (at == PY_NOT_FOUND)
            break;
        moe_py_append(box, &out, py_part(string, done, at));
        moe_py_append(box, &out, new);
        done = at + old.length;
    }
    moe_py_append(box, &out, py_part(string, done, string.length));
    return out;
}

py_value moe_py_join(sandbox *box, py_value separator, py_value strings) {
    py_value out = py_text("");
    moe_sandbox_spend(box, strings.length);
    for (size_t i = 0; i < strings.length; i++) {
        if (i)
            moe_py_append(box, &out, separator);
        moe_py_append(box, &out, moe_py_need_string(box, strings.items[i]));
    }
    return out;
}

py_value moe_py_repeat(sandbox *box, py_value value, int64_t times) {
    py_value out = py_part(value, 0, 0);
    for (int64_t i = 0; value.length && i < times; i++) {
        moe_sandbox_spend(box, 1);
        moe_py_append(box, &out, value);
    }
    return out;
}

py_value moe_py_reversed(sandbox *box, py_value value) {
    py_value out = py_part(value, 0, 0);
    for (size_t end = value.length, start = end; end > 0; end = start) {
        if (value.kind == PY_STRING)
            moe_py_previous_char(box, value, &start);
        else
            start--;
        moe_py_append(box, &out, py_part(value, start, end));
    }
    return out;
}

py_value moe_py_escape(sandbox *box, py_value string) {
    static const char *const entities[][2] = {{"&", "&amp;"}, {"<", "&lt;"},   {">", "&gt;"},
                                              {"'", "&#39;"}, {"\"", "&#34;"}, {NULL}};
    if (string.markup)
        return string;
    for (size_t i = 0; entities[i][0]; i++)
        string =
            moe_py_replace(box, string, py_text(entities[i][0]), py_text(entities[i][1]), SIZE_MAX);
    string.markup = true;
    return string;
}

size_t moe_py_limit(sandbox *box, py_value count) {
    return !py_given(count) || moe_py_whole(box, count) < 0 ? SIZE_MAX : (size_t)count.integer;
}
