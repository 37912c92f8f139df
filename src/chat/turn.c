// From a request to a turn's prompt.
#include "chat/turn.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "chat/conversation.h"
#include "chat/inference.h"

static int32_t token_of(const moe_chat_turn *turn, const char *mark) {
    return *mark ? moe_tokenizer_find(turn->tokenizer, mark, strlen(mark)) : MOE_NO_TOKEN;
}

// At the tokens that open messages, or for a template without any, after those that end them.
static bool find_boundaries(moe_chat_turn *turn, moe_error *error) {
    const int32_t *ids = turn->prompt.ids;
    int32_t roles[MOE_MAX_ROLE_TOKENS];
    for (size_t i = 0; i < MOE_COUNT(roles); i++)
        roles[i] = token_of(turn, turn->reader.reading.format->role_tokens[i]);
    for (int by_end = 0; by_end < 2 && !turn->boundary_count; by_end++) {
        for (size_t i = 1; i < turn->prompt.count; i++) {
            if (by_end ? ids[i - 1] != moe_tokenizer_eos(turn->tokenizer)
                       : ids[i] != roles[0] && ids[i] != roles[1] && ids[i] != roles[2])
                continue;
            if (!moe_reserve(&turn->boundaries, &turn->boundary_capacity, turn->boundary_count + 1,
                             sizeof *turn->boundaries))
                return moe_fail_memory(error);
            turn->boundaries[turn->boundary_count++] = i;
        }
    }
    return true;
}

// A tag that ends the turn in a sample may also have a place within a reply, and then ends nothing.
static void find_end_tokens(moe_chat_turn *turn) {
    const moe_chat_format *format = turn->reader.reading.format;
    const moe_call_syntax *calls = &format->calls;
    const char *const marks[] = {format->message_start,
                                 format->reasoning_open,
                                 format->reasoning_close,
                                 format->answer_open,
                                 format->answer_close,
                                 format->other_close,
                                 calls->first,
                                 calls->between,
                                 calls->last,
                                 calls->open,
                                 calls->head,
                                 calls->tail,
                                 calls->close,
                                 calls->text_open,
                                 calls->text_close};
    for (size_t i = 0; i < MOE_MAX_END_TOKENS; i++) {
        const char *end = format->end_tokens[i];
        turn->end_tokens[i] = token_of(turn, end);
        for (size_t m = 0; m < MOE_COUNT(marks); m++)
            turn->end_tokens[i] = strstr(marks[m], end) ? MOE_NO_TOKEN : turn->end_tokens[i];
    }
}

// Takes the marks that begin a reply off the end of its prompt.
static moe_thinking cut_opening(const moe_chat_format *format, moe_slice *prompt) {
    bool answering = moe_mark_drop_ending(prompt, format->answer_open);
    // Where a reply is several messages, that mark ends any of them.
    bool closed = !*format->message_start && moe_mark_drop_ending(prompt, format->reasoning_close);
    bool opened = moe_mark_drop_ending(prompt, format->reasoning_open);
    return answering ? MOE_ANSWERING
           : closed  ? MOE_DONE_THINKING
           : opened  ? MOE_THINKING
                     : MOE_MAY_THINK;
}

static void read_ending(moe_chat_turn *turn, const moe_buffer *prompt) {
    moe_slice stem = moe_slice_of(prompt);
    turn->reader.reading.thinking = cut_opening(turn->reader.reading.format, &stem);
    moe_slice rest = stem;
    turn->starts_message = turn->reader.reading.thinking == MOE_MAY_THINK &&
                           !moe_mark_drop_ending(&rest, turn->reader.reading.format->message_start);
    turn->stem_hash = XXH3_64bits(stem.data, stem.length);
    turn->stem_length = stem.length;
    moe_buffer_append(&turn->opening, moe_slice_end(stem), prompt->length - stem.length);
}

// A message that is continued is in its reasoning if it opens a block and does not close it.
static void read_continued(moe_chat_turn *turn, json_object *messages) {
    const moe_chat_format *format = turn->reader.reading.format;
    json_object *last = json_object_array_get_idx(messages, moe_json_length(messages) - 1);
    moe_slice content = moe_chat_string(moe_json_get(last, "content"));
    const char *opened = moe_slice_find(content, moe_mark_trimmed(format->reasoning_open));
    bool thinking = opened && !moe_slice_find(moe_slice_between(opened, moe_slice_end(content)),
                                              moe_mark_trimmed(format->reasoning_close));
    turn->reader.reading.thinking = thinking ? MOE_THINKING : MOE_ANSWERING;
}

// The mildest repair that the template accepts is taken. If none is, the first failure is told.
static bool render(moe_conversation *conversation, json_object *body, moe_buffer *rendered,
                   moe_error *error) {
    static const unsigned repairs[] = {
        0, MOE_REPAIR_QUESTION, MOE_REPAIR_MEMBERS, MOE_REPAIR_MEMBERS | MOE_REPAIR_QUESTION,
        MOE_REPAIR_MEMBERS | MOE_REPAIR_QUESTION | MOE_REPAIR_AS_TEXT};
    moe_error first = {0};
    for (size_t i = 0; i < MOE_COUNT(repairs); i++) {
        moe_error failure = {0};
        if (!moe_conversation_fit(conversation, repairs[i], body, error))
            return false;
        if (moe_chat_prompt(conversation->probe.templates, body, rendered, &failure))
            return true;
        if (!i || failure.status == MOE_ERROR_MEMORY)
            first = failure;
        if (failure.status != MOE_ERROR_ARGUMENT)
            break;
    }
    return moe_fail(error, first.status, "%s", first.message);
}

// For a template that opens a block of reasoning whatever it is told.
static bool close_reasoning(const moe_chat_format *format, moe_buffer *prompt, moe_error *error) {
    moe_slice text = moe_slice_of(prompt);
    if (cut_opening(format, &text) == MOE_THINKING)
        moe_buffer_text(prompt, format->reasoning_close);
    return !prompt->failed || moe_fail_memory(error);
}

// The request's other members, escaped.
static json_object *body_of(const moe_chat_turn *turn, const moe_token_escape *escape,
                            moe_error *error) {
    json_object *rest = json_object_new_object();
    json_object_object_foreach(turn->request, key, value) {
        if (strcmp(key, "messages") != 0 && strcmp(key, "tools") != 0)
            moe_chat_share(rest, key, value, error);
    }
    if (!rest)
        moe_fail_memory(error);
    json_object *body = moe_failed(error) ? NULL : moe_token_escape_protect(escape, rest, error);
    json_object_put(rest);
    return body;
}

static bool write_prompt(moe_chat_turn *turn, moe_conversation *conversation, moe_error *error) {
    const moe_chat_format *format = turn->reader.reading.format;
    moe_buffer rendered = {0}, text = {0};
    json_object *body = body_of(turn, &conversation->escape, error);
    turn->continues = json_object_get_boolean(moe_chat_option(body, "continue_final_message"));
    bool written =
        body &&
        moe_thinking_tell_template(&turn->thinking, &conversation->probe, format, body, error) &&
        render(conversation, body, &rendered, error) &&
        moe_chat_mark_images(turn->images, body, &rendered, error) &&
        (!turn->thinking.forbidden || turn->continues ||
         close_reasoning(format, &rendered, error)) &&
        moe_token_escape_resolve(&conversation->escape, &rendered, &text, &turn->prompt, error);
    if (written) {
        read_ending(turn, &text);
        if (turn->continues)
            read_continued(turn, moe_json_get(body, "messages"));
    }
    json_object_put(body);
    moe_buffer_free(&rendered);
    moe_buffer_free(&text);
    return written && (!turn->opening.failed || moe_fail_memory(error));
}

bool moe_chat_turn_begin_raw(moe_chat_turn *turn, const moe_tokenizer *tokenizer,
                             json_object *request, moe_error *error) {
    static const moe_chat_format no_marks;
    *turn = (moe_chat_turn){
        .tokenizer = tokenizer,
        .request = request,
        .thinking.budget = SIZE_MAX,
        .end_tokens = {MOE_NO_TOKEN, MOE_NO_TOKEN},
        .reader.reading = {.format = &no_marks, .thinking = MOE_ANSWERING},
    };
    bool read = moe_reply_options_read_format(request, &turn->options, error);
    turn->reader.reading.forced = turn->options.has_format;
    return read;
}

static bool check_tools_are_readable(const moe_chat_turn *turn, const moe_reply_traits *traits,
                                     moe_error *error) {
    return !turn->options.tools || traits->calls != MOE_CALLS_UNREADABLE ||
           moe_fail(error, MOE_ERROR_ARGUMENT,
                    "'tools' cannot be used: this model's chat template writes calls in a syntax "
                    "that moestream cannot read; leave them out, or use another template");
}

static void settle_thinking(moe_chat_turn *turn, const moe_reply_traits *traits) {
    moe_thinking thinking = turn->reader.reading.thinking;
    bool channels = *traits->format.message_start;
    moe_thinking_switch asked = turn->thinking.asked;
    turn->may_open_reasoning = thinking == MOE_MAY_THINK && traits->reasons &&
                               (asked == MOE_THINKING_ON || (channels && !asked));
    // Steering has a cost, which is spared where there will be nothing to close.
    if (thinking == MOE_DONE_THINKING || thinking == MOE_ANSWERING ||
        (!traits->reasons && turn->thinking.forbidden))
        turn->thinking.budget = SIZE_MAX;
}

bool moe_chat_turn_begin(moe_chat_turn *turn, moe_chat_templates *templates,
                         const moe_tokenizer *tokenizer, json_object *request,
                         moe_chat_images *images, moe_error *error) {
    moe_reply_options *options = &turn->options;
    if (!moe_chat_turn_begin_raw(turn, tokenizer, request, error) ||
        !moe_chat_require(templates, error) ||
        !moe_reply_options_read_tools(request, options, error) ||
        !moe_thinking_read(request, &turn->thinking, error))
        return false;
    const moe_reply_traits *traits = moe_chat_infer(templates, options->tools, error);
    if (!traits || !check_tools_are_readable(turn, traits, error))
        return false;
    turn->templates = templates;
    turn->images = images;
    turn->reader.reading = (moe_reading){
        .format = &traits->format,
        .tools = options->tools,
        .forced = options->must_call || options->has_format,
        .single_call = options->single_call,
        .streams_calls = json_object_get_boolean(moe_json_get(request, "stream_arguments")),
    };
    moe_conversation conversation = {
        .probe = {templates, error, .with_tools = options->tools},
        .traits = traits,
        .messages = moe_json_get(request, "messages"),
        .tools = options->tools,
    };
    bool begun =
        moe_random_text(turn->id_stem, sizeof turn->id_stem, "abcdefghijklmnopqrstuvwxyz234567",
                        error) &&
        moe_token_escape_begin(&conversation.escape, tokenizer, &traits->format.calls, error) &&
        write_prompt(turn, &conversation, error) && find_boundaries(turn, error);
    moe_token_escape_free(&conversation.escape);
    // Such a model's first token begins with a space that is no part of the answer.
    turn->reader.trim |=
        moe_tokenizer_prepends_space(tokenizer) && !turn->continues && !turn->reader.reading.forced;
    turn->key = conversation.key;
    find_end_tokens(turn);
    settle_thinking(turn, traits);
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
