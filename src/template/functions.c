// The global functions.
#include <time.h>

#include "template/builtins.h"
#include "template/print.h"

enum { MAX_RANGE = 100000 }; // as in jinja2's sandbox

static py_value range(const jinja_call *call) {
    sandbox *box = call->box;
    bool from_zero = call->given[1].kind == PY_ABSENT;
    int64_t at = from_zero ? 0 : moe_py_whole(box, call->given[0]);
    int64_t stop = moe_py_whole(box, call->given[from_zero ? 0 : 1]);
    int64_t step = moe_py_whole(box, py_or(call->given[2], py_int(1)));
    if (step == 0)
        sandbox_error(box, "a range's step cannot be zero");
    if (step > 0 ? at >= stop : at <= stop)
        return py_empty(PY_RANGE);
    uint64_t span = step > 0 ? (uint64_t)stop - (uint64_t)at : (uint64_t)at - (uint64_t)stop;
    uint64_t count = (span - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1;
    if (count > MAX_RANGE)
        sandbox_error(box, "the range is longer than the limit of %d", MAX_RANGE);
    py_value *items = moe_sandbox_alloc(box, count, sizeof *items);
    for (uint64_t i = 0; i < count; i++)
        items[i] = py_int((int64_t)((uint64_t)at + i * (uint64_t)step));
    return (py_value){.kind = PY_RANGE, .length = (uint32_t)count, .items = items};
}

static void store_pairs(sandbox *box, py_value *dict, py_value source) {
    if (source.kind == PY_UNDEFINED)
        moe_py_mismatch(box, "cannot copy", source);
    py_value pairs = (source.kind == PY_DICT ? moe_py_pairs : moe_py_iterate)(box, source);
    for (size_t i = 0; i < pairs.length; i++) {
        py_value pair = moe_py_iterate(box, pairs.items[i]);
        if (pair.length != 2)
            sandbox_error(box, "a mapping is made of pairs");
        moe_py_store(box, dict, pair.items[0], pair.items[1]);
    }
}

static py_value mapping(const jinja_call *call) {
    py_value dict = py_empty(PY_DICT);
    if (call->all.values.length > 1)
        sandbox_error(call->box, "a mapping is made from one argument at most");
    if (call->all.values.length)
        store_pairs(call->box, &dict, call->all.values.items[0]);
    store_pairs(call->box, &dict, call->all.keywords);
    return call->variant == PY_DICT ? dict : moe_py_wrap(call->box, PY_NAMESPACE, dict);
}

static py_value raise_exception(const jinja_call *call) {
    py_value message = moe_py_str(call->box, call->given[0]);
    moe_sandbox_throw(call->box, MOE_ERROR_ARGUMENT, "%.*s", PY_SHOWN(message));
}

static py_value strftime_now(const jinja_call *call) {
    sandbox *box = call->box;
    py_value format = moe_py_need_string(box, call->given[0]);
    struct timespec now;
    struct tm local;
    if (!timespec_get(&now, TIME_UTC) || !localtime_r(&now.tv_sec, &local))
        sandbox_error(box, "the time of day is unknown");
    // Python fills these in itself, and its time has no zone. The leading space tells an empty
    // result from a failure.
    py_value plain = py_text(" ");
    for (size_t at = 0; at < format.length; at++) {
        size_t length = format.text[at] == '%' && at + 1 < format.length ? 2 : 1;
        py_value part = py_part(format, at, at + length);
        if (py_spells(part, "%f"))
            moe_py_printf(box, &plain, "%06ld", now.tv_nsec / 1000);
        else if (!py_spells(part, "%z") && !py_spells(part, "%Z"))
            moe_py_append(box, &plain, part);
        at += length - 1;
    }
    moe_py_append(box, &plain, py_string("", 1));
    moe_sandbox_spend(box, format.length);
    size_t capacity = 16 * (size_t)plain.length + 64;
    char *text = moe_sandbox_alloc(box, capacity, 1);
    size_t length = strftime(text, capacity, plain.text, &local);
    if (!length)
        sandbox_refuse(box, "the time format '%.*s'", PY_SHOWN(format));
    return py_string(text + 1, length - 1);
}

static py_value lacking(const jinja_call *call) {
    sandbox_refuse(call->box, "the functions 'cycler', 'joiner' and 'lipsum'");
}

const jinja_builtin *moe_jinja_function(py_value name) {
    static const jinja_builtin functions[] = {
        {"range", range, "start stop? step?", 0},
        {"dict", mapping, "*", PY_DICT},
        {"namespace", mapping, "*", PY_NAMESPACE},
        {"raise_exception", raise_exception, "message", 0},
        {"strftime_now", strftime_now, "format", 0},
        {"cycler", lacking, "*", 0},
        {"joiner", lacking, "*", 0},
        {"lipsum", lacking, "*", 0},
        {0},
    };
    return moe_jinja_look_up(functions, name);
}
