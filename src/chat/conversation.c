#include "chat/conversation.h"

#include <stdlib.h>

#include "chat/call.h"
#include "chat/history.h"
#include "chat/messages.h"
#include "chat/tools.h"

typedef struct {
    moe_conversation *conversation;
    const moe_chat_format *format;
    unsigned repairs;
    moe_error *error;
    json_object *fitted;
    size_t last_user, last; // among the client's messages
    bool joinable; // the last message is a user's only because the template knows no better role
    moe_buffer joined; // the last message's content, while others are being joined to it

    // Of the assistant's last message, until one follows that is not a result.
    json_object *calls;
    size_t results;
    bool one_by_one; // the template shows one call in a message, so each goes before its result
    moe_recalled_reply recalled;
} fitter;

static bool set_role(json_object *message, const char *role, moe_error *error) {
    return moe_chat_put(message, "role", json_object_new_string(role), error);
}

static void append_content(moe_buffer *text, json_object *message) {
    moe_slice content = moe_chat_string(moe_json_get(message, "content"));
    moe_buffer_append(text, content.data, content.length);
}

static bool shows(fitter *f, moe_ability ability) {
    return moe_probe_shows(&f->conversation->probe, ability);
}

static json_object *last_fitted(const fitter *f) {
    size_t count = moe_json_length(f->fitted);
    return count ? json_object_array_get_idx(f->fitted, count - 1) : NULL;
}

static bool end_joining(fitter *f) {
    return (!f->joined.data && !f->joined.failed) ||
           moe_chat_put_text(last_fitted(f), "content", &f->joined, f->error);
}

// Adds the message, or with `join`, its text to the last one if that has the same role.
static bool add(fitter *f, json_object *message, bool join) {
    json_object *last = last_fitted(f);
    if (!join || !moe_chat_has_role(last, moe_json_text(message, "role")) ||
        moe_json_get(message, "tools"))
        return end_joining(f) && moe_chat_push(f->fitted, json_object_get(message), f->error);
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
    return moe_chat_put_text(message, "content", &text, f->error) &&
           set_role(message, "user", f->error) && (f->joinable = add(f, message, true));
}

static bool add_system(fitter *f, json_object *message, bool leading) {
    if (!shows(f, leading ? MOE_SHOWS_SYSTEM : MOE_SHOWS_LATE_SYSTEM))
        return add_as_user(f, message, "", "");
    return add(f, message, leading);
}

static bool add_text(fitter *f, const char *role, moe_buffer *text) {
    json_object *message = json_object_new_object();
    bool added = moe_chat_put_text(message, "content", text, f->error) &&
                 set_role(message, role, f->error) &&
                 (strcmp(role, "system") == 0 ? add_system(f, message, true)
                                              : add_as_user(f, message, "", ""));
    json_object_put(message);
    return added;
}

// Whether the template is left to show this, of tools, calls and results.
static bool is_native(fitter *f, moe_ability ability) {
    return f->conversation->traits->calls != MOE_CALLS_TAUGHT &&
           !(f->repairs & MOE_REPAIR_AS_TEXT) && shows(f, ability);
}

// Finds what the model really wrote, and gives the message its reasoning if the client has none.
static bool recall(fitter *f, json_object *message, moe_slice id, size_t index) {
    moe_conversation *c = f->conversation;
    moe_past_reply *reply = moe_tool_call_cache_find(c->probe.templates->tool_calls, c->key, id);
    if (!reply)
        return true;
    moe_slice sent = moe_slice_trim(moe_chat_string(moe_json_get(message, "reasoning_content")));
    bool same = !sent.length || (sent.length == reply->reasoning.length &&
                                 memcmp(sent.data, reply->reasoning.data, sent.length) == 0);
    f->recalled = (moe_recalled_reply){reply, same && index > f->last_user};
    if (sent.length || !reply->reasoning.length)
        return true;
    moe_buffer reasoning = {0};
    moe_buffer_append(&reasoning, reply->reasoning.data, reply->reasoning.length);
    return moe_chat_put_text(message, "reasoning_content", &reasoning, f->error);
}

static void forget(fitter *f) {
    free(f->recalled.reply);
    f->recalled.reply = NULL;
}

// The sentinel goes after any white space, which the template may trim.
static bool follow_recalled(fitter *f, json_object *message) {
    moe_slice content = moe_chat_string(moe_json_get(message, "content"));
    size_t blanks = (size_t)(moe_slice_trim(content).data - content.data);
    moe_buffer text = {0};
    moe_buffer_append(&text, content.data, blanks);
    moe_token_escape_follow_reply(&f->conversation->escape, f->recalled, &text);
    f->recalled.reply = NULL;
    moe_buffer_append(&text, content.data + blanks, content.length - blanks);
    return moe_chat_put_text(message, "content", &text, f->error);
}

static bool write_calls_as_text(fitter *f, json_object *message) {
    moe_buffer text = {0};
    append_content(&text, message);
    moe_buffer_text(&text, text.length ? f->format->calls.gap : "");
    moe_calls_write(&f->format->calls, f->calls, &text);
    json_object_object_del(message, "tool_calls");
    return moe_chat_put_text(message, "content", &text, f->error);
}

static bool move_text_to_reasoning(fitter *f, json_object *message) {
    moe_slice reasoning = moe_chat_string(moe_json_get(message, "reasoning_content"));
    moe_buffer text = {0};
    moe_buffer_append(&text, reasoning.data, reasoning.length);
    moe_buffer_text(&text, text.length ? "\n\n" : "");
    append_content(&text, message);
    json_object_object_del(message, "thinking");
    return moe_chat_put_text(message, "reasoning_content", &text, f->error) &&
           moe_chat_put(message, "content", json_object_new_string(""), f->error);
}

static bool keep_one_call(fitter *f, json_object *message, size_t index) {
    json_object *calls = json_object_new_array();
    return moe_chat_put(message, "tool_calls", calls, f->error) &&
           moe_chat_push(calls, json_object_get(json_object_array_get_idx(f->calls, index)),
                         f->error);
}

static bool fit_calls(fitter *f, json_object *message) {
    const moe_call_syntax *syntax = &f->format->calls;
    if (f->format->templates_garble_calls || !is_native(f, MOE_SHOWS_CALLS))
        return write_calls_as_text(f, message);
    f->one_by_one = moe_json_length(f->calls) > 1 && !shows(f, MOE_SHOWS_PARALLEL_CALLS);
    // An id that the model made up would not be the one that its result has.
    if (f->one_by_one || strchr(syntax->head, *MOE_ID) || strchr(syntax->tail, *MOE_ID))
        forget(f);
    bool has_text = moe_chat_string(moe_json_get(message, "content")).length;
    return (!f->one_by_one || keep_one_call(f, message, 0)) &&
           (!has_text || shows(f, MOE_SHOWS_TEXT_BEFORE_CALLS) ||
            move_text_to_reasoning(f, message));
}

static bool add_assistant(fitter *f, json_object *message) {
    if (f->repairs & MOE_REPAIR_MEMBERS && !moe_json_get(message, "reasoning_content"))
        moe_chat_put(message, "reasoning_content", json_object_new_string(""), f->error);
    return (!f->calls || fit_calls(f, message)) && add(f, message, f->repairs & MOE_REPAIR_AS_TEXT);
}

static bool add_next_call(fitter *f) {
    json_object *message = json_object_new_object();
    bool added = set_role(message, "assistant", f->error) &&
                 moe_chat_put(message, "content", json_object_new_string(""), f->error) &&
                 keep_one_call(f, message, f->results) && add(f, message, false);
    json_object_put(message);
    return added;
}

static bool add_result(fitter *f, json_object *message) {
    if (f->one_by_one && f->results && f->results < moe_json_length(f->calls) && !add_next_call(f))
        return false;
    f->results++;
    return is_native(f, f->calls ? MOE_SHOWS_RESULTS : MOE_SHOWS_RESULTS_WITHOUT_CALLS)
               ? add(f, message, false)
               : add_as_user(f, message, f->format->result_open, f->format->result_close);
}

static bool add_other(fitter *f, json_object *message, size_t index) {
    const char *role = moe_json_text(message, "role");
    if (moe_chat_has_role(last_fitted(f), role) ||
        moe_probe_shows_role(&f->conversation->probe, role))
        return add(f, message, false);
    if (index < f->last)
        return add_as_user(f, message, "", "");
    return moe_fail(f->error, MOE_ERROR_ARGUMENT,
                    "messages[%zu] has the role '%.40s', which the chat template does not know; "
                    "use system, developer, user, assistant or tool",
                    index, role);
}

static bool fit(fitter *f, json_object *message, size_t index, bool leading) {
    bool joinable = f->joinable || f->repairs & MOE_REPAIR_AS_TEXT;
    f->joinable = false;
    if (moe_chat_has_role(message, "assistant"))
        forget(f);
    else if (f->recalled.reply && !follow_recalled(f, message))
        return false;
    if (moe_chat_has_role(message, "tool"))
        return add_result(f, message);
    json_object_put(f->calls);
    f->calls = moe_chat_has_role(message, "assistant")
                   ? json_object_get(moe_json_get(message, "tool_calls"))
                   : NULL;
    f->results = 0;
    f->one_by_one = false;
    if (moe_chat_has_role(message, "system"))
        return add_system(f, message, leading);
    if (moe_chat_has_role(message, "user"))
        return add(f, message, joinable);
    if (!moe_chat_has_role(message, "assistant"))
        return add_other(f, message, index);
    json_object *given = json_object_array_get_idx(f->conversation->messages, index);
    json_object *id =
        f->calls
            ? moe_json_get(json_object_array_get_idx(moe_json_get(given, "tool_calls"), 0), "id")
            : NULL;
    return (!f->calls || recall(f, message, moe_chat_string(id), index)) &&
           add_assistant(f, message);
}

// Instructions are left out of the key: agents change theirs from one request to the next.
static bool fit_range(fitter *f, json_object *plain, size_t start, size_t end, bool leading) {
    moe_conversation *c = f->conversation;
    for (size_t i = start; i < end && !moe_failed(f->error); i++) {
        json_object *given = json_object_array_get_idx(plain, i);
        json_object *message = moe_token_escape_protect(&c->escape, given, f->error);
        c->key = moe_chat_has_role(given, "system") ? c->key : moe_chat_chain(c->key, given);
        if (message)
            fit(f, message, i, leading);
        json_object_put(message);
    }
    return !moe_failed(f->error);
}

static bool fit_tools(fitter *f, json_object *body) {
    moe_conversation *c = f->conversation;
    json_object_object_del(body, "tools");
    if (!c->tools)
        return true;
    json_object *listed = moe_tools_listed(c->tools, f->repairs & MOE_REPAIR_MEMBERS, f->error);
    json_object *tools = listed ? moe_token_escape_protect(&c->escape, listed, f->error) : NULL;
    json_object_put(listed);
    if (!moe_chat_put(body, "tools", tools, f->error) || is_native(f, MOE_SHOWS_TOOLS))
        return !moe_failed(f->error);
    moe_buffer text = {0};
    moe_tools_describe(tools, &f->format->calls, &text);
    if (f->repairs & MOE_REPAIR_AS_TEXT && c->probe.templates->plain.template)
        json_object_object_del(body, "tools");
    return add_text(f, "system", &text);
}

// A history that was compacted may have lost its question.
static bool ask_first(fitter *f, json_object *plain, size_t first) {
    json_object *message = first <= f->last ? json_object_array_get_idx(plain, first) : NULL;
    moe_slice content = moe_slice_trim(moe_chat_string(moe_json_get(message, "content")));
    if (moe_chat_has_role(message, "user") &&
        moe_slice_find(content, moe_mark_trimmed(f->format->result_open)) != content.data)
        return true;
    moe_buffer text = {0};
    moe_buffer_text(&text, "Go on.");
    return add_text(f, "user", &text);
}

bool moe_conversation_fit(moe_conversation *c, unsigned repairs, json_object *body,
                          moe_error *error) {
    json_object *plain =
        moe_history_normalize(c->messages, moe_chat_part_separator(c->probe.templates), error);
    if (!plain)
        return false;
    size_t count = moe_json_length(plain), leading = 0;
    fitter f = {c, &c->traits->format, repairs, error, json_object_new_array(), .last = count - 1};
    // Few templates show ids, so only its place tells the model which call a result answers.
    moe_chat_order_results(plain);
    while (leading < count &&
           moe_chat_has_role(json_object_array_get_idx(plain, leading), "system"))
        leading++;
    for (size_t i = 0; i < count; i++)
        f.last_user =
            moe_chat_has_role(json_object_array_get_idx(plain, i), "user") ? i : f.last_user;
    bool renumbers = *f.format->call_id || repairs & MOE_REPAIR_MEMBERS;
    c->key = 0;
    bool fitted = moe_chat_put(body, "messages", f.fitted, error) &&
                  moe_history_number_calls(plain, renumbers ? f.format->call_id : NULL, error) &&
                  fit_range(&f, plain, 0, leading, true) && fit_tools(&f, body) &&
                  (!(repairs & MOE_REPAIR_QUESTION) || ask_first(&f, plain, leading)) &&
                  fit_range(&f, plain, leading, count, false) && end_joining(&f);
    forget(&f);
    json_object_put(f.calls);
    moe_buffer_free(&f.joined);
    json_object_put(plain);
    return fitted;
}
