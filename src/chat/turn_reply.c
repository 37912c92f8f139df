// From a turn's reply to the assistant's message.
#include <stdio.h>
#include <string.h>

#include "chat/history.h"
#include "chat/turn.h"
#include "text/stream.h"

bool moe_chat_turn_feed(moe_chat_turn *turn, int32_t token, bool stops, const char *text,
                        size_t length, moe_error *error) {
    moe_token_list *reply = &turn->reply;
    if (turn->reader.ended)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "the turn has ended; begin another");
    if (!moe_reserve(&reply->ids, &reply->capacity, reply->count + 1, sizeof token))
        return moe_fail_memory(error);
    if (token >= 0) {
        reply->ids[reply->count++] = token;
        turn->reader.finished = stops;
    }
    return moe_chat_reader_feed(&turn->reader, length ? text : "", length) ||
           moe_fail_memory(error);
}

void moe_chat_turn_call_id(const moe_chat_turn *turn, size_t index, char id[MOE_CALL_ID_SIZE]) {
    snprintf(id, MOE_CALL_ID_SIZE, "call_%s%zu", turn->id_stem, index);
}

static void write_message(moe_chat_turn *turn, moe_slice content, moe_slice reasoning) {
    const moe_chat_reader *reader = &turn->reader;
    moe_buffer *out = &turn->message;
    moe_buffer_text(out, "{\"role\": \"assistant\", \"content\": ");
    if (content.length || !reader->call_count)
        moe_chat_quote(out, content);
    else
        moe_buffer_text(out, "null");
    if (reasoning.length) {
        moe_buffer_text(out, ", \"reasoning_content\": ");
        moe_chat_quote(out, reasoning);
    }
    for (size_t i = 0; i < reader->call_count; i++) {
        char id[MOE_CALL_ID_SIZE];
        moe_chat_turn_call_id(turn, i, id);
        moe_buffer_printf(out,
                          "%s{\"id\": \"%s\", \"type\": \"function\", \"function\": {\"name\": "
                          "\"%s\", \"arguments\": ",
                          i ? ", " : ", \"tool_calls\": [", id, reader->calls[i].call.name.data);
        moe_chat_quote(out, moe_slice_of(&reader->calls[i].call.arguments));
        moe_buffer_text(out, "}}");
    }
    moe_buffer_text(out, reader->call_count ? "]}" : "}");
}

// Whether the first `count` tokens give the reply's text, which a stop string may have cut.
static bool spells_reply(const moe_chat_turn *turn, size_t count) {
    moe_text_stream *stream = moe_text_stream_open(NULL, 0, &(moe_error){0});
    if (!stream)
        return false;
    moe_buffer text = {0};
    for (size_t i = 0, length; i < count; i++) {
        const char *bytes = moe_tokenizer_bytes(turn->tokenizer, turn->reply.ids[i], &length);
        moe_text_stream_push(stream, bytes, length, &text);
    }
    moe_text_stream_finish(stream, &text);
    moe_text_stream_close(stream);
    bool same = text.data && text.length == turn->reader.text.length &&
                memcmp(text.data, turn->reader.text.data, text.length) == 0;
    moe_buffer_free(&text);
    return same;
}

// The last token may be a stop token, which adds no text.
static moe_slice reply_ids(const moe_chat_turn *turn) {
    size_t count = turn->reply.count;
    if (count && !spells_reply(turn, count))
        count = spells_reply(turn, count - 1) ? count - 1 : 0;
    return (moe_slice){count ? (const char *)turn->reply.ids : "", count * sizeof(int32_t)};
}

// Under the key that the message will have when the client sends it back.
static void remember(const moe_chat_turn *turn, moe_slice reasoning) {
    const moe_chat_reader *reader = &turn->reader;
    moe_error error = {0};
    json_object *sent = json_object_new_array(), *plain = NULL;
    if (moe_chat_push(sent, moe_json_parse(turn->message.data, turn->message.length, "", &error),
                      &error))
        plain = moe_history_normalize(sent, "", &error);
    if (plain) {
        char id[MOE_CALL_ID_SIZE];
        moe_chat_turn_call_id(turn, 0, id);
        moe_past_reply reply = {
            .key = moe_chat_chain(turn->key, json_object_array_get_idx(plain, 0)),
            .stem_hash = turn->stem_hash,
            .stem_length = turn->stem_length,
            .opening = moe_slice_of(&turn->opening),
            .text = moe_slice_of(&reader->text),
            .reasoning = reasoning,
            .trailer = {reader->text.data + reader->calls_end,
                        reader->text.length - reader->calls_end},
            .call_id = {id, strlen(id)},
            .ids = reply_ids(turn),
            .run_open = reader->run_open,
        };
        moe_tool_call_cache_keep(turn->templates->tool_calls, &reply);
    }
    json_object_put(plain);
    json_object_put(sent);
}

bool moe_chat_turn_end(moe_chat_turn *turn, moe_error *error) {
    if (!turn->reader.ended) {
        moe_buffer content = {0}, reasoning = {0};
        bool read = moe_chat_reader_end(&turn->reader);
        moe_chat_reader_gather(&turn->reader, MOE_PIECE_CONTENT, &content);
        moe_chat_reader_gather(&turn->reader, MOE_PIECE_REASONING, &reasoning);
        turn->message.failed = !read || content.failed || reasoning.failed;
        if (!turn->message.failed)
            write_message(turn, moe_slice_of(&content), moe_slice_of(&reasoning));
        if (!turn->message.failed && turn->reader.call_count && !turn->continues &&
            turn->reader.calls[turn->reader.call_count - 1].call.whole)
            remember(turn, moe_slice_of(&reasoning));
        moe_buffer_free(&content);
        moe_buffer_free(&reasoning);
    }
    return !turn->message.failed || moe_fail_memory(error);
}
