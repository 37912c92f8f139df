// Anthropic's /v1/messages and its count_tokens.
#include "reply.h"
#include "routes.h"

static const char *error_type(unsigned status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    case MHD_HTTP_NOT_FOUND:
        return "not_found_error";
    case MHD_HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    default:
        return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "api_error";
    }
}

json_object *anthropic_error(const problem *why) {
    return OBJECT({"type", STRING("error")},
                  {"error", OBJECT({"type", STRING(error_type(why->status))},
                                   {"message", mended_string_of(why->message)})});
}

// ---- The request ----

static json_object *plain_part(request *self, json_object *part) {
    const char *type = json_object_get_string(needed_string(self, part, "type"));
    json_object *source = field(part, "source");
    if (same(type, "text"))
        return text_part(needed_string(self, part, "text"));
    if (same(type, "tool_reference"))
        return text_part(needed_string(self, part, "tool_name"));
    if (same(type, "document") && same(string_field(source, "type", self->why), "text"))
        return text_part(needed_string(self, source, "data"));
    if (type)
        refuse_media(self->why, type);
    return NULL;
}

// A string, or blocks that hold only text.
static json_object *plain_content(request *self, json_object *holder, const char *key) {
    json_object *content = field(holder, key);
    if (!json_object_is_type(content, json_type_array))
        return SHARED(typed_field(holder, key, json_type_string, self->why));
    json_object *parts = item_count(content) ? list_of(NULL) : NULL;
    for (size_t i = 0; i < item_count(content); i++)
        add_item(parts, plain_part(self, object_item(content, i, key, self->why)));
    return parts;
}

// Each tool result is a message of its own, and the blocks between them make up others.
static void read_blocks(request *self, const char *role, json_object *blocks) {
    json_object *message = NULL;
    for (size_t i = 0; i < item_count(blocks) && !self->why->status; i++) {
        json_object *part = object_item(blocks, i, "content", self->why);
        const char *type = string_field(part, "type", self->why);
        if (same(type, "tool_result")) {
            set_member(add_message(self, "tool", plain_content(self, part, "content")),
                       "tool_call_id", SHARED(needed_string(self, part, "tool_use_id")));
            message = NULL;
            continue;
        }
        message = message ? message : add_message(self, role, NULL);
        if (same(type, "tool_use"))
            add_to(message, "tool_calls",
                   tool_call(needed_string(self, part, "id"), needed_string(self, part, "name"),
                             typed_field(part, "input", json_type_object, self->why)));
        else if (same(type, "thinking"))
            add_reasoning(message, needed_string(self, part, "thinking"));
        else if (!same(type, "redacted_thinking"))
            add_to(message, "content", plain_part(self, part));
    }
}

static void read_messages(request *self) {
    json_object *system = plain_content(self, self->body, "system");
    if (item_count(system) || json_object_get_string_len(system))
        add_message(self, "system", SHARED(system));
    json_object_put(system);
    json_object *messages = needed_field(self->body, "messages", json_type_array, self->why);
    if (!item_count(messages))
        invalid(self->why, "'messages' is empty; give at least one");
    for (size_t i = 0; i < item_count(messages) && !self->why->status; i++) {
        json_object *message = object_item(messages, i, "messages", self->why);
        const char *role = json_object_get_string(needed_string(self, message, "role"));
        if (!same(role, "user") && !same(role, "assistant") && !same(role, "system"))
            invalid(self->why, "messages[%zu] must have the role user, assistant or system", i);
        else if (json_object_is_type(field(message, "content"), json_type_array))
            read_blocks(self, role, field(message, "content"));
        else
            add_message(self, role, SHARED(needed_string(self, message, "content")));
    }
    continue_last_message(self);
}

static void read_tools(request *self) {
    json_object *tools = typed_field(self->body, "tools", json_type_array, self->why);
    for (size_t i = 0; i < item_count(tools); i++) {
        json_object *tool = object_item(tools, i, "tools", self->why);
        const char *type = string_field(tool, "type", self->why);
        if (type && !same(type, "custom")) // one that only Anthropic's servers or models know
            continue;
        add_to(self->chat, "tools",
               function_tool(needed_string(self, tool, "name"),
                             typed_field(tool, "description", json_type_string, self->why),
                             needed_field(tool, "input_schema", json_type_object, self->why)));
    }
    json_object *choice = typed_field(self->body, "tool_choice", json_type_object, self->why);
    const char *type = string_field(choice, "type", self->why);
    if (same(type, "tool"))
        set_member(self->chat, "tool_choice", named_choice(needed_string(self, choice, "name")));
    else if (same(type, "any") || same(type, "none"))
        set_member(self->chat, "tool_choice", STRING(same(type, "any") ? "required" : "none"));
    else if (choice && !same(type, "auto"))
        invalid(self->why, "'tool_choice' must have the type auto, any, tool or none");
    if (flag_field(choice, "disable_parallel_tool_use", false, self->why))
        set_member(self->chat, "parallel_tool_calls", BOOLEAN(false));
}

static void read_request(request *self) {
    json_object *body = self->body;
    read_messages(self);
    read_tools(self);
    read_sampling(self, body);
    read_stops(self, body, "stop_sequences");
    read_max_tokens(self, "max_tokens");

    // In this API a model thinks only when asked to.
    json_object *thinking = typed_field(body, "thinking", json_type_object, self->why);
    bool thinks = thinking && !same(string_field(thinking, "type", self->why), "disabled");
    set_thinking(self, thinks);

    json_object *output = typed_field(body, "output_config", json_type_object, self->why);
    if (thinks)
        set_member(self->chat, "reasoning_effort", SHARED(field(output, "effort")));
    json_object *format = output && field(output, "format")
                              ? typed_field(output, "format", json_type_object, self->why)
                              : typed_field(body, "output_format", json_type_object, self->why);
    if (format)
        set_member(self->chat, "response_format",
                   schema_format(needed_field(format, "schema", json_type_object, self->why)));
}

void answer_count_tokens(exchange *self) {
    request asked;
    request_init(&asked, self);
    read_request(&asked);
    moe_turn_free(request_turn(&asked));
    write_json(&self->out, OBJECT({"input_tokens", NUMBER(request_id_count(&asked))}));
    request_free(&asked);
}

// ---- The reply ----

static json_object *block_value(const block *made) {
    if (made->kind == MOE_DELTA_CONTENT)
        return OBJECT({"type", STRING("text")}, {"text", block_text(made)});
    if (made->kind == MOE_DELTA_REASONING)
        return OBJECT({"type", STRING("thinking")}, {"thinking", block_text(made)},
                      {"signature", STRING("")});
    return OBJECT({"type", STRING("tool_use")}, {"id", SHARED(made->id)},
                  {"name", SHARED(made->name)},
                  {"input", made->text.length ? block_arguments(made) : EMPTY_OBJECT()});
}

static json_object *usage(const reply *self) {
    return OBJECT({"input_tokens", NUMBER(self->prompt_tokens - self->cached_tokens)},
                  {"cache_creation_input_tokens", NUMBER(0)},
                  {"cache_read_input_tokens", NUMBER(self->cached_tokens)},
                  {"output_tokens", NUMBER(self->generated_tokens)});
}

static json_object *stop_reason(const reply *self) {
    static const char *const reasons[] = {[ENDED_BY_MODEL] = "end_turn",
                                          [ENDED_BY_STOP] = "stop_sequence",
                                          [ENDED_BY_CALLS] = "tool_use",
                                          [ENDED_BY_LENGTH] = "max_tokens"};
    if (self->ending && self->request.only_prefill)
        return STRING(reasons[ENDED_BY_LENGTH]);
    bool cut_early =
        self->ending == ENDED_BY_LENGTH &&
        (!self->request.max_tokens || self->generated_tokens < self->request.max_tokens);
    return STRING(cut_early ? "model_context_window_exceeded" : reasons[self->ending]);
}

static json_object *message_value(reply *self) {
    json_object *content = list_of(NULL);
    for (size_t i = 0; i < block_count(self); i++)
        add_item(content, block_value(block_at(self, i)));
    return OBJECT({"id", reply_id(self, "msg_", NULL)}, {"type", STRING("message")},
                  {"role", STRING("assistant")}, {"model", SHARED(self->request.model)},
                  {"content", content}, {"stop_reason", stop_reason(self)},
                  {"stop_sequence", SHARED(self->stop)}, {"usage", usage(self)});
}

static void begin(reply *self) {
    write_event(self->out,
                OBJECT({"type", STRING("message_start")}, {"message", message_value(self)}));
}

static void open_block(reply *self, const block *opened) {
    write_event(self->out,
                OBJECT({"type", STRING("content_block_start")}, {"index", NUMBER(opened->index)},
                       {"content_block", block_value(opened)}));
}

static void send_delta(reply *self, const block *grown, json_object *text) {
    static const struct {
        const char *type, *key;
    } forms[] = {[MOE_DELTA_CONTENT] = {"text_delta", "text"},
                 [MOE_DELTA_REASONING] = {"thinking_delta", "thinking"},
                 [MOE_DELTA_TOOL_CALL] = {"input_json_delta", "partial_json"}};
    json_object *delta =
        OBJECT({"type", STRING(forms[grown->kind].type)}, {forms[grown->kind].key, text});
    write_event(self->out, OBJECT({"type", STRING("content_block_delta")},
                                  {"index", NUMBER(grown->index)}, {"delta", delta}));
}

static void close_block(reply *self, const block *closed) {
    write_event(self->out,
                OBJECT({"type", STRING("content_block_stop")}, {"index", NUMBER(closed->index)}));
}

static void ping(reply *self) {
    write_event(self->out, OBJECT({"type", STRING("ping")}));
}

static void end(reply *self) {
    if (self->request.why->status) {
        write_event(self->out, anthropic_error(self->request.why));
        return;
    }
    json_object *delta =
        OBJECT({"stop_reason", stop_reason(self)}, {"stop_sequence", SHARED(self->stop)});
    write_event(self->out, OBJECT({"type", STRING("message_delta")}, {"delta", delta},
                                  {"usage", usage(self)}));
    write_event(self->out, OBJECT({"type", STRING("message_stop")}));
}

const dialect ANTHROPIC_MESSAGES = {.read = read_request,
                                    .whole = message_value,
                                    .stream_type = "text/event-stream",
                                    .begin = begin,
                                    .open_block = open_block,
                                    .close_block = close_block,
                                    .delta = send_delta,
                                    .keep_alive = ping,
                                    .end = end};
