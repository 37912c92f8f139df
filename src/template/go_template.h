// Go's text/template, translated to Jinja, as far as Ollama's chat templates use it.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// The translation reads its data from a Jinja variable `go_root`, where `.ToolCalls` is
// `tool_calls`, and needs MOE_GO_PRELUDE before it.
#define MOE_GO_PRELUDE                                                                    \
    "{% set go_vars = namespace() %}"                                                     \
    "{% macro go_json(value) %}{{ value | tojson(separators=(',', ':')) }}{% endmacro %}" \
    "{% macro go_print(value) %}{% if value is string %}{{ value }}"                      \
    "{% elif value is defined and value is not none %}{{ go_json(value) }}{% endif %}"    \
    "{% endmacro %}"

// Appends the translation. From the first mention of the field `last_field`, which may be NULL,
// nothing more is printed. What cannot be translated is refused by name.
bool moe_go_template_translate(const char *source, const char *last_field, moe_buffer *jinja,
                               moe_error *error);

// Appends text as a Jinja string literal.
void moe_jinja_quote(moe_buffer *jinja, const char *text, size_t length);
