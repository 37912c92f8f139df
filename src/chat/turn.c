// From a request to a turn's prompt.
#include "chat/turn.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "chat/conversation.h"
#include "chat/history.h"

static bool opens_message(const moe_tokenizer *tokenizer, int32_t token) {
    static const char *const openers[] = {
        "<|im_start|>",  "<|start_of_role|>", "<|start_header_id|>", "<|system|>",     "<|user|>",
        "<|assistant|>", "<｜System｜>",      "<｜User｜>",          "<｜Assistant｜>"};
    moe_slice spelling;
    spelling.data = moe_tokenizer_bytes(tokenizer, token, &spelling.length);
    for (size_t i = 0; spelling.data[0] == '<' && i < MOE_COUNT(openers); i++)
        if (moe_slice_is(spelling, openers[i]))
            return true;
    return false;
}

// At the tokens that open messages, or for a template without any, after those that end them.
static bool find_boundaries(moe_chat_turn *turn, moe_fault *fault) {
    const int32_t *ids = turn->prompt.ids;
    for (int by_end = 0; by_end < 2 && !turn->boundary_count; by_end++) {
        for (size_t i = 1; i < turn->prompt.count; i++) {
            if (by_end ? ids[i - 1] != moe_tokenizer_eos(turn->tokenizer)
                       : !opens_message(turn->tokenizer, ids[i]))
                continue;
            if (!moe_reserve(&turn->boundaries, &turn->boundary_capacity, turn->boundary_count + 1,
                             sizeof *turn->boundaries))
                return moe_fail_memory(fault);
            turn->boundaries[turn->boundary_count++] = i;
        }
    }
    return true;
}

static bool drop_ending(moe_slice *text, const char *ending) {
    size_t length = strlen(ending), end = text->length;
    while (end && moe_is_blank(text->data[end - 1]))
        end--;
    if (end < length || memcmp(text->data + end - length, ending, length) != 0)
        return false;
    text->length = end - length;
    return true;
}

static void read_ending(moe_chat_turn *turn, const moe_buffer *prompt) {
    moe_slice stem = {prompt->data, prompt->length};
    bool closed = drop_ending(&stem, MOE_THINK_END), opened = drop_ending(&stem, MOE_THINK);
    turn->reader.reading.thinking = closed ? MOE_ANSWERING : opened ? MOE_THINKING : MOE_MAY_THINK;
    turn->stem_hash = XXH3_64bits(stem.data, stem.length);
    turn->stem_length = stem.length;
    moe_buffer_append(&turn->opening, stem.data + stem.length, prompt->length - stem.length);
}

// A message that is continued is in its reasoning if it opens a block and does not close it.
static void read_continued(moe_chat_turn *turn, json_object *messages) {
    json_object *last = json_object_array_get_idx(messages, moe_json_length(messages) - 1);
    const char *opened = strstr(moe_json_text(last, "content"), MOE_THINK);
    turn->reader.reading.thinking =
        opened && !strstr(opened, MOE_THINK_END) ? MOE_THINKING : MOE_ANSWERING;
}

// The request, marked, without what the template must not see.
static json_object *body_of(const moe_chat_turn *turn, const moe_token_escape *escape,
                            moe_fault *fault) {
    json_object *body = moe_token_escape_protect(escape, turn->request, fault);
    if (!body)
        return NULL;
    json_object_object_del(body, "messages"); // fitted later, from the request's own
    if (!turn->reply_options.tools)
        json_object_object_del(body, "tools");
    return body;
}

static bool write_prompt(moe_chat_turn *turn, moe_conversation *conversation, moe_fault *fault) {
    moe_buffer rendered = {0}, text = {0};
    json_object *body = body_of(turn, &conversation->escape, fault);
    bool written =
        body && moe_history_unlist_tools(body, fault) &&
        moe_reply_options_set_thinking(&conversation->probe, body, fault) &&
        moe_conversation_fit(conversation, moe_json_get(turn->request, "messages"), body, fault) &&
        moe_chat_prompt(turn->format, body, &rendered, fault) &&
        moe_token_escape_resolve(&conversation->escape, &rendered, &text, &turn->prompt, fault);
    if (written) {
        read_ending(turn, &text);
        turn->continues = json_object_get_boolean(moe_chat_option(body, "continue_final_message"));
        if (turn->continues)
            read_continued(turn, moe_json_get(body, "messages"));
    }
    json_object_put(body);
    moe_buffer_free(&rendered);
    moe_buffer_free(&text);
    return written && (!turn->opening.failed || moe_fail_memory(fault));
}

bool moe_chat_turn_begin_raw(moe_chat_turn *turn, const moe_tokenizer *tokenizer,
                             json_object *request, moe_fault *fault) {
    *turn = (moe_chat_turn){
        .tokenizer = tokenizer,
        .request = request,
        .reader.reading = {.thinking = MOE_ANSWERING, .calls.syntax = &moe_hermes_syntax},
    };
    bool read = moe_reply_options_read_format(request, &turn->reply_options, fault);
    turn->reader.reading.calls.forced = turn->reply_options.wants_json;
    return read;
}

bool moe_chat_turn_begin(moe_chat_turn *turn, const moe_chat_format *format,
                         const moe_tokenizer *tokenizer, json_object *request, moe_fault *fault) {
    moe_reply_options *reply_options = &turn->reply_options;
    if (!moe_chat_turn_begin_raw(turn, tokenizer, request, fault) ||
        !moe_chat_require(format, fault) ||
        !moe_reply_options_read_tools(request, reply_options, fault))
        return false;
    turn->format = format;
    const moe_chat_template *template = moe_chat_template_for(format, reply_options->tools);
    moe_conversation conversation = {
        .probe = {.format = format, .fault = fault, .with_tools = reply_options->tools},
        .syntax = template->syntax ? template->syntax : &moe_hermes_syntax,
        .own_syntax = template->syntax,
    };
    bool begun = moe_random_text(turn->id_stem, sizeof turn->id_stem,
                                 "abcdefghijklmnopqrstuvwxyz234567", fault) &&
                 moe_token_escape_begin(&conversation.escape, tokenizer, fault) &&
                 write_prompt(turn, &conversation, fault) && find_boundaries(turn, fault);
    moe_token_escape_free(&conversation.escape);
    moe_reading *reading = &turn->reader.reading;
    reading->calls = (moe_call_context){conversation.syntax, reply_options->tools,
                                        reply_options->must_call || reply_options->wants_json};
    reading->single_call = reply_options->single_call;
    json_object *asked =
        moe_json_get(moe_json_get(request, "chat_template_kwargs"), "enable_thinking");
    turn->may_open_think =
        reading->thinking == MOE_MAY_THINK && template->thinks && json_object_get_boolean(asked);
    turn->key = conversation.key;
    return begun;
}

void moe_chat_turn_free(moe_chat_turn *turn) {
    json_object_put(turn->request);
    free(turn->prompt.ids);
    free(turn->boundaries);
    moe_chat_reader_free(&turn->reader);
    free(turn->reply.ids);
    moe_buffer_free(&turn->message);
    moe_buffer_free(&turn->opening);
}
