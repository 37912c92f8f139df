#include "chat/modelfile.h"

#include <string.h>

#include "template/go_template.h"

// The data that Ollama hands a template. It joins the messages that follow each other in one role.
static const char DATA[] =
    "{% set go_root = namespace(messages=[], system='', prompt='', response='', suffix='', "
    "tools=tools | default(none), think=enable_thinking | default(false), think_level='', "
    "is_think_set=enable_thinking is defined) %}"
    "{% set go_run = namespace() %}"
    "{% for message in messages %}"
    "{% set content = '' + (message.content or '') %}"
    "{% if message.role == 'system' %}"
    "{% set go_root.system = go_root.system + ('\\n\\n' if go_root.system else '') + content %}"
    "{% endif %}"
    "{% set joined = not loop.first and loop.previtem.role == message.role != 'tool' %}"
    "{% set go_run.first = go_run.first if joined else message %}"
    "{% set go_run.text = go_run.text + '\\n\\n' + content if joined else content %}"
    "{% if loop.last or not (loop.nextitem.role == message.role != 'tool') %}"
    "{% set go_root.messages = go_root.messages + [{'role': message.role, 'content': go_run.text, "
    "'thinking': go_run.first.thinking | default(''), "
    "'tool_calls': go_run.first.tool_calls | default([])}] %}"
    "{% endif %}"
    "{% endfor %}";

// A template that does not mention .Messages is rendered once for each exchange.
static const char EXCHANGES[] =
    "{% set go_root.system = '' %}"
    "{% for message in go_root.messages + [{'role': 'end'}] %}"
    "{% if message.role == 'end' or (message.role == 'system' and go_root.prompt) or "
    "(message.role in ['system', 'user'] and go_root.response) %}";

static const char NEXT_EXCHANGE[] =
    "{% set go_root.system = '' %}{% set go_root.prompt = '' %}{% set go_root.response = '' %}"
    "{% endif %}"
    "{% if message.role == 'system' %}{% set go_root.system = message.content %}"
    "{% elif message.role == 'user' %}{% set go_root.prompt = message.content %}"
    "{% elif message.role == 'assistant' %}{% set go_root.response = message.content %}{% endif %}"
    "{% endfor %}";

static bool translate(const char *template, bool adds_bos, moe_buffer *jinja, moe_error *error) {
    moe_buffer_printf(jinja, "%s%s%s", MOE_GO_PRELUDE, DATA, adds_bos ? "{{ bos_token }}" : "");
    if (strstr(template, ".Messages"))
        return moe_go_template_translate(template, NULL, jinja, error);
    moe_buffer_printf(jinja, "%s{%% if loop.last %%}", EXCHANGES);
    bool ok = moe_go_template_translate(template, "Response", jinja, error);
    const char *response = strstr(template, ".Response") ? "" : "{{ go_root.response }}";
    moe_buffer_printf(jinja, "%s{%% else %%}", response);
    ok = ok && moe_go_template_translate(template, NULL, jinja, error);
    moe_buffer_printf(jinja, "%s{%% endif %%}%s", response, NEXT_EXCHANGE);
    return ok;
}

static void write_message(moe_buffer *jinja, const char *role, const char *content) {
    moe_buffer_text(jinja, "{'role': ");
    moe_jinja_quote(jinja, role, strlen(role));
    moe_buffer_text(jinja, ", 'content': ");
    moe_jinja_quote(jinja, content, strlen(content));
    moe_buffer_text(jinja, "}");
}

// The Modelfile's system message gives way to the conversation's own.
static bool write_opening(const moe_modelfile *modelfile, moe_buffer *jinja, moe_error *error) {
    const char *text = modelfile->messages;
    json_object *examples = text ? moe_json_take(text, strlen(text), &(size_t){0}, error) : NULL;
    if (text && !json_object_is_type(examples, json_type_array))
        moe_fail(error, MOE_ERROR_INPUT, "its MESSAGE lines are damaged");
    moe_buffer_text(jinja,
                    "{% set own_system = 1 if messages and messages[0].role == 'system' else "
                    "0 %}{% set messages = (messages[:1] if own_system else [");
    if (modelfile->system)
        write_message(jinja, "system", modelfile->system);
    moe_buffer_text(jinja, "]) + [");
    for (size_t i = 0; i < moe_json_length(examples); i++) {
        const json_object *example = json_object_array_get_idx(examples, i);
        const char *role = moe_json_text(example, "role"),
                   *said = moe_json_text(example, "content");
        moe_buffer_text(jinja, i ? ", " : "");
        write_message(jinja, role ? role : "user", said ? said : "");
    }
    moe_buffer_text(jinja, "] + messages[own_system:] %}");
    json_object_put(examples);
    return !moe_failed(error);
}

// Tool calls and reasoning are read in the syntax that the model's own template shows, so that one
// is kept where it has them. Ollama prefers it too if it can do more.
static bool prefers_embedded(const char *template, const char *embedded) {
    return !template || (embedded && (strstr(embedded, "tools") || strstr(embedded, "think") ||
                                      strcmp(template, "{{ .Prompt }}") == 0));
}

bool moe_modelfile_template(const moe_modelfile *modelfile, const char *embedded, bool adds_bos,
                            moe_buffer *jinja, moe_error *error) {
    if (!modelfile->template && !embedded)
        return true;
    if ((modelfile->system || modelfile->messages) && !write_opening(modelfile, jinja, error))
        return false;
    size_t opening = jinja->length;
    moe_error untranslated = {0};
    if (prefers_embedded(modelfile->template, embedded) ||
        !translate(modelfile->template, adds_bos, jinja, embedded ? &untranslated : error)) {
        moe_buffer_truncate(jinja, opening);
        moe_buffer_text(jinja, embedded ? embedded : "");
    }
    if (jinja->failed || untranslated.status == MOE_ERROR_MEMORY)
        moe_fail_memory(error);
    return !moe_failed(error);
}
