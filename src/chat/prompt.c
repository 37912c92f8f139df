#include "chat/prompt.h"

#include "base/numbers.h"
#include "chat/continuation.h"
#include "chat/messages.h"
#include "chat/templates.h"

// A request, checked.
typedef struct {
    json_object *body, *messages, *tools, *documents, *keywords;
    bool add_generation_prompt, continues;
    unsigned adaptations; // those that would change it
} chat_request;

json_object *moe_chat_option(json_object *body, const char *key) {
    json_object *value = moe_json_get(moe_json_get(body, "chat_template_kwargs"), key);
    return value ? value : moe_json_get(body, key);
}

const char *moe_chat_part_separator(const moe_chat_templates *templates) {
    return templates->built_in ? templates->built_in->built_in->part_separator : "";
}

static bool read_objects(json_object *body, const char *key, json_object **list, moe_error *error) {
    *list = moe_chat_option(body, key);
    bool valid = !*list || json_object_is_type(*list, json_type_array);
    for (size_t i = 0; valid && i < moe_json_length(*list); i++)
        valid = json_object_is_type(json_object_array_get_idx(*list, i), json_type_object);
    return valid || moe_fail(error, MOE_ERROR_ARGUMENT, "'%s' must be a list of objects", key);
}

static bool read_flag(json_object *body, const char *key, bool *flag, moe_error *error) {
    json_object *value = moe_chat_option(body, key);
    if (value && !json_object_is_type(value, json_type_boolean))
        return moe_fail(error, MOE_ERROR_ARGUMENT, "'%s' must be true or false", key);
    *flag = value ? json_object_get_boolean(value) : *flag;
    return true;
}

static bool read_request(json_object *body, chat_request *request, moe_error *error) {
    *request = (chat_request){.body = body,
                              .messages = moe_json_get(body, "messages"),
                              .keywords = moe_json_get(body, "chat_template_kwargs")};
    if (request->keywords && !json_object_is_type(request->keywords, json_type_object))
        return moe_fail(error, MOE_ERROR_ARGUMENT, "'chat_template_kwargs' must be an object");
    if (moe_json_get(request->keywords, "messages"))
        return moe_fail(error, MOE_ERROR_ARGUMENT, "'chat_template_kwargs' cannot hold 'messages'");
    if (!read_flag(body, "continue_final_message", &request->continues, error))
        return false;
    request->add_generation_prompt = !request->continues;
    if (!read_flag(body, "add_generation_prompt", &request->add_generation_prompt, error))
        return false;
    if (request->continues && request->add_generation_prompt)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "set only one of 'continue_final_message' and 'add_generation_prompt'");
    return moe_chat_check_messages(request->messages, &request->adaptations, error) &&
           read_objects(body, "tools", &request->tools, error) &&
           read_objects(body, "documents", &request->documents, error);
}

static bool set_variables(json_object *variables, const moe_chat_templates *templates,
                          const chat_request *request, moe_error *error) {
    // Copied, since threads share the templates and json-c's reference counts need not be atomic.
    json_object_object_foreach(templates->special_tokens, name, token) {
        if (!moe_chat_put(variables, name, json_object_new_string(json_object_get_string(token)),
                          error))
            return false;
    }
    const moe_built_in_template *built_in =
        templates->built_in ? templates->built_in->built_in : NULL;
    for (size_t i = 0; built_in && i < MOE_COUNT(built_in->variables); i++) {
        const char *key = built_in->variables[i];
        json_object *member = key ? moe_json_get(request->body, key) : NULL;
        if (member && !moe_chat_share(variables, key, member, error))
            return false;
    }
    if (request->keywords) {
        json_object_object_foreach(request->keywords, key, value) {
            if (!moe_chat_share(variables, key, value, error))
                return false;
        }
    }
    return moe_chat_share(variables, "tools", request->tools, error) &&
           moe_chat_share(variables, "documents", request->documents, error) &&
           moe_chat_put(variables, "add_generation_prompt",
                        json_object_new_boolean(request->add_generation_prompt), error);
}

static bool run_template(const moe_chat_templates *templates, const moe_chat_template *chosen,
                         json_object *variables, moe_buffer *prompt, moe_error *error) {
    if (templates->rendering)
        pthread_mutex_lock(templates->rendering);
    bool rendered =
        moe_template_render(chosen->template, variables, templates->allowance, prompt, error);
    if (templates->rendering)
        pthread_mutex_unlock(templates->rendering);
    // The message may go to a server's client, who has no business with its paths.
    const char *slash = strrchr(chosen->name, '/');
    if (!rendered)
        moe_error_prefix(error, "the chat template in %s", slash ? slash + 1 : chosen->name);
    return rendered;
}

static bool render(const moe_chat_templates *templates, const moe_chat_template *chosen,
                   const chat_request *request, unsigned adaptations, moe_buffer *prompt,
                   moe_error *error) {
    json_object *variables = json_object_new_object();
    size_t last = moe_json_length(request->messages) - 1;
    json_object *messages = moe_chat_shape_messages(request->messages, adaptations, last,
                                                    moe_chat_part_separator(templates), error);
    size_t start = prompt->length;
    if (templates->built_in)
        moe_chat_order_results(messages);
    bool rendered = messages && set_variables(variables, templates, request, error) &&
                    moe_chat_share(variables, "messages", messages, error) &&
                    (!request->continues || moe_chat_add_sentinel(messages, error)) &&
                    run_template(templates, chosen, variables, prompt, error);
    json_object_put(messages);
    json_object_put(variables);
    return rendered && (!request->continues || moe_chat_cut_at_sentinel(prompt, start, error));
}

// The body as given comes first, so whatever transformers renders comes out the same. Of the
// failures, a reason that the template or the request gives says more than a type error.
static bool render_adapted(const moe_chat_templates *templates, const moe_chat_template *chosen,
                           const chat_request *request, moe_buffer *prompt, moe_error *error) {
    const unsigned rivals = MOE_ADAPT_NULL_CONTENT | MOE_ADAPT_EMPTY_CONTENT;
    moe_error best = {0};
    for (unsigned adaptations = 0; adaptations <= request->adaptations; adaptations++) {
        if (adaptations & ~request->adaptations || (adaptations & rivals) == rivals)
            continue;
        moe_error failure = {0};
        if (render(templates, chosen, request, adaptations, prompt, &failure))
            return true;
        if (!moe_failed(&best) || failure.status != MOE_ERROR_INPUT)
            best = failure;
        if (failure.status != MOE_ERROR_INPUT && failure.status != MOE_ERROR_ARGUMENT)
            break;
    }
    return moe_fail(error, best.status == MOE_ERROR_INPUT ? MOE_ERROR_ARGUMENT : best.status, "%s",
                    best.message);
}

bool moe_chat_require(const moe_chat_templates *templates, moe_error *error) {
    return moe_chat_has_template(templates) ||
           moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "the model has no chat template; use its instruct version, or a raw prompt");
}

bool moe_chat_prompt(const moe_chat_templates *templates, json_object *request, moe_buffer *prompt,
                     moe_error *error) {
    chat_request checked;
    if (!moe_chat_require(templates, error) || !read_request(request, &checked, error))
        return false;
    const moe_chat_template *chosen = moe_chat_takes_tool_use(templates, checked.tools)
                                          ? &templates->tool_use
                                          : &templates->plain;
    if (!chosen->template)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "%s has a chat template only for requests with tools",
                        templates->tool_use.name);
    return render_adapted(templates, chosen, &checked, prompt, error);
}
