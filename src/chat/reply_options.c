#include "chat/reply_options.h"

#include <string.h>

#include "chat/mark.h"
#include "grammar/grammar.h"

#define reject(error, ...) moe_fail(error, MOE_ERROR_ARGUMENT, __VA_ARGS__)

static bool is_object(json_object *value) {
    return json_object_is_type(value, json_type_object);
}

static bool are_choices(json_object *list) {
    for (size_t i = 0; i < moe_json_length(list); i++)
        if (!json_object_is_type(json_object_array_get_idx(list, i), json_type_string))
            return false;
    return moe_json_length(list) && moe_json_length(list) <= MOE_MAX_CHOICES;
}

bool moe_reply_options_read_format(json_object *request, moe_reply_options *options,
                                   moe_error *error) {
    json_object *format = moe_json_get(request, "response_format");
    json_object *type = moe_json_get(format, "type"), *named = moe_json_get(format, "json_schema");
    if (!format || moe_chat_says(type, "text"))
        return true;
    options->has_format = true;
    if (moe_chat_says(type, "regex"))
        return json_object_is_type(options->regex = moe_json_get(format, "regex"),
                                   json_type_string) ||
               reject(error, "a 'regex' for the reply must be a string");
    if (moe_chat_says(type, "choice"))
        return are_choices(options->choices = moe_json_get(format, "choices")) ||
               reject(error, "the choices for the reply must be a list of 1 to %d strings",
                      MOE_MAX_CHOICES);
    options->schema = moe_json_get(named ? named : format, "schema");
    if (moe_chat_says(type, "json_object") ||
        (moe_chat_says(type, "json_schema") && options->schema))
        return true;
    if (moe_chat_says(type, "json_schema"))
        return reject(error, "'response_format' of type json_schema needs json_schema.schema");
    return reject(error, "'response_format' must be an object whose 'type' is text, json_object, "
                         "json_schema, regex or choice");
}

static bool check_tool(json_object *tool, size_t index, moe_error *error) {
    json_object *type = moe_json_get(tool, "type"), *function = moe_chat_function(tool);
    json_object *parameters = moe_json_get(function, "parameters");
    if (type && !moe_chat_says(type, "function"))
        return reject(error, "tools[%zu] is of type '%.40s'; moestream takes only functions", index,
                      json_object_get_string(type));
    if (!moe_is_call_name(moe_chat_string(moe_json_get(function, "name"))))
        return reject(error,
                      "tools[%zu] needs a function with a name of 1 to 256 bytes, without quotes, "
                      "backslashes or angle brackets",
                      index);
    return !parameters || is_object(parameters) ||
           reject(error, "'parameters' of tools[%zu] must be a JSON Schema object", index);
}

static bool read_choice(json_object *choice, moe_reply_options *options, moe_error *error) {
    const char *name = moe_json_text(moe_chat_function(choice), "name");
    if (moe_chat_says(choice, "none")) {
        options->tools = NULL;
        options->has_strict_tool = false;
    }
    if (!choice || moe_chat_says(choice, "none") || moe_chat_says(choice, "auto"))
        return true;
    if (!name && !moe_chat_says(choice, "required"))
        return reject(error, "'tool_choice' must be none, auto, required or an object that names a "
                             "function");
    options->must_call = true;
    if (!name)
        return options->tools || reject(error, "'tool_choice' is required, but 'tools' has none");
    options->single_call = true;
    options->named = moe_chat_find_tool(options->tools, (moe_slice){name, strlen(name)});
    return options->named ||
           reject(error, "'tool_choice' names '%.80s', which is not among the 'tools'", name);
}

bool moe_reply_options_read_tools(json_object *request, moe_reply_options *options,
                                  moe_error *error) {
    json_object *tools = moe_json_get(request, "tools");
    json_object *parallel = moe_json_get(request, "parallel_tool_calls");
    if (tools && !json_object_is_type(tools, json_type_array))
        return reject(error, "'tools' must be a list of objects");
    if (parallel && !json_object_is_type(parallel, json_type_boolean))
        return reject(error, "'parallel_tool_calls' must be true or false");
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        json_object *tool = json_object_array_get_idx(tools, i);
        if (!check_tool(tool, i, error))
            return false;
        options->has_strict_tool |= moe_chat_is_strict(moe_chat_function(tool));
    }
    options->tools = moe_json_length(tools) ? tools : NULL;
    options->single_call = parallel && !json_object_get_boolean(parallel);
    return read_choice(moe_json_get(request, "tool_choice"), options, error);
}
