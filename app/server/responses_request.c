// From a Responses request to a chat.
#include "base/json.h"
#include "responses.h"
#include "tools.h"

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

static bool is_client_search(json_object *item, const char *type) {
    return same(json_object_get_string(field(item, "type")), type) &&
           same(json_object_get_string(field(item, "execution")), "client");
}

// Where some tools come from.
typedef struct {
    json_object *message; // in which they are loaded; NULL for those that the request starts with
    bool searchable;      // the client can load one that is deferred
} tool_source;

static void read_tool(request *self, json_object *tool, json_object *space, tool_source from) {
    const char *type = json_object_get_string(needed_string(self, tool, "type"));
    bool custom = same(type, "custom"), search = is_client_search(tool, "tool_search");
    if (!custom && !search && !same(type, "function")) // only OpenAI's servers or models know it
        return;
    json_object *name = search ? field(tool, "type") : needed_string(self, tool, "name");
    json_object *flat = flat_name(space, name);
    json_object *parameters =
        custom ? custom_parameters(tool)
               : SHARED(typed_field(tool, "parameters", json_type_object, self->why));
    json_object *description = typed_field(tool, "description", json_type_string, self->why);
    add_tool(self, as_strict_as(self, tool, function_tool(flat, description, parameters)),
             from.message ||
                 (from.searchable && flag_field(tool, "defer_loading", false, self->why)));
    if (from.message)
        add_to(from.message, "content", loaded_tool_part(self, flat));
    if (flat && (custom || search || space))
        set_member(
            self->notes, json_object_get_string(flat),
            OBJECT({"name", SHARED(name)}, {"namespace", SHARED(space)}, {"type", STRING(type)}));
    json_object_put(parameters);
    json_object_put(flat);
}

static void read_tools(request *self, json_object *holder, json_object *message) {
    json_object *tools = typed_field(holder, "tools", json_type_array, self->why);
    tool_source from = {.message = message};
    for (size_t i = 0; i < item_count(tools); i++)
        from.searchable |= is_client_search(json_object_array_get_idx(tools, i), "tool_search");
    for (size_t i = 0; i < item_count(tools) && !self->why->status; i++) {
        json_object *tool = object_item(tools, i, "tools", self->why);
        if (!same(string_field(tool, "type", self->why), "namespace")) {
            read_tool(self, tool, NULL, from);
            continue;
        }
        json_object *members = needed_field(tool, "tools", json_type_array, self->why);
        json_object *space = needed_string(self, tool, "name");
        if (json_object_get_string_len(space) > MAX_NAMESPACE) // each of its tools repeats it
            invalid(self->why, "a namespace's 'name' can have %d bytes at most", MAX_NAMESPACE);
        for (size_t j = 0; j < item_count(members) && !self->why->status; j++)
            read_tool(self, object_item(members, j, "tools", self->why), space, from);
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
        else if (same(type, "input_image"))
            add_to(message, "content", image_part(field(part, "image_url")));
        else if (same(type, "refusal"))
            add_to(message, "content", text_part(needed_string(self, part, "refusal")));
        else
            add_to(message, "content", other_part(type));
    }
}

static void add_thoughts(request *self, json_object *message, json_object *item) {
    const char *key = item_count(field(item, "content")) ? "content" : "summary";
    json_object *parts = typed_field(item, key, json_type_array, self->why);
    for (size_t i = 0; i < item_count(parts); i++)
        add_reasoning(message, needed_string(self, object_item(parts, i, key, self->why), "text"));
}

static void add_call(request *self, json_object *message, json_object *item, const char *type) {
    json_object *name =
        same(type, "tool_search_call")
            ? STRING("tool_search")
            : flat_name(field(item, "namespace"), needed_string(self, item, "name"));
    json_object *arguments = same(type, "custom_tool_call")
                                 ? OBJECT({"input", SHARED(field(item, "input"))})
                                 : SHARED(field(item, "arguments"));
    add_to(message, "tool_calls", tool_call(needed_string(self, item, "call_id"), name, arguments));
    json_object_put(arguments);
    json_object_put(name);
}

static json_object *add_result(request *self, json_object *item) {
    json_object *result = add_message(self, "tool", NULL);
    set_member(result, "tool_call_id", SHARED(needed_string(self, item, "call_id")));
    return result;
}

static bool has_begun(json_object *messages) {
    size_t count = item_count(messages);
    const char *role =
        count
            ? json_object_get_string(field(json_object_array_get_idx(messages, count - 1), "role"))
            : "system";
    return !same(role, "system") && !same(role, "developer");
}

// False for an item that is part of a reply.
static bool read_client_item(request *self, json_object *item, const char *type, bool begun) {
    if (same(type, "message")) {
        const char *role = json_object_get_string(needed_string(self, item, "role"));
        if (same(role, "assistant"))
            return false;
        add_content(self, add_message(self, role, NULL), item, "content");
    } else if (same(type, "function_call_output") || same(type, "custom_tool_call_output")) {
        add_content(self, add_result(self, item), item, "output");
    } else if (is_client_search(item, "tool_search_output")) {
        read_tools(self, item, add_result(self, item));
    } else if (same(type, "additional_tools") || same(type, "tool_search_output")) {
        read_tools(self, item, begun ? add_message(self, "system", NULL) : NULL);
    } else {
        return false;
    }
    return true;
}

static void read_reply_item(request *self, json_object *item, const char *type,
                            json_object *message) {
    if (same(type, "message"))
        add_content(self, message, item, "content");
    else if (same(type, "reasoning"))
        add_thoughts(self, message, item);
    else if (same(type, "function_call") || same(type, "custom_tool_call") ||
             is_client_search(item, "tool_search_call"))
        add_call(self, message, item, type);
    else
        add_to(message, "content", other_part(type));
}

static json_object *stored_items(request *self, const char *id) {
    moe_buffer text = {0};
    moe_error error = {0};
    json_object *items = NULL;
    if (!response_store_get(&self->exchange->server->responses, id, &text)) {
        self->why->code = "previous_response_not_found";
        invalid(self->why,
                "'previous_response_id' is not among the latest stored responses; send the "
                "whole conversation as 'input', whose prefix is cached");
    } else if (text.failed ||
               (claim_to_prepare(self->exchange, text.data, text.length, false) &&
                !(items = moe_json_take(text.data, text.length, &(size_t){0}, &error)))) {
        refuse_for_memory(self->why);
    }
    moe_buffer_free(&text);
    return items;
}

// Those of the previous response, with its output, and then the request's own.
static json_object *all_items(request *self) {
    const char *previous = string_field(self->body, "previous_response_id", self->why);
    json_object *items = previous && *previous ? stored_items(self, previous) : list_of(NULL);
    json_object *input = field(self->body, "input");
    if (!items)
        return NULL;
    if (!json_object_is_type(input, json_type_array))
        add_item(items, OBJECT({"role", STRING("user")},
                               {"content", SHARED(needed_string(self, self->body, "input"))}));
    for (size_t i = 0; i < item_count(input); i++)
        add_item(items, SHARED(object_item(input, i, "input", self->why)));
    return items;
}

static void read_input(request *self) {
    json_object *instructions =
        typed_field(self->body, "instructions", json_type_string, self->why);
    if (json_object_get_string_len(instructions))
        add_message(self, "system", SHARED(instructions));
    json_object *input = self->items = all_items(self), *assistant = NULL;
    bool begun = false; // more than instructions has come
    for (size_t i = 0; i < item_count(input) && !self->why->status; i++) {
        json_object *item = object_item(input, i, "input", self->why);
        const char *type = string_field(item, "type", self->why);
        type = type                                        ? type
               : field(item, "role") || !field(item, "id") ? "message"
                                                           : "item_reference";
        if (read_client_item(self, item, type, begun)) {
            assistant = NULL;
        } else { // the items of one reply become one message
            assistant = assistant ? assistant : add_message(self, "assistant", NULL);
            read_reply_item(self, item, type, assistant);
        }
        begun = begun || has_begun(field(self->chat, "messages"));
    }
}

static json_object *response_format(request *self) {
    json_object *text = typed_field(self->body, "text", json_type_object, self->why);
    json_object *format = typed_field(text, "format", json_type_object, self->why);
    if (!same(string_field(format, "type", self->why), "json_schema"))
        return SHARED(format);
    return schema_format(needed_field(format, "schema", json_type_object, self->why));
}

void read_response_request(request *self) {
    json_object *body = self->body;
    unsupported_field(body, "conversation", "use 'previous_response_id'", self->why);
    unsupported_field(body, "prompt", "send its text as 'instructions' or 'input'", self->why);
    unsupported_field(body, "background", "stream the response", self->why);
    read_tools(self, body, NULL);
    read_input(self);
    if (!flag_field(body, "store", true, self->why)) {
        json_object_put(self->items);
        self->items = NULL;
    }
    read_sampling(self, body);
    read_max_tokens(self, "max_output_tokens");
    json_object *caching = typed_field(body, "prompt_cache_options", json_type_object, self->why);
    self->only_prefill |= flag_field(caching, "prewarm", false, self->why);
    read_top_logprobs(self, "top_logprobs");
    json_object *include = typed_field(body, "include", json_type_array, self->why);
    for (size_t i = 0; i < item_count(include); i++)
        self->logprobs |= same(json_object_get_string(json_object_array_get_idx(include, i)),
                               "message.output_text.logprobs");
    typed_field(body, "reasoning", json_type_object, self->why);
    read_thinking(self);
    set_member(self->chat, "parallel_tool_calls", SHARED(field(body, "parallel_tool_calls")));
    set_member(self->chat, "tool_choice", tool_choice(self));
    set_member(self->chat, "response_format", response_format(self));
}
