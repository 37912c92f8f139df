// The methods of strings, dicts and lists.
#include "template/access.h"
#include "template/builtins.h"
#include "template/compare.h"
#include "template/print.h"
#include "template/str.h"
#include "template/unicode.h"

// Strings that are marked safe escape the arguments of some methods.
static py_value unmarked_self(const jinja_call *call) {
    if (call->self.markup)
        sandbox_refuse(call->box, "this method on a string that is marked safe");
    return call->self;
}

static py_value text_argument(const jinja_call *call, size_t index) {
    return moe_py_need_string(call->box, call->given[index]);
}

static py_value strip(const jinja_call *call) {
    return moe_py_strip(call->box, call->self, call->given[0], (py_side)call->variant);
}

static py_value change_case(const jinja_call *call) {
    return moe_py_change_case(call->box, call->self, (py_case)call->variant);
}

static py_value split(const jinja_call *call) {
    return moe_py_split(call->box, call->self, call->given[0],
                        moe_py_limit(call->box, call->given[1]), (py_side)call->variant);
}

static py_value split_lines(const jinja_call *call) {
    return moe_py_split_lines(call->box, call->self, moe_py_truth(call->given[0]));
}

static py_value partition(const jinja_call *call) {
    py_value separator = text_argument(call, 0), nothing = py_text("");
    py_value parts =
        moe_py_split(call->box, unmarked_self(call), separator, 1, (py_side)call->variant);
    bool found = parts.length == 2, left = call->variant == PY_LEFT;
    py_value out = py_empty(PY_TUPLE);
    moe_py_push(call->box, &out, found || left ? parts.items[0] : nothing);
    moe_py_push(call->box, &out, found ? separator : nothing);
    moe_py_push(call->box, &out, found || !left ? parts.items[found] : nothing);
    return out;
}

static py_value replace(const jinja_call *call) {
    return moe_py_replace(call->box, unmarked_self(call), text_argument(call, 0),
                          text_argument(call, 1), moe_py_limit(call->box, call->given[2]));
}

static py_value join(const jinja_call *call) {
    return moe_py_join(call->box, unmarked_self(call), moe_py_iterate(call->box, call->given[0]));
}

static py_value format(const jinja_call *call) {
    return moe_py_format(call->box, unmarked_self(call), call->all.values, call->all.keywords);
}

static bool has_affix(const jinja_call *call, py_value affix) {
    if (moe_py_need_string(call->box, affix).length > call->self.length)
        return false;
    size_t start = call->variant == PY_LEFT ? 0 : call->self.length - affix.length;
    return moe_py_equal(call->box, py_part(call->self, start, start + affix.length), affix);
}

static py_value test_affix(const jinja_call *call) {
    py_value choices = call->given[0];
    if (choices.kind != PY_TUPLE)
        return py_bool(has_affix(call, choices));
    moe_sandbox_spend(call->box, choices.length);
    for (size_t i = 0; i < choices.length; i++)
        if (has_affix(call, choices.items[i]))
            return py_bool(true);
    return py_bool(false);
}

static py_value remove_affix(const jinja_call *call) {
    size_t cut = has_affix(call, call->given[0]) ? call->given[0].length : 0;
    size_t start = call->variant == PY_LEFT ? cut : 0;
    return py_part(call->self, start, start + call->self.length - cut);
}

enum { MUST_EXIST = 4 }; // beside a py_side

static py_value find(const jinja_call *call) {
    sandbox *box = call->box;
    py_value part = text_argument(call, 0), start = call->given[1], self = call->self;
    py_value range = moe_jinja_slice(box, self, start, call->given[2], (py_value){0});
    if (!part.length && (py_given(start) || py_given(call->given[2])))
        sandbox_refuse(box, "searching part of a string for the empty string");
    size_t at = call->variant & PY_LEFT ? moe_py_search(box, range, part, 0)
                                        : moe_py_search_back(box, range, part);
    if (at == PY_NOT_FOUND && call->variant & MUST_EXIST)
        sandbox_error(box, "the substring is not found");
    if (at == PY_NOT_FOUND)
        return py_int(-1);
    at += (size_t)(range.text - self.text);
    return py_int((int64_t)moe_py_length(box, py_part(self, 0, at)));
}

static py_value count_substrings(const jinja_call *call) {
    py_value part = text_argument(call, 0);
    if (!part.length)
        return py_int((int64_t)moe_py_length(call->box, call->self) + 1);
    return py_int(moe_py_split(call->box, call->self, part, SIZE_MAX, PY_LEFT).length - 1);
}

static py_value is_space(const jinja_call *call) {
    return py_bool(call->self.length &&
                   !moe_py_strip(call->box, call->self, (py_value){0}, PY_LEFT).length);
}

static const jinja_builtin string_methods[] = {
    {"strip", strip, "chars?", PY_BOTH},
    {"lstrip", strip, "chars?", PY_LEFT},
    {"rstrip", strip, "chars?", PY_RIGHT},
    {"lower", change_case, "", PY_LOWER},
    {"upper", change_case, "", PY_UPPER},
    {"capitalize", change_case, "", PY_CAPITALIZE},
    {"title", change_case, "", PY_TITLE},
    {"split", split, "sep? maxsplit?", PY_LEFT},
    {"rsplit", split, "sep? maxsplit?", PY_RIGHT},
    {"splitlines", split_lines, "keepends?", 0},
    {"partition", partition, "sep", PY_LEFT},
    {"rpartition", partition, "sep", PY_RIGHT},
    {"replace", replace, "old new count?", 0},
    {"join", join, "iterable", 0},
    {"format", format, "*", 0},
    {"startswith", test_affix, "prefix", PY_LEFT},
    {"endswith", test_affix, "suffix", PY_RIGHT},
    {"removeprefix", remove_affix, "prefix", PY_LEFT},
    {"removesuffix", remove_affix, "suffix", PY_RIGHT},
    {"find", find, "sub start? end?", PY_LEFT},
    {"rfind", find, "sub start? end?", PY_RIGHT},
    {"index", find, "sub start? end?", PY_LEFT | MUST_EXIST},
    {"rindex", find, "sub start? end?", PY_RIGHT | MUST_EXIST},
    {"count", count_substrings, "sub", 0},
    {"isspace", is_space, "", 0},
    {0},
};

static py_value get(const jinja_call *call) {
    const py_value *member = moe_py_find(call->box, call->self, call->given[0]);
    return member ? *member : py_or(call->given[1], py_empty(PY_NONE));
}

static py_value items(const jinja_call *call) {
    return py_as(PY_VIEW, moe_py_pairs(call->box, call->self));
}

static py_value keys_or_values(const jinja_call *call) {
    py_value view = py_empty(PY_VIEW);
    for (size_t i = 0; i < call->self.length; i++)
        moe_py_push(call->box, &view, (call->variant ? py_entry : py_key)(call->self, i));
    return view;
}

static py_value copy(const jinja_call *call) {
    return call->self; // nothing can change either
}

static const jinja_builtin dict_methods[] = {
    {"get", get, "key default?", 0},   {"items", items, "", 0}, {"keys", keys_or_values, "", 0},
    {"values", keys_or_values, "", 1}, {"copy", copy, "", 0},   {0},
};

static py_value count_items(const jinja_call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.length; i++)
        count += moe_py_equal(call->box, call->self.items[i], call->given[0]);
    return py_int(count);
}

static py_value index_of_item(const jinja_call *call) {
    for (uint32_t i = 0; i < call->self.length; i++)
        if (moe_py_equal(call->box, call->self.items[i], call->given[0]))
            return py_int(i);
    sandbox_error(call->box, "the item is not in the list");
}

static const jinja_builtin list_methods[] = {
    {"copy", copy, "", 0}, // first, since tuples and ranges have only the others
    {"count", count_items, "value", 0},
    {"index", index_of_item, "value", 0},
    {0},
};

const jinja_builtin *moe_jinja_method(py_value self, py_value name) {
    if (self.kind == PY_STRING)
        return moe_jinja_look_up(string_methods, name);
    if (self.kind == PY_DICT)
        return moe_jinja_look_up(dict_methods, name);
    return py_is_indexed(self) ? moe_jinja_look_up(list_methods + (self.kind != PY_LIST), name)
                               : NULL;
}

static const char *lacking_attributes(py_value self) {
    switch (self.kind) {
    case PY_STRING:
        return "casefold center encode expandtabs format_map isalnum isalpha isascii isdecimal "
               "isdigit isidentifier islower isnumeric isprintable istitle isupper ljust maketrans "
               "rjust swapcase translate zfill";
    case PY_RANGE:
        return "start stop step";
    case PY_MACRO:
        return "name arguments caller catch_kwargs catch_varargs";
    case PY_DICT:
    case PY_BUILTIN:
        return "fromkeys";
    default:
        return py_is_number(self) ? "as_integer_ratio bit_count bit_length conjugate denominator "
                                    "hex imag is_integer numerator real to_bytes"
                                  : "";
    }
}

py_value moe_jinja_other_attribute(sandbox *box, py_value self, py_value name) {
    const char *mutators = self.kind == PY_DICT   ? "clear pop popitem setdefault update"
                           : self.kind == PY_LIST ? "append clear extend insert pop remove "
                                                    "reverse sort"
                                                  : "";
    if (moe_jinja_is_among(name, mutators))
        return py_as(PY_UNDEFINED, name);
    if (moe_jinja_is_among(name, lacking_attributes(self)))
        sandbox_refuse(box, "the attribute '%.*s' of %s", PY_SHOWN(name), moe_py_type_name(self));
    return (py_value){0};
}
