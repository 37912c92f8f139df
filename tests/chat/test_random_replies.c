// Seeded property tests of the reader. Replies are right calls with random damage, among random
// marks and text.
#include "support/testing.h"

#include "base/numbers.h"
#include "support/chat_formats.h"

enum { REPLIES = 160, CUTTINGS = 3 };

static const char tools_text[] =
    "[{\"name\": \"f\", \"parameters\": {\"properties\": {\"s\": {\"type\": \"string\"}, \"t\": "
    "{\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}, \"l\": {\"type\": \"array\"}, "
    "\"o\": {\"type\": [\"string\", \"null\"]}}}}]";
static const char *const words[] = {
    "a", " ",  "\n",       "\n\n", "`",  "```", "\"",
    "'", "\\", "<b>",      "<",    "{",  "}",   "[",
    "]", ",",  "\xC3\xA9", "True", "12", "\t",  "a rather long stretch of text, as files have"};

static json_object *tools;
static uint64_t seed;

static size_t below(size_t count) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(seed >> 33) % count;
}

static json_object *random_text(void) {
    moe_buffer text = {0};
    moe_buffer_text(&text, "x");
    for (size_t i = below(12); i; i--)
        moe_buffer_text(&text, words[below(MOE_COUNT(words))]);
    json_object *string = json_object_new_string(text.data);
    moe_buffer_free(&text);
    return string;
}

static json_object *random_calls(size_t count) {
    json_object *calls = json_object_new_array();
    while (count--) {
        json_object *call = json_object_new_object(), *arguments = json_object_new_object();
        for (const char *key = "snlto"; *key; key++) {
            if (below(3) == 0)
                continue;
            json_object *value = *key == 'n'   ? json_object_new_int((int)below(99))
                                 : *key == 'l' ? json_object_new_array()
                                               : random_text();
            for (size_t i = *key == 'l' ? below(3) : 0; i; i--)
                json_object_array_add(value, random_text());
            json_object_object_add(arguments, (char[]){*key, 0}, value);
        }
        json_object_object_add(call, "name", json_object_new_string("f"));
        json_object_object_add(call, "arguments", arguments);
        json_object_array_add(calls, call);
    }
    return calls;
}

static void add_fragment(const moe_chat_format *f, moe_buffer *reply) {
    const char *const marks[] = {
        f->message_start, f->reasoning_open,  f->reasoning_close, f->answer_open, f->answer_close,
        f->calls.first,   f->calls.open,      f->calls.head,      f->calls.tail,  f->calls.close,
        f->calls.last,    f->calls.text_open, f->calls.text_close};
    moe_mark_fields fields = {.name = moe_slice_text("f"), .key = moe_slice_text("t")};
    moe_mark_write(
        reply, below(2) ? words[below(MOE_COUNT(words))] : marks[below(MOE_COUNT(marks))], &fields);
}

static void write_damaged_reply(const moe_chat_format *format, moe_buffer *reply) {
    moe_buffer right = {0};
    json_object *calls = random_calls(1 + below(2));
    moe_calls_write(&format->calls, calls, &right);
    moe_buffer_truncate(reply, 0);
    for (size_t i = below(4); i; i--)
        add_fragment(format, reply);
    size_t cut = below(right.length + 1),
           resumed = moe_min(right.length, cut + below(3) * below(16));
    moe_buffer_append(reply, right.data, cut);
    if (below(2))
        add_fragment(format, reply);
    moe_buffer_append(reply, right.data + resumed, below(5) ? right.length - resumed : 0);
    for (size_t i = below(4); i; i--)
        add_fragment(format, reply);
    json_object_put(calls);
    moe_buffer_free(&right);
}

// What a client makes of the pieces, each as it was when it came.
static void hear(const moe_chat_reader *reader, size_t *heard, moe_buffer *out) {
    for (; *heard < reader->piece_count; ++*heard) {
        moe_reply_piece piece = reader->pieces[*heard];
        const moe_reply_piece *before = *heard ? &reader->pieces[*heard - 1] : NULL;
        const moe_call *call = moe_chat_reader_call(reader, piece.call);
        bool of_call = piece.kind == MOE_PIECE_ARGUMENTS || piece.kind == MOE_PIECE_CALL;
        if (!before || before->kind != piece.kind || before->call != piece.call)
            moe_buffer_printf(out, "\n@%d%s:", piece.kind, of_call ? call->name.data : "");
        moe_buffer_append(out, (of_call ? &call->arguments : &reader->text)->data + piece.start,
                          piece.end - piece.start);
    }
}

static void check_calls(const moe_chat_reader *reader, const moe_buffer *heard) {
    for (size_t i = 0; i < reader->call_count; i++) {
        const moe_call *call = &reader->calls[i].call;
        moe_error error = {0};
        json_object *value =
            moe_json_parse(call->arguments.data, call->arguments.length, "", &error);
        if (call->whole != (value != NULL) && !strstr(error.message, "utf"))
            fail_msg("%s from %s: %s", call->arguments.data, reader->text.data, error.message);
        assert_true(call->whole || reader->reading.streams_calls);
        assert_non_null(strstr(heard->data, call->arguments.data));
        json_object_put(value);
    }
}

// In pieces of up to `longest` bytes.
static void read_reply(moe_chat_reader *reader, moe_slice reply, size_t longest, bool finished,
                       moe_buffer *out) {
    size_t heard = 0;
    moe_buffer_truncate(out, 0);
    moe_buffer_text(out, "");
    for (size_t at = 0, length; at < reply.length; at += length) {
        length = moe_min(longest == SIZE_MAX ? longest : 1 + below(longest), reply.length - at);
        assert_true(moe_chat_reader_feed(reader, reply.data + at, length));
        hear(reader, &heard, out);
    }
    reader->finished = finished;
    assert_true(moe_chat_reader_end(reader));
    hear(reader, &heard, out);
    check_calls(reader, out);
}

static void a_reply_reads_the_same_however_it_is_cut(void **state) {
    (void)state;
    moe_buffer reply = {0}, whole = {0}, cut = {0};
    size_t calls = 0, broken = 0;
    for (sample_format family = HERMES; family < SAMPLE_FORMATS; family++) {
        for (size_t i = 0; i < REPLIES; i++) {
            moe_reading reading = {sample_chat_format(family), (moe_thinking)below(4), tools,
                                   .single_call = !below(8), .streams_calls = below(4)};
            bool finished = below(4);
            write_damaged_reply(reading.format, &reply);
            for (size_t cutting = 0; cutting <= CUTTINGS; cutting++) {
                moe_chat_reader reader = {.reading = reading};
                read_reply(&reader, moe_slice_of(&reply),
                           cutting ? cutting * cutting * cutting : SIZE_MAX, finished,
                           cutting ? &cut : &whole);
                if (cutting && strcmp(whole.data, cut.data) != 0)
                    fail_msg("%s\n-- whole:%s\n-- cut:%s", reply.data, whole.data, cut.data);
                calls += reader.call_count;
                broken += reader.call_count && !reader.calls[0].call.whole;
                moe_chat_reader_free(&reader);
            }
        }
    }
    assert_true(broken > REPLIES && calls > 4 * broken);
    moe_buffer_free(&reply);
    moe_buffer_free(&whole);
    moe_buffer_free(&cut);
}

static void calls_read_as_they_were_written(void **state) {
    (void)state;
    moe_buffer reply = {0}, heard = {0};
    for (sample_format family = HERMES; family < SAMPLE_FORMATS; family++) {
        for (size_t i = 0; i < REPLIES / 4; i++) {
            moe_chat_reader reader = {
                .reading = {sample_chat_format(family), .tools = tools, .streams_calls = true}};
            json_object *calls = random_calls(1 + below(3));
            moe_buffer_truncate(&reply, 0);
            moe_calls_write(&reader.reading.format->calls, calls, &reply);
            read_reply(&reader, moe_slice_of(&reply), 9, true, &heard);
            if (reader.call_count != moe_json_length(calls) || reader.has_content)
                fail_msg("%s\n-- read:%s", reply.data, heard.data);
            for (size_t c = 0; c < reader.call_count; c++) {
                json_object *read = json_tokener_parse(reader.calls[c].call.arguments.data);
                if (!json_object_equal(
                        read, moe_json_get(json_object_array_get_idx(calls, c), "arguments")))
                    fail_msg("%s\n-- read:%s", reply.data, heard.data);
                json_object_put(read);
            }
            json_object_put(calls);
            moe_chat_reader_free(&reader);
        }
    }
    moe_buffer_free(&reply);
    moe_buffer_free(&heard);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_reads_the_same_however_it_is_cut),
        cmocka_unit_test(calls_read_as_they_were_written),
    };
    tools = json_tokener_parse(tools_text);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(tools);
    free_sample_chat_formats();
    return failures;
}
