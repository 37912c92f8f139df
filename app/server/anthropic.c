// Anthropic's /v1/messages and its count_tokens.
#include "base/platform.h"
#include "reply.h"
#include "routes.h"
#include "tools.h"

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

// Other types than "custom" are known only to Anthropic's servers or models.
static void read_tool(request *self, json_object *tool, bool deferred) {
    const char *type = string_field(tool, "type", self->why);
    if (!type || same(type, "custom"))
        add_tool(self,
                 as_strict_as(
                     self, tool,
                     function_tool(needed_string(self, tool, "name"),
                                   typed_field(tool, "description", json_type_string, self->why),
                                   typed_field(tool, "input_schema", json_type_object, self->why))),
                 deferred);
}

// A tool_addition block names one of the request's tools, or defines a new one.
static json_object *added_tool(request *self, json_object *tool) {
    json_object *definition = typed_field(tool, "definition", json_type_object, self->why);
    if (definition)
        read_tool(self, definition, true);
    json_object *name = field(definition ? definition : tool, "name");
    return name ? loaded_tool_part(self, name) : other_part("tool_addition");
}

static json_object *removed_tool(json_object *name) {
    moe_buffer text = {0};
    moe_buffer_printf(&text, "Do not call the tool %s any more.\n", json_object_get_string(name));
    return OBJECT({"type", STRING("text")}, {"text", string_from(&text)});
}

static void add_content(request *self, json_object *message, json_object *content);

static void add_block(request *self, json_object *message, json_object *given) {
    const char *type = json_object_get_string(needed_string(self, given, "type"));
    json_object *source = field(given, "source"), *tool = field(given, "tool"), *part = NULL;
    const char *source_type = json_object_get_string(field(source, "type"));
    if (same(type, "text"))
        part = text_part(needed_string(self, given, "text"));
    else if (same(type, "image"))
        part = image_part(field(source, same(source_type, "url") ? "url" : "data"));
    else if (same(type, "tool_reference"))
        part = loaded_tool_part(self, needed_string(self, given, "tool_name"));
    else if (same(type, "tool_addition"))
        part = added_tool(self, tool);
    else if (same(type, "tool_removal") && field(tool, "name"))
        part = removed_tool(field(tool, "name"));
    else if (same(type, "document") && same(source_type, "text"))
        part = text_part(needed_string(self, source, "data"));
    else if (same(type, "document") && same(source_type, "content"))
        add_content(self, message, field(source, "content"));
    else if (same(type, "search_result") || same(type, "mcp_tool_result") ||
             same(type, "compaction"))
        add_content(self, message, field(given, "content"));
    else
        part = other_part(type);
    if (part)
        add_to(message, "content", part);
}

// A string, or a list of blocks.
static void add_content(request *self, json_object *message, json_object *content) {
    if (json_object_is_type(content, json_type_string))
        add_to(message, "content", text_part(content));
    for (size_t i = 0; i < item_count(content) && !self->why->status; i++)
        add_block(self, message, object_item(content, i, "content", self->why));
}

static json_object *add_whole_message(request *self, const char *role, json_object *holder,
                                      const char *key) {
    json_object *content = field(holder, key);
    if (!json_object_is_type(content, json_type_array))
        return add_message(self, role,
                           SHARED(typed_field(holder, key, json_type_string, self->why)));
    json_object *message = add_message(self, role, NULL);
    add_content(self, message, content);
    return message;
}

// Each tool result is a message of its own, and the blocks between them make up others.
static void read_blocks(request *self, const char *role, json_object *blocks) {
    json_object *message = NULL;
    for (size_t i = 0; i < item_count(blocks) && !self->why->status; i++) {
        json_object *part = object_item(blocks, i, "content", self->why);
        const char *type = string_field(part, "type", self->why);
        if (same(type, "tool_result")) {
            set_member(add_whole_message(self, "tool", part, "content"), "tool_call_id",
                       SHARED(needed_string(self, part, "tool_use_id")));
            message = NULL;
            continue;
        }
        message = message ? message : add_message(self, role, NULL);
        if (same(type, "tool_use"))
            add_to(message, "tool_calls",
                   tool_call(needed_string(self, part, "id"), needed_string(self, part, "name"),
                             field(part, "input")));
        else if (same(type, "thinking"))
            add_reasoning(message, typed_field(part, "thinking", json_type_string, self->why));
        else if (!same(type, "redacted_thinking"))
            add_block(self, message, part);
    }
}

static void read_messages(request *self) {
    json_object *system = field(self->body, "system");
    if (json_object_is_type(system, json_type_array)
            ? item_count(system) > 0
            : system && !same(json_object_get_string(system), ""))
        add_whole_message(self, "system", self->body, "system");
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

// The search that Anthropic's servers run is not offered here, so what it would find is listed.
static bool client_loads_tools(json_object *tools) {
    for (size_t i = 0; i < item_count(tools); i++) {
        const char *type =
            json_object_get_string(field(json_object_array_get_idx(tools, i), "type"));
        if (type && strncmp(type, "tool_search_tool", strlen("tool_search_tool")) == 0)
            return false;
    }
    return true;
}

static void read_tools(request *self) {
    json_object *tools = typed_field(self->body, "tools", json_type_array, self->why);
    bool defers = client_loads_tools(tools);
    for (size_t i = 0; i < item_count(tools) && !self->why->status; i++) {
        json_object *tool = object_item(tools, i, "tools", self->why);
        read_tool(self, tool, defers && flag_field(tool, "defer_loading", false, self->why));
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
    read_tools(self);
    read_messages(self);
    read_sampling(self, body);
    read_stops(self, body, "stop_sequences");
    read_max_tokens(self, "max_tokens");

    // In this API a model thinks only when asked to, by the request or by --thinking.
    json_object *thinking = typed_field(body, "thinking", json_type_object, self->why);
    const char *usual = self->exchange->server->settings->thinking;
    bool thinks =
        thinking ? !same(string_field(thinking, "type", self->why), "disabled") : same(usual, "on");
    read_thinking(self);
    if (thinking)
        set_thinking(self, thinks);
    else if (!usual)
        set_member(field(self->chat, "defaults"), "chat_template_kwargs",
                   OBJECT({"enable_thinking", BOOLEAN(false)}));
    set_member(self->notes, "thinks", thinks ? BOOLEAN(true) : NULL);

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
                  {"input", made->whole ? block_arguments(made) : EMPTY_OBJECT()});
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
    bool cut_early =
        self->ending == ENDED_BY_LENGTH && !self->request.only_prefill &&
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

// Claude Code does not count pings, and gives up after ten minutes without any other event. An
// empty delta counts, but may leave an empty block, so only a long silence gets one.
static void keep_alive(reply *self) {
    static const double PINGS_SUFFICE = 30;
    bool thinks = field(self->request.notes, "thinks");
    if (moe_now() - self->last_delta < PINGS_SUFFICE ||
        !reply_pad(self, thinks ? MOE_DELTA_REASONING : MOE_DELTA_CONTENT))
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
                                    .streams_arguments = true,
                                    .stream_type = "text/event-stream",
                                    .begin = begin,
                                    .open_block = open_block,
                                    .close_block = close_block,
                                    .delta = send_delta,
                                    .keep_alive = keep_alive,
                                    .end = end};
