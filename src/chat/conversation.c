#include "chat/conversation.h"

#include <string.h>

#include "chat/messages.h"

typedef struct {
    moe_conversation *conversation;
    json_object *fitted;
    bool joinable; // the last message is a user's only because the template knows no better role
    moe_fault *fault;
    size_t last_user;  // among the client's messages
    moe_buffer joined; // the last message's content, while others are being joined to it
} fitter;

static bool has_role(json_object *message, const char *role) {
    return moe_slice_is(moe_chat_string(moe_json_get(message, "role")), role);
}

static bool set_role(json_object *message, const char *role, moe_fault *fault) {
    return moe_chat_put(message, "role", json_object_new_string(role), fault);
}

static void append_content(moe_buffer *text, json_object *message) {
    moe_slice content = moe_chat_string(moe_json_get(message, "content"));
    moe_buffer_append(text, content.data, content.length);
}

static bool shows(fitter *f, moe_ability ability) {
    return moe_probe_shows(&f->conversation->probe, ability);
}

static bool tidy(json_object *message, size_t index, moe_fault *fault) {
    json_object *calls = moe_json_get(message, "tool_calls");
    if (!moe_json_length(calls))
        json_object_object_del(message, "tool_calls");
    for (size_t i = 0; i < moe_json_length(moe_json_get(message, "tool_calls")); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(calls, i));
        json_object *arguments = moe_json_get(function, "arguments");
        if (!arguments && !moe_chat_put(function, "arguments", json_object_new_object(), fault))
            return false;
        if (arguments && !json_object_is_type(arguments, json_type_object))
            return moe_fail(fault, MOE_FAULT_ARGUMENT,
                            "'arguments' of messages[%zu].tool_calls[%zu] must be a JSON object",
                            index, i);
    }
    if (has_role(message, "developer"))
        return set_role(message, "system", fault);
    return !has_role(message, "function") || set_role(message, "tool", fault);
}

json_object *moe_conversation_plain(json_object *messages, moe_fault *fault) {
    unsigned possible;
    if (!moe_chat_check_messages(messages, &possible, fault))
        return NULL;
    json_object *plain = moe_chat_shape_messages(
        messages, MOE_ADAPT_PARTS | MOE_ADAPT_EMPTY_CONTENT | MOE_ADAPT_ARGUMENTS, 0, fault);
    for (size_t i = 0; i < moe_json_length(plain); i++) {
        if (!tidy(json_object_array_get_idx(plain, i), i, fault)) {
            json_object_put(plain);
            return NULL;
        }
    }
    return plain;
}

static json_object *last_fitted(const fitter *f) {
    size_t count = moe_json_length(f->fitted);
    return count ? json_object_array_get_idx(f->fitted, count - 1) : NULL;
}

static bool end_joining(fitter *f) {
    return (!f->joined.data && !f->joined.failed) ||
           moe_chat_put_text(last_fitted(f), "content", &f->joined, f->fault);
}

// Adds the message, or with `join`, its text to the last one if that has the same role.
static bool add(fitter *f, json_object *message, bool join) {
    json_object *last = last_fitted(f);
    if (!join || !has_role(last, moe_json_text(message, "role")) || moe_json_get(message, "tools"))
        return end_joining(f) && moe_chat_push(f->fitted, json_object_get(message), f->fault);
    if (!f->joined.data)
        append_content(&f->joined, last);
    moe_buffer_text(&f->joined, f->joined.length ? "\n\n" : "");
    append_content(&f->joined, message);
    return true;
}

// Many templates insist that users and the assistant take turns, so such messages are joined.
static bool add_as_user(fitter *f, json_object *message, const char *before, const char *after) {
    moe_buffer text = {0};
    moe_buffer_text(&text, before);
    append_content(&text, message);
    moe_buffer_text(&text, after);
    return moe_chat_put_text(message, "content", &text, f->fault) &&
           set_role(message, "user", f->fault) && (f->joinable = add(f, message, true));
}

static bool add_system(fitter *f, json_object *message, bool leading) {
    if (!shows(f, leading ? MOE_SHOWS_SYSTEM : MOE_SHOWS_LATE_SYSTEM))
        return add_as_user(f, message, "", "");
    return add(f, message, leading);
}

// For templates that never mention the tools, such as DeepSeek's.
static bool describe_tools(fitter *f, json_object *tools) {
    static const char example[] = "[{\"name\": \"FUNCTION\", \"arguments\": {\"KEY\": \"VALUE\"}}]";
    moe_buffer text = {0};
    moe_buffer_text(&text, "## Tools\n\nYou can call these functions:\n");
    for (size_t i = 0; i < moe_json_length(tools); i++) {
        moe_buffer_text(&text, "\n");
        moe_chat_dump(&text, moe_chat_function(json_object_array_get_idx(tools, i)));
    }
    moe_buffer_text(&text, "\n\nTo call one, write exactly this form, with its name and its "
                           "arguments filled in:\n\n");
    json_object *calls = json_tokener_parse(example), *message = json_object_new_object();
    text.failed |= !calls;
    moe_calls_write(f->conversation->syntax, calls, &text);
    bool added = moe_chat_put_text(message, "content", &text, f->fault) &&
                 set_role(message, "system", f->fault) && add_system(f, message, true);
    json_object_put(message);
    json_object_put(calls);
    return added;
}

// Makes the message what the model wrote, unless the client has other reasoning for it.
static bool restore(fitter *f, json_object *message, moe_past_reply *reply, bool current) {
    const char *first = f->conversation->syntax->first;
    moe_buffer text = {0}, reasoning = {0};
    if (!moe_chat_string(moe_json_get(message, "content")).length)
        moe_buffer_append(&text, first, strspn(first, "\n"));
    moe_buffer_append(&text, reply->answer.data, reply->answer.length);
    moe_slice sent = moe_slice_trim(moe_chat_string(moe_json_get(message, "reasoning_content")));
    current &= !sent.length || (sent.length == reply->reasoning.length &&
                                memcmp(sent.data, reply->reasoning.data, sent.length) == 0);
    if (reply->reasoning.length && !sent.length) {
        moe_buffer_append(&reasoning, reply->reasoning.data, reply->reasoning.length);
        moe_chat_put_text(message, "reasoning_content", &reasoning, f->fault);
    }
    const char *rest = reply->run_open ? f->conversation->syntax->last : "";
    moe_token_escape_end_reply(&f->conversation->escape, (moe_marked_reply){reply, current}, &text);
    moe_buffer_text(&text, rest);
    json_object_object_del(message, "tool_calls");
    return moe_chat_put_text(message, "content", &text, f->fault) && !moe_failed(f->fault);
}

static bool fit_calls(fitter *f, json_object *message, json_object *calls, size_t index) {
    moe_conversation *c = f->conversation;
    moe_slice id = moe_chat_string(moe_json_get(json_object_array_get_idx(calls, 0), "id"));
    moe_past_reply *reply = moe_tool_call_cache_find(c->probe.format->tool_calls, c->key, id);
    if (reply)
        return restore(f, message, reply, index > f->last_user);
    if (c->own_syntax && !c->syntax->templates_err && shows(f, MOE_SHOWS_CALLS))
        return true;
    moe_buffer text = {0};
    append_content(&text, message);
    moe_buffer_text(&text, text.length ? c->syntax->gap : "");
    moe_calls_write(c->syntax, calls, &text);
    json_object_object_del(message, "tool_calls");
    return moe_chat_put_text(message, "content", &text, f->fault);
}

static bool fit(fitter *f, json_object *message, size_t index, bool leading) {
    json_object *calls = moe_json_get(message, "tool_calls");
    bool joinable = f->joinable;
    f->joinable = false;
    if (has_role(message, "system"))
        return add_system(f, message, leading);
    if (has_role(message, "user"))
        return add(f, message, joinable);
    if (has_role(message, "assistant"))
        return (!calls || fit_calls(f, message, calls, index)) && add(f, message, false);
    if (has_role(message, "tool"))
        return f->conversation->own_syntax && shows(f, MOE_SHOWS_RESULTS)
                   ? add(f, message, false)
                   : add_as_user(f, message, "<tool_response>\n", "\n</tool_response>");
    const char *role = moe_json_text(message, "role");
    if (has_role(last_fitted(f), role) || moe_probe_shows_role(&f->conversation->probe, role))
        return add(f, message, false);
    return moe_fail(f->fault, MOE_FAULT_ARGUMENT,
                    "messages[%zu] has the role '%.40s', which the chat template does not know; "
                    "use system, developer, user, assistant or tool",
                    index, role);
}

// Instructions are left out of the key: agents change theirs from one request to the next.
static bool fit_range(fitter *f, json_object *plain, size_t start, size_t end, bool leading) {
    moe_conversation *c = f->conversation;
    for (size_t i = start; i < end && !moe_failed(f->fault); i++) {
        json_object *given = json_object_array_get_idx(plain, i);
        json_object *message = moe_token_escape_protect(&c->escape, given, f->fault);
        c->key = has_role(given, "system") ? c->key : moe_chat_chain(c->key, given);
        if (message)
            fit(f, message, i, leading);
        json_object_put(message);
    }
    return !moe_failed(f->fault);
}

bool moe_conversation_fit(moe_conversation *conversation, json_object *given, json_object *body,
                          moe_fault *fault) {
    json_object *plain = moe_conversation_plain(given, fault), *tools = moe_json_get(body, "tools");
    fitter f = {conversation, plain ? json_object_new_array() : NULL, .fault = fault};
    size_t count = moe_json_length(plain), leading = 0;
    // Few templates show ids, so only its place tells the model which call a result answers.
    moe_chat_order_results(plain);
    while (leading < count && has_role(json_object_array_get_idx(plain, leading), "system"))
        leading++;
    for (size_t i = 0; i < count; i++)
        f.last_user = has_role(json_object_array_get_idx(plain, i), "user") ? i : f.last_user;
    bool fitted = plain && moe_chat_put(body, "messages", f.fitted, fault) &&
                  fit_range(&f, plain, 0, leading, true) &&
                  (!tools || (conversation->own_syntax && shows(&f, MOE_SHOWS_TOOLS)) ||
                   describe_tools(&f, tools)) &&
                  fit_range(&f, plain, leading, count, false) && end_joining(&f);
    moe_buffer_free(&f.joined);
    json_object_put(plain);
    return fitted;
}
