// A reply as a Response and its events. Each block is one output item.
#include "base/json.h"
#include "logprobs.h"
#include "responses.h"
#include "routes.h"

typedef enum { MESSAGE, REASONING, FUNCTION_CALL, CUSTOM_CALL, SEARCH_CALL } item_kind;

static const struct {
    const char *type, *id_prefix, *part_type;
    const char *delta_event, *done_event, *key; // the key of its text
} ITEMS[] = {
    [MESSAGE] = {"message", "msg_", "output_text", "response.output_text.delta",
                 "response.output_text.done", "text"},
    [REASONING] = {"reasoning", "rs_", "reasoning_text", "response.reasoning_text.delta",
                   "response.reasoning_text.done", "text"},
    [FUNCTION_CALL] = {"function_call", "fc_", NULL, "response.function_call_arguments.delta",
                       "response.function_call_arguments.done", "arguments"},
    [CUSTOM_CALL] = {"custom_tool_call", "ctc_", NULL, "response.custom_tool_call_input.delta",
                     "response.custom_tool_call_input.done", "input"},
    [SEARCH_CALL] = {"tool_search_call", "tsc_", .key = "arguments"}, // it has no events of its own
};

static json_object *tool_of(const reply *self, const block *call) {
    return call->name ? field(self->request.notes, json_object_get_string(call->name)) : NULL;
}

static item_kind kind_of(const reply *self, const block *made) {
    if (made->kind != MOE_DELTA_TOOL_CALL)
        return made->kind == MOE_DELTA_CONTENT ? MESSAGE : REASONING;
    const char *type = json_object_get_string(field(tool_of(self, made), "type"));
    return same(type, "custom")        ? CUSTOM_CALL
           : same(type, "tool_search") ? SEARCH_CALL
                                       : FUNCTION_CALL;
}

// NULL unless the arguments are JSON with a string for it.
static json_object *input_of(const block *call) {
    json_object *arguments =
        call->text.length ? moe_json_parse(call->text.data, call->text.length, "", &(moe_error){0})
                          : NULL;
    json_object *input = field(arguments, "input");
    input = json_object_is_type(input, json_type_string) ? SHARED(input) : NULL;
    json_object_put(arguments);
    return input;
}

static json_object *item_text(const reply *self, const block *made) {
    json_object *input = kind_of(self, made) == CUSTOM_CALL ? input_of(made) : NULL;
    return input ? input : block_text(made);
}

static json_object *logprobs_from(reply *self, size_t first) {
    return self->request.logprobs ? token_logprobs(self, first) : list_of(NULL);
}

static json_object *part_value(reply *self, const block *made) {
    json_object *part =
        OBJECT({"type", STRING(ITEMS[kind_of(self, made)].part_type)}, {"text", block_text(made)});
    if (made->kind == MOE_DELTA_CONTENT) {
        set_member(part, "annotations", list_of(NULL));
        set_member(part, "logprobs", logprobs_from(self, made->text.length ? 0 : SIZE_MAX));
    }
    return part;
}

static json_object *item_value(reply *self, const block *made, bool closed) {
    item_kind kind = kind_of(self, made);
    bool cut = ITEMS[kind].part_type
                   ? self->ending == ENDED_BY_LENGTH && made->index + 1 == block_count(self)
                   : !made->whole;
    json_object *item = OBJECT({"id", reply_id(self, ITEMS[kind].id_prefix, made)},
                               {"type", STRING(ITEMS[kind].type)},
                               {"status", STRING(!closed ? "in_progress"
                                                 : cut   ? "incomplete"
                                                         : "completed")});
    if (kind == MESSAGE)
        set_member(item, "role", STRING("assistant"));
    if (kind == REASONING)
        set_member(item, "summary", list_of(NULL));
    if (ITEMS[kind].part_type) {
        set_member(item, "content", list_of(closed ? part_value(self, made) : NULL));
        return item;
    }
    json_object *tool = tool_of(self, made);
    set_member(item, "call_id", SHARED(made->id));
    if (kind == SEARCH_CALL) {
        set_member(item, "execution", STRING("client"));
        set_member(item, "arguments",
                   made->whole && closed ? block_arguments(made) : EMPTY_OBJECT());
        return item;
    }
    set_member(item, "name", SHARED(tool ? field(tool, "name") : made->name));
    set_member(item, "namespace", SHARED(field(tool, "namespace")));
    set_member(item, ITEMS[kind].key, item_text(self, made));
    return item;
}

static json_object *usage(const reply *self) {
    return OBJECT(
        {"input_tokens", NUMBER(self->prompt_tokens)},
        {"input_tokens_details",
         OBJECT({"cached_tokens", NUMBER(self->cached_tokens)}, {"cache_write_tokens", NUMBER(0)})},
        {"output_tokens", NUMBER(self->generated_tokens)},
        {"output_tokens_details", OBJECT({"reasoning_tokens", NUMBER(self->reasoning_tokens)})},
        {"total_tokens", NUMBER(self->prompt_tokens + self->generated_tokens)});
}

static bool is_cut(const reply *self) {
    return self->ending == ENDED_BY_LENGTH && !self->request.only_prefill;
}

// For a later previous_response_id. False if it is not kept.
static bool store(reply *self, json_object *output) {
    json_object *items = self->request.items;
    if (!items || !self->ending)
        return items;
    for (size_t i = 0; i < item_count(output); i++)
        add_item(items, SHARED(json_object_array_get_idx(output, i)));
    moe_buffer text = {0};
    write_json(&text, items);
    self->request.items = NULL;
    json_object *id = reply_id(self, "resp_", NULL);
    bool kept = id && !text.failed &&
                response_store_put(&self->request.exchange->server->responses,
                                   json_object_get_string(id), text.data, text.length);
    json_object_put(id);
    moe_buffer_free(&text);
    return kept;
}

static const char *status_of(const reply *self) {
    return self->request.why->status ? "failed"
           : is_cut(self)            ? "incomplete"
           : self->ending            ? "completed"
                                     : "in_progress";
}

static json_object *response_value(reply *self) {
    static const char *const echoed[] = {"instructions",
                                         "max_output_tokens",
                                         "metadata",
                                         "parallel_tool_calls",
                                         "reasoning",
                                         "temperature",
                                         "top_p",
                                         "text",
                                         "tool_choice",
                                         "tools",
                                         "previous_response_id"};
    const problem *why = self->request.why;
    json_object *output = list_of(NULL), *error = NULL, *cut = NULL;
    for (size_t i = 0; self->ending && i < block_count(self); i++)
        add_item(output, item_value(self, block_at(self, i), true));
    if (why->status)
        error =
            OBJECT({"code", STRING("server_error")}, {"message", mended_string_of(why->message)});
    if (is_cut(self))
        cut = OBJECT({"reason", STRING("max_output_tokens")});
    json_object *response = OBJECT(
        {"id", reply_id(self, "resp_", NULL)}, {"object", STRING("response")},
        {"created_at", NUMBER((uint64_t)self->created)}, {"model", SHARED(self->request.model)},
        {"status", STRING(status_of(self))}, {"error", error}, {"incomplete_details", cut},
        {"output", output}, {"usage", self->ending ? usage(self) : NULL},
        {"store", BOOLEAN(store(self, output))}, {"parallel_tool_calls", BOOLEAN(true)},
        {"tool_choice", STRING("auto")}, {"tools", list_of(NULL)});
    for (size_t i = 0; i < sizeof echoed / sizeof echoed[0]; i++)
        set_member(response, echoed[i], SHARED(field(self->request.body, echoed[i])));
    return response;
}

static json_object *event(reply *self, const char *type, const char *key, json_object *value) {
    return OBJECT({"type", STRING(type)}, {"sequence_number", NUMBER(self->events++)},
                  {key, value});
}

static void send_response(reply *self, const char *type) {
    write_event(self->out, event(self, type, "response", response_value(self)));
}

static void send_item(reply *self, const char *type, const block *made, bool closed) {
    json_object *value = event(self, type, "item", item_value(self, made, closed));
    set_member(value, "output_index", NUMBER(made->index));
    write_event(self->out, value);
}

static json_object *item_event(reply *self, const block *made, const char *type, const char *key,
                               json_object *value) {
    item_kind kind = kind_of(self, made);
    json_object *made_event = event(self, type, key, value);
    set_member(made_event, "item_id", reply_id(self, ITEMS[kind].id_prefix, made));
    set_member(made_event, "output_index", NUMBER(made->index));
    set_member(made_event, "content_index", ITEMS[kind].part_type ? NUMBER(0) : NULL);
    return made_event;
}

static void send_part(reply *self, const char *type, const block *made) {
    if (made->kind != MOE_DELTA_TOOL_CALL)
        write_event(self->out, item_event(self, made, type, "part", part_value(self, made)));
}

// A real event, since clients that time a stream out do not count comments. It comes every second,
// so it does not echo an agent's instructions and tools.
static void keep_alive(reply *self) {
    json_object *response = response_value(self);
    if (response)
        json_object_object_del(response, "instructions");
    set_member(response, "tools", list_of(NULL));
    write_event(self->out, event(self, "response.in_progress", "response", response));
}

static void begin(reply *self) {
    send_response(self, "response.created");
    send_response(self, "response.in_progress");
}

static void open_block(reply *self, const block *opened) {
    send_item(self, "response.output_item.added", opened, false);
    send_part(self, "response.content_part.added", opened);
}

// A custom tool's input is the string in its arguments. Returns what is new of it, or NULL.
static json_object *new_input(reply *self, block *call) {
    enum { LONGEST_ESCAPE = 12 };
    size_t length = call->text.length, tail = length < LONGEST_ESCAPE ? length : LONGEST_ESCAPE;
    if (!call->closed && (!length || memchr(call->text.data + length - tail, '\\', tail)))
        return NULL;
    block ended = *call;
    ended.text = (moe_buffer){0};
    moe_buffer_append(&ended.text, call->text.data, length);
    moe_buffer_text(&ended.text, call->closed ? "" : "\"}");
    json_object *input = call->whole ? item_text(self, call) : input_of(&ended), *rest = NULL;
    size_t known = (size_t)json_object_get_string_len(input);
    if (known > call->told) {
        rest = string_of_bytes(json_object_get_string(input) + call->told, known - call->told);
        call->told = known;
    }
    json_object_put(input);
    moe_buffer_free(&ended.text);
    return rest;
}

static void send_delta(reply *self, const block *grown, json_object *text) {
    item_kind kind = kind_of(self, grown);
    if (kind == SEARCH_CALL || kind == CUSTOM_CALL) {
        json_object_put(text);
        if (kind == SEARCH_CALL || !(text = new_input(self, block_at(self, grown->index))))
            return;
    }
    json_object *delta = item_event(self, grown, ITEMS[kind].delta_event, "delta", text);
    if (kind == MESSAGE)
        set_member(delta, "logprobs", logprobs_from(self, first_untold(self)));
    write_event(self->out, delta);
}

static void close_block(reply *self, const block *closed) {
    item_kind kind = kind_of(self, closed);
    if (kind == CUSTOM_CALL)
        send_delta(self, closed, NULL);
    if (ITEMS[kind].done_event) {
        json_object *done = item_event(self, closed, ITEMS[kind].done_event, ITEMS[kind].key,
                                       item_text(self, closed));
        set_member(done, "logprobs", kind == MESSAGE ? logprobs_from(self, 0) : NULL);
        write_event(self->out, done);
    }
    send_part(self, "response.content_part.done", closed);
    send_item(self, "response.output_item.done", closed, true);
}

static void end(reply *self) {
    send_response(self, self->request.why->status ? "response.failed"
                        : is_cut(self)            ? "response.incomplete"
                                                  : "response.completed");
}

const dialect OPENAI_RESPONSES = {.read = read_response_request,
                                  .whole = response_value,
                                  .streams_arguments = true,
                                  .stream_type = "text/event-stream",
                                  .logprob_repeats = 4,
                                  .begin = begin,
                                  .open_block = open_block,
                                  .close_block = close_block,
                                  .delta = send_delta,
                                  .keep_alive = keep_alive,
                                  .end = end};
