#include "api/steering.h"

#include <math.h>
#include <stdlib.h>

#include "chat/rules.h"

static bool start_matcher(moe_steering *s, moe_error *error) {
    moe_matcher_destroy(s->matcher);
    return (s->matcher =
                moe_matcher_create(s->grammar, s->trie, s->stops.ids, s->stops.count, error));
}

static void release_matcher(moe_steering *s) {
    moe_matcher_destroy(s->matcher);
    s->matcher = NULL;
}

// Starts the grammar of strict calls on what the model has written already.
static bool catch_up(moe_steering *s, moe_slice name, moe_slice text, moe_error *error) {
    text = moe_slice_between(moe_slice_trim(text).data, moe_slice_end(text));
    bool fits = start_matcher(s, error) &&
                moe_matcher_take(s->matcher, name.data, name.length, error) &&
                moe_matcher_take(s->matcher, MOE_STRICT_SEPARATOR, 1, error) &&
                moe_matcher_take(s->matcher, text.data, text.length, error);
    if (!fits)
        release_matcher(s);
    return fits;
}

static moe_slice text_between(const moe_steering *s, size_t start, size_t end) {
    return (moe_slice){s->chosen.text.data + start, end - start};
}

// Fails only if a fault in the arguments was written before anything could guide them.
static bool hold_arguments(moe_steering *s, const moe_reply_call *found, size_t end,
                           moe_error *error) {
    const moe_call *call = &found->call;
    if (!moe_chat_is_strict(call->tool) || s->held_call == found->start)
        return true;
    s->held_call = found->start;
    // JSON that is whole is only checked, since the call's name may have come after it.
    bool written = call->whole && s->chosen.reading.format->calls.form != MOE_CALL_TAGS;
    bool fits = catch_up(s, moe_slice_of(&call->name),
                         written ? moe_slice_of(&call->arguments)
                                 : text_between(s, found->start + call->arguments_start, end),
                         error);
    if (written)
        release_matcher(s);
    return fits || moe_fail(error, MOE_ERROR_ARGUMENT,
                            "the model began a call to the strict tool '%.80s' against its schema; "
                            "ask again, or name the tool in 'tool_choice'",
                            call->name.data);
}

// A call is guided from its first mark, since the token that ends its name may reach into its
// arguments. One that is spelled in another way is still held from its arguments on.
static bool follow_calls(moe_steering *s, moe_error *error) {
    const moe_chat_reader *reader = &s->chosen;
    for (; s->checked_calls < reader->call_count; s->checked_calls++) {
        const moe_reply_call *found = &reader->calls[s->checked_calls];
        if (!hold_arguments(s, found, found->end, error))
            return false;
        release_matcher(s);
    }
    const moe_reply_call *pending = &reader->pending;
    if (pending->call.named && moe_chat_is_strict(pending->call.tool))
        return hold_arguments(s, pending, reader->text.length, error);
    if (!pending->call.begun || pending->call.named) {
        release_matcher(s);
    } else if (s->guided_call != pending->start) {
        s->guided_call = pending->start;
        catch_up(s, moe_slice_text(""), text_between(s, pending->start, reader->text.length),
                 error);
    }
    return !moe_failed(error);
}

static bool ends_inside_character(const moe_buffer *text) {
    size_t tail = 0;
    while (tail < text->length && tail < 3 && (text->data[text->length - 1 - tail] & 0xC0) == 0x80)
        tail++;
    unsigned char first =
        tail < text->length ? (unsigned char)text->data[text->length - 1 - tail] : 0;
    return tail < (size_t)(first >= 0xF0 ? 3 : first >= 0xE0 ? 2 : first >= 0xC0);
}

// A model that answers a closed block with another is made to open its answer too.
static bool spend_budget(moe_steering *s, moe_error *error) {
    if (s->closed < s->closing.count || !moe_chat_reader_is_reasoning(&s->chosen) ||
        s->reasoning_tokens++ < s->turn->thinking.budget || ends_inside_character(&s->chosen.text))
        return true;
    const moe_chat_format *format = s->chosen.reading.format;
    moe_buffer text = {0};
    moe_buffer_text(&text, format->reasoning_close);
    if (s->closings++)
        moe_buffer_printf(&text, "%s%s", format->message_start, format->answer_open);
    s->closed = s->closing.count = 0;
    bool encoded = text.failed ? moe_fail_memory(error)
                               : moe_tokenizer_encode(s->turn->tokenizer, text.data, text.length,
                                                      &(moe_encode_options){.continues = true},
                                                      &s->closing, error);
    moe_buffer_free(&text);
    return encoded;
}

static bool mask(void *state, float *logits, size_t vocabulary, moe_error *error) {
    moe_steering *s = state;
    if (s->closed == s->closing.count)
        return !s->matcher || moe_matcher_mask(s->matcher, logits, vocabulary, error);
    size_t only = (size_t)s->closing.ids[s->closed];
    for (size_t token = 0; token < vocabulary; token++)
        logits[token] = token == only ? 0 : -INFINITY;
    return only < vocabulary ||
           moe_fail(error, MOE_ERROR_INPUT, "the model lacks the token that closes its reasoning");
}

static bool advance(void *state, int32_t token, bool *complete, moe_error *error) {
    moe_steering *s = state;
    const moe_reading *reading = &s->chosen.reading;
    size_t length;
    const char *bytes = moe_tokenizer_bytes(s->turn->tokenizer, token, &length);
    s->closed += s->closed < s->closing.count;
    if (s->matcher && !moe_matcher_advance(s->matcher, token, complete, error))
        return false;
    if (!moe_chat_reader_feed(&s->chosen, bytes, length))
        return moe_fail_memory(error);
    if (!reading->forced)
        *complete = reading->single_call && s->chosen.call_count;
    return (reading->forced || !s->grammar || follow_calls(s, error)) && spend_budget(s, error);
}

static bool find_answer(void *state, const char *bytes, size_t length, moe_stop_reach *reach) {
    moe_steering *s = state;
    bool read = moe_chat_reader_feed(&s->accepted, bytes, length);
    reach->bytes = moe_chat_reader_answer_bytes(&s->accepted, &reach->undecided);
    return read;
}

// Where a reply is several messages, the token that ends one looks like the end of a turn.
static void settle_stops(const moe_chat_turn *turn, moe_stop_tokens *stops) {
    const moe_chat_format *format = turn->reader.reading.format;
    moe_slice close = moe_mark_trimmed(*format->message_start ? format->reasoning_close : "");
    int32_t inner =
        close.length ? moe_tokenizer_find(turn->tokenizer, close.data, close.length) : MOE_NO_TOKEN;
    for (size_t i = 0; stops->count && i < MOE_MAX_END_TOKENS; i++)
        moe_stops_add(stops, turn->end_tokens[i]);
    for (size_t i = stops->count; i--;)
        if (stops->ids[i] == inner && inner != moe_tokenizer_eos(turn->tokenizer))
            stops->ids[i] = stops->ids[--stops->count];
}

bool moe_steering_attach(moe_steering *s, moe_generation *generation, moe_error *error) {
    const moe_chat_turn *turn = s->turn;
    const moe_reading *reading = &turn->reader.reading;
    settle_stops(turn, &generation->stop_tokens);
    s->stops = generation->stop_tokens;
    s->chosen.reading = s->accepted.reading = *reading;
    s->guided_call = s->held_call = SIZE_MAX;
    generation->format = turn->templates ? reading->format : NULL;
    if (generation->stop_string_count && turn->templates)
        generation->stop_scope = (moe_stop_scope){find_answer, s};
    if (s->grammar || reading->single_call || turn->thinking.budget != SIZE_MAX)
        generation->constraint = (moe_constraint){mask, advance, s};
    return (!reading->forced || start_matcher(s, error)) && spend_budget(s, error);
}

void moe_steering_free(moe_steering *s) {
    release_matcher(s);
    moe_chat_reader_free(&s->chosen);
    moe_chat_reader_free(&s->accepted);
    free(s->closing.ids);
}
