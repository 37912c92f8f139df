// json.dumps.
#include <math.h>

#include "template/compare.h"
#include "template/print.h"
#include "template/unicode.h"

typedef struct {
    sandbox *box;
    const py_json_style *style;
    py_value out;
    size_t level;
} writer;

static void write_string(writer *w, py_value string) {
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    moe_py_write(w->box, &w->out, "\"");
    size_t written = 0;
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        int32_t c = moe_py_next_char(w->box, string, &next);
        if (c >= ' ' && c != '"' && c != '\\' && (c <= '~' || !w->style->ascii))
            continue;
        moe_py_append(w->box, &w->out, py_part(string, written, at));
        written = next;
        const char *named = c > 0 && c <= '~' ? strchr(special, c) : NULL;
        if (named)
            moe_py_append(w->box, &w->out, py_string((char[]){'\\', letters[named - special]}, 2));
        else if (c < 0x10000)
            moe_py_printf(w->box, &w->out, "\\u%04x", c);
        else
            moe_py_printf(w->box, &w->out, "\\u%04x\\u%04x", 0xD7C0 + (c >> 10),
                          0xDC00 + (c & 0x3FF));
    }
    moe_py_append(w->box, &w->out, py_part(string, written, string.length));
    moe_py_write(w->box, &w->out, "\"");
}

static py_value scalar_text(sandbox *box, py_value value) {
    if (value.kind == PY_NONE)
        return py_text("null");
    if (value.kind == PY_BOOL)
        return py_text(value.integer ? "true" : "false");
    if (value.kind == PY_FLOAT && !isfinite(value.real))
        return py_text(isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity");
    if (!py_is_number(value))
        moe_py_mismatch(box, "JSON cannot hold", value);
    return moe_py_str(box, value);
}

static void break_line(writer *w) {
    if (w->style->indent.kind == PY_ABSENT)
        return;
    moe_py_write(w->box, &w->out, "\n");
    for (size_t i = 0; w->style->indent.length && i < w->level; i++)
        moe_py_append(w->box, &w->out, w->style->indent);
}

static void write_value(writer *w, py_value value);

static void write_container(writer *w, py_value value) {
    bool dict = value.kind == PY_DICT;
    py_value items = dict ? moe_py_pairs(w->box, value) : value;
    if (dict && w->style->sort_keys)
        items = moe_py_sorted(w->box, items, moe_py_iterate(w->box, value), false);
    moe_py_write(w->box, &w->out, dict ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < items.length; i++) {
        if (i)
            moe_py_append(w->box, &w->out, w->style->item_separator);
        break_line(w);
        py_value item = items.items[i];
        if (dict) {
            py_value key = item.items[0];
            write_string(w, key.kind == PY_STRING ? key : scalar_text(w->box, key));
            moe_py_append(w->box, &w->out, w->style->key_separator);
        }
        write_value(w, dict ? item.items[1] : item);
    }
    w->level--;
    if (items.length)
        break_line(w);
    moe_py_write(w->box, &w->out, dict ? "}" : "]");
}

static void write_value(writer *w, py_value value) {
    moe_sandbox_enter(w->box);
    if (value.kind == PY_STRING)
        write_string(w, value);
    else if (value.kind == PY_LIST || value.kind == PY_TUPLE || value.kind == PY_DICT)
        write_container(w, value);
    else
        moe_py_append(w->box, &w->out, scalar_text(w->box, value));
    sandbox_leave(w->box);
}

py_value moe_py_dumps(sandbox *box, py_value value, const py_json_style *style) {
    writer w = {box, style, py_text(""), 0};
    write_value(&w, value);
    return w.out;
}
