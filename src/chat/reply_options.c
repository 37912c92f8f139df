#include "chat/reply_options.h"

#include <string.h>

#include "base/numbers.h"
#include "chat/call.h"

#define reject(fault, ...) moe_fail(fault, MOE_FAULT_ARGUMENT, __VA_ARGS__)

static bool says(json_object *value, const char *text) {
    return moe_slice_is(moe_chat_string(value), text);
}

static bool is_object(json_object *value) {
    return json_object_is_type(value, json_type_object);
}

bool moe_reply_options_read_format(json_object *request, moe_reply_options *reply_options,
                                   moe_fault *fault) {
    json_object *format = moe_json_get(request, "response_format");
    json_object *type = moe_json_get(format, "type"), *named = moe_json_get(format, "json_schema");
    if (!format || says(type, "text"))
        return true;
    reply_options->wants_json = true;
    reply_options->schema = moe_json_get(named ? named : format, "schema");
    if (says(type, "json_object") || (says(type, "json_schema") && reply_options->schema))
        return true;
    if (says(type, "json_schema"))
        return reject(fault, "'response_format' of type json_schema needs json_schema.schema");
    return reject(fault, "'response_format' must be an object whose 'type' is text, json_object "
                         "or json_schema");
}

static bool check_tool(json_object *tool, size_t index, moe_fault *fault) {
    json_object *type = moe_json_get(tool, "type"), *function = moe_chat_function(tool);
    json_object *parameters = moe_json_get(function, "parameters");
    if (type && !says(type, "function"))
        return reject(fault, "tools[%zu] is of type '%.40s'; moestream takes only functions", index,
                      json_object_get_string(type));
    if (!moe_is_call_name(moe_chat_string(moe_json_get(function, "name"))))
        return reject(fault,
                      "tools[%zu] needs a function with a name of 1 to 256 bytes, without quotes, "
                      "backslashes or angle brackets",
                      index);
    return !parameters || is_object(parameters) ||
           reject(fault, "'parameters' of tools[%zu] must be a JSON Schema object", index);
}

static bool read_choice(json_object *choice, moe_reply_options *reply_options, moe_fault *fault) {
    const char *name = moe_json_text(moe_chat_function(choice), "name");
    if (says(choice, "none"))
        reply_options->tools = NULL;
    if (!choice || says(choice, "none") || says(choice, "auto"))
        return true;
    if (!name && !says(choice, "required"))
        return reject(fault, "'tool_choice' must be none, auto, required or an object that names a "
                             "function");
    reply_options->must_call = true;
    if (!name)
        return reply_options->tools ||
               reject(fault, "'tool_choice' is required, but 'tools' has none");
    reply_options->single_call = true;
    reply_options->named =
        moe_chat_find_tool(reply_options->tools, (moe_slice){name, strlen(name)});
    return reply_options->named ||
           reject(fault, "'tool_choice' names '%.80s', which is not among the 'tools'", name);
}

bool moe_reply_options_read_tools(json_object *request, moe_reply_options *reply_options,
                                  moe_fault *fault) {
    json_object *tools = moe_json_get(request, "tools");
    json_object *parallel = moe_json_get(request, "parallel_tool_calls");
    if (tools && !json_object_is_type(tools, json_type_array))
        return reject(fault, "'tools' must be a list of objects");
    if (parallel && !json_object_is_type(parallel, json_type_boolean))
        return reject(fault, "'parallel_tool_calls' must be true or false");
    for (size_t i = 0; i < moe_json_length(tools); i++)
        if (!check_tool(json_object_array_get_idx(tools, i), i, fault))
            return false;
    reply_options->tools = moe_json_length(tools) ? tools : NULL;
    reply_options->single_call = parallel && !json_object_get_boolean(parallel);
    return read_choice(moe_json_get(request, "tool_choice"), reply_options, fault);
}

static bool set_default(json_object *keywords, const char *key, json_object *value,
                        moe_fault *fault) {
    if (!moe_json_get(keywords, key))
        return moe_chat_put(keywords, key, value, fault);
    json_object_put(value);
    return true;
}

// Each template knows its own few levels, so the nearest one is taken, upwards first.
static bool set_effort(const moe_probe *probe, json_object *effort, json_object *keywords,
                       moe_fault *fault) {
    static const char *const levels[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
    if (json_object_is_type(effort, json_type_int))
        return set_default(keywords, "reasoning_effort", json_object_get(effort), fault);
    size_t count = MOE_COUNT(levels), asked = 0;
    while (asked < count && !says(effort, levels[asked]))
        asked++;
    if (asked == count)
        return reject(fault, "'reasoning_effort' must be none, minimal, low, medium, high, xhigh, "
                             "max or a whole number");
    for (size_t i = asked; i < asked + count; i++) {
        const char *level = levels[i < count ? i : asked - 1 - (i - count)];
        if (moe_probe_takes_effort(probe, level))
            return set_default(keywords, "reasoning_effort", json_object_new_string(level), fault);
    }
    return true;
}

bool moe_reply_options_set_thinking(const moe_probe *probe, json_object *request,
                                    moe_fault *fault) {
    json_object *effort = moe_json_get(request, "reasoning_effort");
    if (!set_default(request, "chat_template_kwargs", json_object_new_object(), fault))
        return false;
    json_object *keywords = moe_json_get(request, "chat_template_kwargs");
    if (!is_object(keywords))
        return reject(fault, "'chat_template_kwargs' must be an object");
    bool thinks = effort && !says(effort, "none");
    if (thinks && !set_effort(probe, effort, keywords, fault))
        return false;
    // Qwen's templates read the one name, DeepSeek's and Granite's the other.
    json_object *given = moe_json_get(keywords, "enable_thinking");
    given = given ? given : moe_json_get(keywords, "thinking");
    thinks = given ? json_object_get_boolean(given) : thinks;
    return (!given && !effort) ||
           (set_default(keywords, "enable_thinking", json_object_new_boolean(thinks), fault) &&
            set_default(keywords, "thinking", json_object_new_boolean(thinks), fault));
}
