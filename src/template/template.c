#include "template/template.h"

#include <stdlib.h>

#include "template/evaluator.h"
#include "template/parser.h"
#include "template/unicode.h"

struct moe_template {
    moe_arena arena;
    const jinja_node *body;
};

typedef struct {
    py_value source;
    const jinja_node *body;
} compilation;

static void check_encoding(sandbox *box, py_value source) {
    for (size_t start = 0, end = 0; start < source.length; start = end) {
        box->line += moe_py_next_char(box, source, &end) == '\n';
        if (source.text[start] & 0x80 && end == start + 1)
            sandbox_error(box, "the text is not UTF-8; save it in that encoding");
    }
    box->line = 1;
}

static void compile(sandbox *box, void *argument) {
    compilation *job = argument;
    box->input = job->source.length;
    check_encoding(box, job->source);
    job->body = moe_jinja_parse(box, moe_jinja_lex(box, job->source));
}

moe_template *moe_template_compile(const char *source, size_t length, moe_error *error) {
    if (length > MOE_TEMPLATE_MAX_SOURCE) {
        moe_fail(error, MOE_ERROR_UNSUPPORTED, "the template is larger than the limit of %d bytes",
                 MOE_TEMPLATE_MAX_SOURCE);
        return NULL;
    }
    moe_template *template = calloc(1, sizeof *template);
    if (!template) {
        moe_fail_memory(error);
        return NULL;
    }
    compilation job = {.source = py_string(source, length)};
    if (!moe_sandbox_run(&template->arena, MOE_TEMPLATE_AMPLE, compile, &job, error)) {
        moe_template_free(template);
        return NULL;
    }
    template->body = job.body;
    return template;
}

typedef struct {
    const jinja_node *body;
    json_object *variables;
    py_value text;
} rendering;

static void render(sandbox *box, void *argument) {
    rendering *job = argument;
    jinja_scope *scope = moe_jinja_scope(box, NULL);
    py_value variables = moe_py_from_json(box, job->variables);
    for (size_t i = 0; variables.kind == PY_DICT && i < variables.length; i++)
        moe_jinja_define(box, scope, py_key(variables, i), py_entry(variables, i));
    moe_jinja_hide_assigned(box, scope, job->body);
    job->text = moe_jinja_capture(box, scope, job->body);
}

bool moe_template_render(const moe_template *template, json_object *variables,
                         moe_template_allowance allowance, moe_buffer *text, moe_error *error) {
    moe_arena arena = {0};
    rendering job = {.body = template->body, .variables = variables};
    bool rendered = moe_sandbox_run(&arena, allowance, render, &job, error);
    if (rendered)
        moe_buffer_append(text, job.text.text, job.text.length);
    moe_arena_free(&arena);
    return rendered && (!text->failed || moe_fail_memory(error));
}

void moe_template_free(moe_template *template) {
    if (template)
        moe_arena_free(&template->arena);
    free(template);
}
