#include "template/builtins.h"

const jinja_builtin *moe_jinja_look_up(const jinja_builtin *table, py_value name) {
    for (; table->name && name.length; table++)
        if (table->name[0] == name.text[0] && py_spells(name, table->name))
            return table;
    return NULL;
}

bool moe_jinja_is_among(py_value name, const char *words) {
    while (*words) {
        size_t length = strcspn(words, " ");
        if (py_same_text(name, py_string(words, length)))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

const jinja_builtin *moe_jinja_require(sandbox *box, const jinja_builtin *builtin, const char *what,
                                       py_value name) {
    static const char lacking[] = "attr batch center filesizeformat filter forceescape groupby "
                                  "pprint random slice striptags test truncate urlencode urlize "
                                  "wordcount wordwrap xmlattr";
    if (builtin)
        return builtin;
    if (moe_jinja_is_among(name, lacking))
        sandbox_refuse(box, "the %s '%.*s'", what, PY_SHOWN(name));
    sandbox_error(box, "Jinja has no %s '%.*s'", what, PY_SHOWN(name));
}

static void match_parameters(const jinja_builtin *builtin, jinja_call *call) {
    py_value values = call->all.values, keywords = call->all.keywords;
    size_t count = 0, matched = 0;
    for (const char *rest = builtin->parameters; *rest; count++) {
        py_value name = py_string(rest, strcspn(rest, " ?"));
        const py_value *value =
            count < values.length ? &values.items[count] : moe_py_find(call->box, keywords, name);
        rest += name.length;
        if (value) {
            call->given[count] = *value;
            matched++;
        } else if (*rest != '?') {
            sandbox_error(call->box, "'%s' needs the argument '%.*s'", builtin->name,
                          PY_SHOWN(name));
        }
        rest += strspn(rest, " ?");
    }
    if (values.length > count)
        sandbox_refuse(call->box, "'%s' with more than %zu arguments", builtin->name, count);
    if (matched < (size_t)values.length + keywords.length)
        sandbox_error(call->box, "'%s' got an unknown or repeated argument; it takes (%s)",
                      builtin->name, builtin->parameters);
}

py_value moe_jinja_invoke(sandbox *box, const jinja_builtin *builtin, py_value self,
                          jinja_arguments arguments) {
    jinja_call call = {.box = box, .self = self, .all = arguments, .variant = builtin->variant};
    moe_sandbox_enter(box);
    if (builtin->parameters[0] != '*')
        match_parameters(builtin, &call);
    py_value result = builtin->run(&call);
    sandbox_leave(box);
    return result;
}

py_value moe_jinja_bind(sandbox *box, const jinja_builtin *builtin, py_value self) {
    jinja_bound *bound = moe_sandbox_alloc(box, 1, sizeof *bound);
    *bound = (jinja_bound){builtin, self};
    return (py_value){.kind = PY_BUILTIN, .object = bound};
}
