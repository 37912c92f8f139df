// Ollama's /api/chat and /api/generate.
#include <strings.h>

#include "base/platform.h"
#include "extensions.h"
#include "infill.h"
#include "logprobs.h"
#include "residency.h"
#include "routes.h"

// ---- The request ----

static void read_format(request *self) {
    json_object *format = field(self->body, "format");
    if (json_object_is_type(format, json_type_object))
        set_member(self->chat, "response_format", schema_format(format));
    else if (same(json_object_get_string(format), "json"))
        set_member(self->chat, "response_format", OBJECT({"type", STRING("json_object")}));
    else if (format && !same(json_object_get_string(format), ""))
        invalid(self->why, "'format' must be \"json\" or a JSON Schema");
}

static void read_common(request *self) {
    json_object *body = self->body, *think = field(body, "think");
    json_object *options = typed_field(body, "options", json_type_object, self->why);
    self->stream = flag_field(body, "stream", true, self->why);
    read_sampling(self, options);
    refuse_unsupported(options, self->why);
    read_stops(self, options, "stop");
    count_field(options, "num_predict", -2, INT64_MAX, &self->max_tokens, self->why);
    self->logprobs = flag_field(body, "logprobs", false, self->why);
    read_top_logprobs(self, "top_logprobs");
    read_format(self);
    if (json_object_is_type(think, json_type_string))
        set_member(self->chat, "reasoning_effort", SHARED(think));
    else if (think)
        set_thinking(self, flag_field(body, "think", true, self->why));
}

// The text under `key`, after a part for each of the holder's images.
static json_object *content_of(request *self, json_object *holder, const char *key) {
    json_object *images = typed_field(holder, "images", json_type_array, self->why);
    if (!item_count(images))
        return SHARED(field(holder, key));
    json_object *parts = list_of(NULL),
                *text = typed_field(holder, key, json_type_string, self->why);
    for (size_t i = 0; i < item_count(images); i++)
        add_item(parts, image_part(json_object_array_get_idx(images, i)));
    add_item(parts, text ? text_part(text) : NULL);
    return parts;
}

// Ollama takes a role in either case.
static const char *role_of(request *self, json_object *message) {
    static const char *const known[] = {"system", "user", "assistant", "tool"};
    const char *role = json_object_get_string(needed_string(self, message, "role"));
    for (size_t i = 0; role && i < sizeof known / sizeof known[0]; i++)
        if (strcasecmp(role, known[i]) == 0)
            return known[i];
    return role;
}

static void read_message(request *self, json_object *given) {
    problem *why = self->why;
    json_object *message =
        add_message(self, role_of(self, given), content_of(self, given, "content"));
    set_member(message, "reasoning_content", SHARED(field(given, "thinking")));
    set_member(message, "name", SHARED(field(given, "tool_name")));
    set_member(message, "tool_call_id", SHARED(field(given, "tool_call_id")));
    json_object *calls = typed_field(given, "tool_calls", json_type_array, why);
    for (size_t i = 0; i < item_count(calls); i++) {
        json_object *call = object_item(calls, i, "tool_calls", why);
        json_object *function = needed_field(call, "function", json_type_object, why);
        add_to(message, "tool_calls",
               tool_call(field(call, "id"), field(function, "name"), field(function, "arguments")));
    }
}

static void read_chat(request *self) {
    read_common(self);
    json_object *messages = typed_field(self->body, "messages", json_type_array, self->why);
    self->only_load = !item_count(messages);
    for (size_t i = 0; i < item_count(messages) && !self->why->status; i++)
        read_message(self, object_item(messages, i, "messages", self->why));
    continue_last_message(self);
    set_member(self->chat, "tools", SHARED(field(self->body, "tools")));
    // Ollama has no such field, but a client that sends it means it.
    set_member(self->chat, "tool_choice", SHARED(field(self->body, "tool_choice")));
}

static void read_generate(request *self) {
    json_object *body = self->body;
    read_common(self);
    // Editors send this template to get a raw prompt.
    bool bare = same(string_field(body, "template", self->why), "{{ .Prompt }}");
    if (!bare)
        unsupported_field(body, "template", "render the prompt yourself and set 'raw'", self->why);
    json_object *suffix = typed_field(body, "suffix", json_type_string, self->why);
    json_object *prompt = typed_field(body, "prompt", json_type_string, self->why);
    json_object *system = typed_field(body, "system", json_type_string, self->why);
    if (bare || json_object_get_string_len(suffix) || flag_field(body, "raw", false, self->why) ||
        !moe_has_chat_template(self->exchange->model->handle))
        unsupported_field(body, "images", "they need a prompt that goes through the chat template",
                          self->why);
    if (json_object_get_string_len(suffix)) {
        read_infill(self, prompt, suffix, NULL);
        return;
    }
    self->only_load = !json_object_get_string_len(prompt) && !item_count(field(body, "images"));
    self->raw = bare || flag_field(body, "raw", false, self->why) ||
                !moe_has_chat_template(self->exchange->model->handle);
    read_ids(self, typed_field(body, "context", json_type_array, self->why), "context", &self->ids);
    if (self->raw && !self->only_load) {
        read_text_prompt(self, prompt, self->ids.length ? 0 : MOE_ADD_SPECIAL);
        return;
    }
    if (json_object_get_string_len(system))
        add_message(self, "system", SHARED(system));
    add_message(self, "user", content_of(self, body, "prompt"));
}

// ---- The reply ----

static json_object *call_value(const block *call) {
    return OBJECT(
        {"id", SHARED(call->id)},
        {"function", OBJECT({"index", NUMBER(call->call_index)}, {"name", SHARED(call->name)},
                            {"arguments", block_arguments(call)})});
}

// Takes over the texts, either of which may be NULL.
static json_object *chunk(reply *self, json_object *content, json_object *thinking) {
    json_object *value = OBJECT({"model", SHARED(self->request.model)},
                                {"created_at", time_of(time(NULL))}, {"done", BOOLEAN(false)});
    json_object *holder = value;
    bool chat = self->dialect == &OLLAMA_CHAT;
    if (chat) {
        set_member(value, "message", OBJECT({"role", STRING("assistant")}));
        holder = field(value, "message");
    }
    set_member(holder, chat ? "content" : "response", content ? content : STRING(""));
    set_member(holder, "thinking", thinking);
    if (self->told_scores < score_count(self))
        set_member(value, "logprobs", token_logprobs(self, first_untold(self)));
    return value;
}

static json_object *concluded(reply *self, json_object *last) {
    const char *reason = self->ending == ENDED_BY_LENGTH ? "length" : "stop";
    double loading = self->request.exchange->load_seconds;
    set_member(last, "done", BOOLEAN(true));
    set_member(last, "done_reason", STRING(self->request.only_load ? "load" : reason));
    set_member(last, "total_duration", NANOSECONDS(moe_now() - self->start + loading));
    set_member(last, "load_duration", NANOSECONDS(loading));
    set_member(last, "prompt_eval_count", NUMBER(self->prompt_tokens));
    set_member(last, "prompt_eval_cached_count", NUMBER(self->cached_tokens));
    set_member(last, "prompt_eval_duration", NANOSECONDS(self->prefill_seconds));
    set_member(last, "eval_count", NUMBER(self->generated_tokens));
    set_member(last, "eval_duration", NANOSECONDS(self->decode_seconds));
    // By what was asked: a model without a template is raw too, but its replies can be continued.
    // Ids cannot carry an image.
    if (self->dialect == &OLLAMA_GENERATE && !item_count(field(self->request.body, "images")) &&
        !json_object_get_boolean(field(self->request.body, "raw")))
        set_member(last, "context", ids_of(&self->request.ids));
    return last;
}

static json_object *whole(reply *self) {
    json_object *value =
        chunk(self, joined_text(self, MOE_DELTA_CONTENT), joined_text(self, MOE_DELTA_REASONING));
    for (size_t i = 0; i < block_count(self); i++)
        if (block_at(self, i)->kind == MOE_DELTA_TOOL_CALL)
            add_to(field(value, "message"), "tool_calls", call_value(block_at(self, i)));
    return concluded(self, value);
}

static void send_delta(reply *self, const block *grown, json_object *text) {
    json_object *value = chunk(self, grown->kind == MOE_DELTA_CONTENT ? SHARED(text) : NULL,
                               grown->kind == MOE_DELTA_REASONING ? SHARED(text) : NULL);
    if (grown->kind == MOE_DELTA_TOOL_CALL)
        add_to(field(value, "message"), "tool_calls", call_value(grown));
    json_object_put(text);
    write_json_line(self->out, value);
}

// Clients parse every line, so it cannot be a blank one.
static void send_empty(reply *self) {
    write_json_line(self->out, chunk(self, NULL, NULL));
}

static void end(reply *self) {
    write_json_line(self->out, self->request.why->status
                                   ? error_value(self->request.exchange)
                                   : concluded(self, chunk(self, NULL, NULL)));
}

static bool unload(exchange *asked, served_model *model) {
    json_object *body = asked->body;
    bool chat = asked->route->dialect == &OLLAMA_CHAT;
    if (chat ? item_count(field(body, "messages"))
             : json_object_get_string_len(field(body, "prompt")) ||
                   json_object_get_string_len(field(body, "suffix")))
        return false;
    stop_model(model);
    json_object *text =
        chat ? OBJECT({"role", STRING("assistant")}, {"content", STRING("")}) : STRING("");
    write_json(&asked->out,
               OBJECT({"model", mended_string_of(model->name)}, {"created_at", time_of(time(NULL))},
                      {chat ? "message" : "response", text}, {"done", BOOLEAN(true)},
                      {"done_reason", STRING("unload")}));
    return true;
}

#define OLLAMA_DIALECT(reader)                                                                     \
    {                                                                                              \
        .read = (reader), .whole = whole, .unload = unload, .stream_type = "application/x-ndjson", \
        .delta = send_delta, .keep_alive = send_empty, .end = end                                  \
    }

const dialect OLLAMA_CHAT = OLLAMA_DIALECT(read_chat);
const dialect OLLAMA_GENERATE = OLLAMA_DIALECT(read_generate);
