// Filters of text and numbers.
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "template/builtins.h"
#include "template/operators.h"
#include "template/print.h"
#include "template/str.h"
#include "template/unicode.h"

static py_value self_text(const jinja_call *call) {
    return moe_py_str(call->box, call->self);
}

static py_value mark_safe(const jinja_call *call) {
    py_value text = self_text(call);
    text.markup = true;
    return text;
}

static py_value escape(const jinja_call *call) {
    return moe_py_escape(call->box, self_text(call));
}

static py_value fall_back(const jinja_call *call) {
    bool lacking = call->self.kind == PY_UNDEFINED ||
                   (moe_py_truth(call->given[1]) && !moe_py_truth(call->self));
    return lacking ? py_or(call->given[0], py_text("")) : call->self;
}

static py_value trim(const jinja_call *call) {
    return moe_py_strip(call->box, self_text(call), call->given[0], PY_BOTH);
}

static py_value change_case(const jinja_call *call) {
    return moe_py_change_case(call->box, self_text(call), (py_case)call->variant);
}

// Unlike the method of that name, this starts a word only after a space, a dash or a bracket.
static py_value title(const jinja_call *call) {
    sandbox *box = call->box;
    py_value text = self_text(call), out = py_text("");
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        while (end < text.length) {
            int32_t c = moe_py_next_char(box, text, &end);
            if (moe_py_is_space(c) || (c > 0 && c <= '~' && strchr("-({[<", c)))
                break;
        }
        size_t second = moe_py_advance(box, text, start, 1);
        moe_py_append(box, &out, moe_py_change_case(box, py_part(text, start, second), PY_UPPER));
        moe_py_append(box, &out, moe_py_change_case(box, py_part(text, second, end), PY_LOWER));
    }
    return out;
}

static py_value replace(const jinja_call *call) {
    sandbox *box = call->box;
    return moe_py_replace(box, self_text(call), moe_py_str(box, call->given[0]),
                          moe_py_str(box, call->given[1]), moe_py_limit(box, call->given[2]));
}

static py_value format(const jinja_call *call) {
    if (call->all.keywords.length)
        sandbox_refuse(call->box, "the filter 'format' with named values");
    return moe_py_percent(call->box, self_text(call), call->all.values);
}

static py_value indentation(sandbox *box, py_value width) {
    return width.kind == PY_STRING ? width
                                   : moe_py_repeat(box, py_text(" "), moe_py_whole(box, width));
}

static py_value indent(const jinja_call *call) {
    sandbox *box = call->box;
    py_value text = moe_py_need_string(box, call->self), out = py_text("");
    py_value margin = indentation(box, py_or(call->given[0], py_int(4)));
    moe_py_write(box, &text, "\n");
    py_value lines = moe_py_split_lines(box, text, false);
    for (size_t i = 0; i < lines.length; i++) {
        moe_py_write(box, &out, i ? "\n" : "");
        if (i ? lines.items[i].length || moe_py_truth(call->given[2])
              : moe_py_truth(call->given[1]))
            moe_py_append(box, &out, margin);
        moe_py_append(box, &out, lines.items[i]);
    }
    out.markup = text.markup;
    return out;
}

static py_value to_json(const jinja_call *call) {
    sandbox *box = call->box;
    bool indented = py_given(call->given[1]);
    py_json_style style = {
        .ascii = moe_py_truth(call->given[0]),
        .indent = indented ? indentation(box, call->given[1]) : (py_value){0},
        .item_separator = py_text(indented ? "," : ", "),
        .key_separator = py_text(": "),
        .sort_keys = moe_py_truth(call->given[3]),
    };
    if (py_given(call->given[2])) {
        py_value separators = moe_py_iterate(box, call->given[2]);
        if (separators.length != 2)
            sandbox_error(box, "'tojson' takes two separators");
        style.item_separator = moe_py_need_string(box, separators.items[0]);
        style.key_separator = moe_py_need_string(box, separators.items[1]);
    }
    return moe_py_dumps(box, call->self, &style);
}

// The number that a string spells, or absent.
static py_value read_number(sandbox *box, py_value string) {
    py_value text = moe_py_strip(box, string, (py_value){0}, PY_BOTH);
    moe_sandbox_spend(box, text.length);
    for (size_t i = 0; i < text.length; i++) {
        if (text.text[i] == '_' || text.text[i] & 0x80)
            sandbox_refuse(box, "reading '%.*s' as a number", PY_SHOWN(text));
        if (strchr("xX(", text.text[i])) // C's own spellings
            return (py_value){0};
    }
    size_t length = text.length;
    moe_py_append(box, &text, py_string("", 1));
    char *end;
    errno = 0;
    int64_t integer = strtoll(text.text, &end, 10);
    if (integer && !errno && end == text.text + length)
        return py_int(integer);
    double real = strtod(text.text, &end);
    return length && end == text.text + length ? py_float(real) : (py_value){0};
}

static py_value self_number(const jinja_call *call) {
    if (call->self.kind == PY_UNDEFINED)
        moe_py_mismatch(call->box, "cannot convert", call->self);
    if (call->self.kind == PY_STRING)
        return read_number(call->box, call->self);
    return py_is_number(call->self) ? call->self : (py_value){0};
}

static py_value to_int(const jinja_call *call) {
    py_value number = self_number(call);
    if (number.kind == PY_ABSENT || (number.kind == PY_FLOAT && isnan(number.real)))
        return py_or(call->given[0], py_int(0));
    if (number.kind == PY_FLOAT && fabs(number.real) >= 0x1p63)
        sandbox_refuse(call->box, "computing with an integer past 64 bits");
    return py_int(number.kind == PY_FLOAT ? (int64_t)number.real : moe_py_whole(call->box, number));
}

static py_value to_float(const jinja_call *call) {
    py_value number = self_number(call);
    return number.kind == PY_ABSENT ? py_or(call->given[0], py_float(0))
                                    : py_float(moe_py_real(call->box, number));
}

static py_value absolute(const jinja_call *call) {
    return moe_py_signed(call->box, call->self, signbit(moe_py_real(call->box, call->self)));
}

static py_value round_number(const jinja_call *call) {
    sandbox *box = call->box;
    double real = moe_py_real(box, call->self);
    int64_t places = moe_py_whole(box, py_or(call->given[0], py_int(0)));
    py_value method = moe_py_need_string(box, py_or(call->given[1], py_text("common")));
    if (places < 0 || places > 15 || !isfinite(real))
        sandbox_refuse(box, "rounding %g to %lld places", real, (long long)places);
    if (py_spells(method, "ceil") || py_spells(method, "floor")) {
        double scale = pow(10, (double)places);
        // Python goes through an integer, which has no negative zero.
        return py_float(((method.text[0] == 'c' ? ceil : floor)(real * scale) + 0.0) / scale);
    }
    if (!py_spells(method, "common"))
        sandbox_error(box, "'round' takes the method common, ceil or floor");
    if (call->self.kind != PY_FLOAT)
        return py_int(call->self.integer);
    py_value text = py_text("");
    moe_py_printf(box, &text, "%.*f", (int)places, real);
    return py_float(moe_py_real(box, read_number(box, text)));
}

const jinja_builtin *moe_jinja_filter(py_value name) {
    static const jinja_builtin filters[] = {
        {"string", self_text, "", 0},
        {"safe", mark_safe, "", 0},
        {"escape", escape, "", 0},
        {"e", escape, "", 0},
        {"default", fall_back, "default_value? boolean?", 0},
        {"d", fall_back, "default_value? boolean?", 0},
        {"trim", trim, "chars?", 0},
        {"lower", change_case, "", PY_LOWER},
        {"upper", change_case, "", PY_UPPER},
        {"capitalize", change_case, "", PY_CAPITALIZE},
        {"title", title, "", 0},
        {"replace", replace, "old new count?", 0},
        {"format", format, "*", 0},
        {"indent", indent, "width? first? blank?", 0},
        {"tojson", to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
        {"int", to_int, "default?", 0},
        {"float", to_float, "default?", 0},
        {"abs", absolute, "", 0},
        {"round", round_number, "precision? method?", 0},
        {0},
    };
    const jinja_builtin *filter = moe_jinja_look_up(filters, name);
    return filter ? filter : moe_jinja_sequence_filter(name);
}
