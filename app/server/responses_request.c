// From a Responses request to a chat.
#include "responses.h"

enum { MAX_NAMESPACE = 256 };

// A function's name in the chat.
static json_object *flat_name(json_object *space, json_object *name) {
    moe_buffer flat = {0};
    append_string(&flat, space);
    if (flat.length && flat.data[flat.length - 1] != '_')
        moe_buffer_text(&flat, "__");
    append_string(&flat, name);
    return string_from(&flat);
}

// A custom tool becomes a function of one string, with the grammar of that string to describe it.
static json_object *custom_parameters(json_object *tool) {
    json_object *input = OBJECT({"type", STRING("string")});
    set_member(input, "description", SHARED(field(field(tool, "format"), "definition")));
    return OBJECT({"type", STRING("object")}, {"properties", OBJECT({"input", input})},
                  {"required", list_of(STRING("input"))});
}

static void read_tool(request *self, json_object *tool, json_object *space) {
    const char *type = json_object_get_string(needed_string(self, tool, "type"));
    bool custom = same(type, "custom");
    if (!custom && !same(type, "function")) // one that only OpenAI's servers or models know
        return;
    json_object *name = needed_string(self, tool, "name"), *flat = flat_name(space, name);
    json_object *parameters =
        custom ? custom_parameters(tool)
               : SHARED(typed_field(tool, "parameters", json_type_object, self->why));
    add_to(self->chat, "tools",
           function_tool(flat, typed_field(tool, "description", json_type_string, self->why),
                         parameters));
    if (flat && (custom || space))
        set_member(self->notes, json_object_get_string(flat),
                   OBJECT({"name", SHARED(name)}, {"namespace", SHARED(space)},
                          {"custom", custom ? BOOLEAN(true) : NULL}));
    json_object_put(parameters);
    json_object_put(flat);
}

static void read_tools(request *self, json_object *holder) {
    json_object *tools = typed_field(holder, "tools", json_type_array, self->why);
    for (size_t i = 0; i < item_count(tools) && !self->why->status; i++) {
        json_object *tool = object_item(tools, i, "tools", self->why);
        if (!same(string_field(tool, "type", self->why), "namespace")) {
            read_tool(self, tool, NULL);
            continue;
        }
        json_object *inner = needed_field(tool, "tools", json_type_array, self->why);
        json_object *space = needed_string(self, tool, "name");
        if (json_object_get_string_len(space) > MAX_NAMESPACE) // each of its tools repeats it
            invalid(self->why, "a namespace's 'name' can have %d bytes at most", MAX_NAMESPACE);
        for (size_t j = 0; j < item_count(inner) && !self->why->status; j++)
            read_tool(self, object_item(inner, j, "tools", self->why), space);
    }
}

static json_object *tool_choice(request *self) {
    json_object *choice = field(self->body, "tool_choice");
    if (!json_object_is_type(choice, json_type_object))
        return SHARED(choice);
    const char *type = json_object_get_string(needed_string(self, choice, "type"));
    if (type && !same(type, "function") && !same(type, "custom"))
        invalid(self->why,
                "a 'tool_choice' of type '%.60s' is not supported; name one tool, or send only "
                "those that may be called",
                type);
    json_object *name = flat_name(field(choice, "namespace"), needed_string(self, choice, "name"));
    json_object *named = named_choice(name);
    json_object_put(name);
    return named;
}

static void add_content(request *self, json_object *message, json_object *item, const char *key) {
    json_object *content = field(item, key);
    if (!json_object_is_type(content, json_type_array))
        add_to(message, "content", text_part(needed_string(self, item, key)));
    for (size_t i = 0; i < item_count(content); i++) {
        json_object *part = object_item(content, i, key, self->why);
        const char *type = json_object_get_string(needed_string(self, part, "type"));
        if (same(type, "input_text") || same(type, "output_text") || same(type, "text"))
            add_to(message, "content", text_part(needed_string(self, part, "text")));
        else if (same(type, "refusal"))
            add_to(message, "content", text_part(needed_string(self, part, "refusal")));
        else if (type)
            refuse_media(self->why, type);
    }
}

static void add_thoughts(request *self, json_object *message, json_object *item) {
    const char *key = item_count(field(item, "content")) ? "content" : "summary";
    json_object *parts = typed_field(item, key, json_type_array, self->why);
    for (size_t i = 0; i < item_count(parts); i++)
        add_reasoning(message, needed_string(self, object_item(parts, i, key, self->why), "text"));
}

static void add_call(request *self, json_object *message, json_object *item, bool custom) {
    json_object *name = flat_name(field(item, "namespace"), needed_string(self, item, "name"));
    json_object *arguments = custom ? OBJECT({"input", SHARED(needed_string(self, item, "input"))})
                                    : SHARED(needed_string(self, item, "arguments"));
    add_to(message, "tool_calls", tool_call(needed_string(self, item, "call_id"), name, arguments));
    json_object_put(arguments);
    json_object_put(name);
}

// The items of one reply become one message. Takes and returns the one that is being put together.
static json_object *read_item(request *self, json_object *item, json_object *assistant) {
    const char *type = string_field(item, "type", self->why);
    bool spoken = !type || same(type, "message"), custom = same(type, "custom_tool_call");
    const char *role = spoken ? json_object_get_string(needed_string(self, item, "role")) : NULL;
    if (same(role, "assistant") || same(type, "reasoning") || same(type, "function_call") ||
        custom) {
        assistant = assistant ? assistant : add_message(self, "assistant", NULL);
        if (spoken)
            add_content(self, assistant, item, "content");
        else if (same(type, "reasoning"))
            add_thoughts(self, assistant, item);
        else
            add_call(self, assistant, item, custom);
        return assistant;
    }
    if (spoken) {
        add_content(self, add_message(self, role, NULL), item, "content");
    } else if (same(type, "function_call_output") || same(type, "custom_tool_call_output")) {
        json_object *result = add_message(self, "tool", NULL);
        set_member(result, "tool_call_id", SHARED(needed_string(self, item, "call_id")));
        add_content(self, result, item, "output");
    } else if (same(type, "additional_tools")) {
        read_tools(self, item);
    } else if (!same(type, "web_search_call")) { // which has no result to show the model
        invalid(self->why,
                "input items of type '%.60s' are not supported; send messages, reasoning, calls "
                "and their outputs in full",
                type);
    }
    return NULL;
}

static void read_input(request *self) {
    json_object *instructions =
        typed_field(self->body, "instructions", json_type_string, self->why);
    if (json_object_get_string_len(instructions))
        add_message(self, "system", SHARED(instructions));
    json_object *input = field(self->body, "input"), *assistant = NULL;
    if (!json_object_is_type(input, json_type_array))
        add_message(self, "user", SHARED(needed_string(self, self->body, "input")));
    for (size_t i = 0; i < item_count(input) && !self->why->status; i++)
        assistant = read_item(self, object_item(input, i, "input", self->why), assistant);
}

static json_object *response_format(request *self) {
    json_object *text = typed_field(self->body, "text", json_type_object, self->why);
    json_object *format = typed_field(text, "format", json_type_object, self->why);
    if (!same(string_field(format, "type", self->why), "json_schema"))
        return SHARED(format);
    return schema_format(needed_field(format, "schema", json_type_object, self->why));
}

void read_response_request(request *self) {
    static const char stateless[] = "nothing is stored here, so send the whole conversation as "
                                    "'input'; its prefix is cached";
    json_object *body = self->body;
    unsupported_field(body, "previous_response_id", stateless, self->why);
    unsupported_field(body, "conversation", stateless, self->why);
    unsupported_field(body, "prompt", stateless, self->why);
    unsupported_field(body, "background", "stream the response", self->why);
    read_tools(self, body);
    read_input(self);
    read_sampling(self, body);
    read_max_tokens(self, "max_output_tokens");
    json_object *caching = typed_field(body, "prompt_cache_options", json_type_object, self->why);
    self->only_prefill |= flag_field(caching, "prewarm", false, self->why);
    read_top_logprobs(self, "top_logprobs");
    json_object *include = typed_field(body, "include", json_type_array, self->why);
    for (size_t i = 0; i < item_count(include); i++)
        self->logprobs |= same(json_object_get_string(json_object_array_get_idx(include, i)),
                               "message.output_text.logprobs");
    json_object *reasoning = typed_field(body, "reasoning", json_type_object, self->why);
    set_member(self->chat, "reasoning_effort", SHARED(field(reasoning, "effort")));
    set_member(self->chat, "parallel_tool_calls", SHARED(field(body, "parallel_tool_calls")));
    set_member(self->chat, "tool_choice", tool_choice(self));
    set_member(self->chat, "response_format", response_format(self));
}
