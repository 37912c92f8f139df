#include "chat/tools.h"

#include "chat/call.h"

static bool is_deferred(json_object *tool) {
    json_object *listed = moe_json_get(tool, "listed");
    return listed && !json_object_get_boolean(listed);
}

static bool has_one_to_list(json_object *tools) {
    for (size_t i = 0; i < moe_json_length(tools); i++)
        if (!is_deferred(json_object_array_get_idx(tools, i)))
            return true;
    return false;
}

static void fill_in(json_object *object, const char *key, json_object *value, moe_error *error) {
    if (json_object_get_type(moe_json_get(object, key)) != json_object_get_type(value) || !value)
        moe_chat_put(object, key, value, error);
    else
        json_object_put(value);
}

static bool has_type(json_object *schema, const char *type) {
    return moe_chat_says(moe_json_get(schema, "type"), type);
}

// A list of types gives way to its first, which is all that a template can print.
static void complete_schema(json_object *schema, moe_error *error) {
    json_object *type = moe_json_get(schema, "type");
    const char *first =
        moe_json_length(type) ? moe_chat_string(json_object_array_get_idx(type, 0)).data : "string";
    fill_in(schema, "type", json_object_new_string(first), error);
    fill_in(schema, "description", json_object_new_string(""), error);
    if (has_type(schema, "array")) {
        fill_in(schema, "items", json_object_new_object(), error);
        if (!moe_failed(error))
            complete_schema(moe_json_get(schema, "items"), error);
    }
    if (!has_type(schema, "object"))
        return;
    fill_in(schema, "required", json_object_new_array(), error);
    fill_in(schema, "properties", json_object_new_object(), error);
    json_object *properties = moe_json_get(schema, "properties");
    if (moe_failed(error))
        return;
    json_object_object_foreach(properties, key, property) {
        if (!json_object_is_type(property, json_type_object))
            moe_chat_put(properties, key, json_object_new_object(), error);
        if (!moe_failed(error))
            complete_schema(moe_json_get(properties, key), error);
    }
}

static json_object *completed(json_object *given, moe_error *error) {
    json_object *tool = json_object_new_object(), *function = NULL;
    json_object_deep_copy(moe_chat_function(given), &function, NULL);
    moe_chat_put(tool, "type", json_object_new_string("function"), error);
    if (moe_chat_put(tool, "function", function, error)) {
        fill_in(function, "description", json_object_new_string(""), error);
        fill_in(function, "parameters", json_object_new_object(), error);
        json_object *parameters = moe_json_get(function, "parameters");
        if (moe_chat_put(parameters, "type", json_object_new_string("object"), error))
            complete_schema(parameters, error);
    }
    return tool;
}

json_object *moe_tools_listed(json_object *tools, bool complete, moe_error *error) {
    json_object *listed = json_object_new_array();
    // The model must be shown some, to learn how they are called.
    bool defers = has_one_to_list(tools);
    for (size_t i = 0; i < moe_json_length(tools) && !moe_failed(error); i++) {
        json_object *tool = json_object_array_get_idx(tools, i);
        if (!defers || !is_deferred(tool))
            moe_chat_push(listed, complete ? completed(tool, error) : json_object_get(tool), error);
    }
    if (!moe_failed(error))
        return listed;
    json_object_put(listed);
    return NULL;
}

void moe_tools_describe(json_object *tools, const moe_call_syntax *syntax, moe_buffer *text) {
    static const char example[] = "[{\"name\": \"FUNCTION\", \"arguments\": {\"KEY\": \"VALUE\"}}]";
    moe_buffer_text(text, "## Tools\n\nYou can call these functions:\n");
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        moe_buffer_text(text, "\n");
        moe_chat_dump(text, moe_chat_function(json_object_array_get_idx(tools, i)));
    }
    moe_buffer_text(text, "\n\nTo call one, write exactly this form, with its name and its "
                          "arguments filled in:\n\n");
    json_object *calls = json_tokener_parse(example);
    text->failed |= !calls;
    moe_calls_write(syntax, calls, text);
    json_object_put(calls);
}
