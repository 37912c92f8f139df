#include "support/testing.h"

#include <string.h>

#include "base/numbers.h"
#include "text/stream.h"

#define BAD "\xEF\xBF\xBD"

typedef struct {
    const char *bytes, *text;
    const char *stops[3];
    const char *stopped_by;
} example;

static moe_text_stream *open_stream(const char *const *stops) {
    size_t count = 0;
    while (stops[count])
        count++;
    moe_error error = {0};
    moe_text_stream *stream = moe_text_stream_open(stops, count, &error);
    assert_no_error(&error);
    return stream;
}

static void check_in_pieces_of_every_size(const example *e) {
    size_t length = strlen(e->bytes);
    for (size_t piece = 1; piece <= length; piece++) {
        moe_text_stream *stream = open_stream(e->stops);
        moe_buffer text = {0};
        for (size_t at = 0; at < length; at += piece)
            moe_text_stream_push(stream, e->bytes + at, moe_min(piece, length - at), &text);
        moe_text_stream_finish(stream, &text);
        assert_string_equal(text.data, e->text);
        const char *stop = moe_text_stream_stop(stream);
        assert_string_equal(stop ? stop : "(none)", e->stopped_by ? e->stopped_by : "(none)");
        moe_buffer_free(&text);
        moe_text_stream_close(stream);
    }
}

// The expected text is what the ByteLevel decoder of `tokenizers` gives.
static void invalid_bytes_are_replaced(void **state) {
    (void)state;
    const example examples[] = {
        {.bytes = "é你😀\xF4\x8F\xBF\xBF", .text = "é你😀\xF4\x8F\xBF\xBF"},
        {.bytes = "\xF0\x9F\x98x\xE4\xBD", .text = BAD "x" BAD},
        {.bytes = "\x80\xBF\xC0\xAF\xFF", .text = BAD BAD BAD BAD BAD},
        {.bytes = "\xE0\x9F\x80|\xED\xA0\x80", .text = BAD BAD BAD "|" BAD BAD BAD},
        {.bytes = "\xF0\x8F|\xF4\x90|\xF5\x80", .text = BAD BAD "|" BAD BAD "|" BAD BAD},
        {.bytes = "\xE4\xBD\xE4\xBD\xA0", .text = BAD "你"},
    };
    for (size_t i = 0; i < MOE_COUNT(examples); i++)
        check_in_pieces_of_every_size(&examples[i]);
}

static void text_is_cut_at_the_earliest_stop(void **state) {
    (void)state;
    const example examples[] = {
        {"one. two! three", "one", {"!", "."}, "."},
        {"xaaab.", "xa", {"aab"}, "aab"},
        {"xabcd", "x", {"bc", "abcd"}, "abcd"},
        {"xabce", "xa", {"bc", "abcd"}, "bc"},
        {"xabc", "xa", {"bc", "abcd"}, "bc"},
        {"xabc", "x", {"abc", "ab"}, "ab"},
        {"你好。再见", "你好", {"。"}, "。"},
        {"almost </en", "almost </en", {"</end>", ""}, NULL},
        {"stop at once", "", {"stop"}, "stop"},
    };
    for (size_t i = 0; i < MOE_COUNT(examples); i++)
        check_in_pieces_of_every_size(&examples[i]);
}

static void only_what_is_in_doubt_is_held_back(void **state) {
    (void)state;
    moe_text_stream *stream = open_stream((const char *[]){"END", NULL});
    moe_buffer text = {0};
    const char *steps[][2] = {
        {"a EN", "a "}, {"E", "a EN"}, {"!\xE4\xBD", "a ENE!"}, {"\xA0", "a ENE!你"}};
    for (size_t i = 0; i < MOE_COUNT(steps); i++) {
        moe_text_stream_push(stream, steps[i][0], strlen(steps[i][0]), &text);
        assert_string_equal(text.data, steps[i][1]);
    }
    moe_buffer_truncate(&text, 0);
    moe_text_stream_push(stream, "a\0b", 3, &text);
    assert_int_equal(text.length, 3);
    assert_memory_equal(text.data, "a\0b", 3);
    moe_buffer_free(&text);
    moe_text_stream_close(stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_bytes_are_replaced),
        cmocka_unit_test(text_is_cut_at_the_earliest_stop),
        cmocka_unit_test(only_what_is_in_doubt_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
