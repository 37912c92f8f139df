// A model's reply, with reasoning and tool calls. It reads the same however it is cut.
#include <string.h>

#include "base/numbers.h"
#include "fuzz/fuzz.h"
#include "support/chat_formats.h"
#include "text/unicode.h"

static size_t read_reply(moe_reading reading, moe_slice reply, size_t step, moe_buffer *out) {
    moe_chat_reader reader = {.reading = reading, .finished = reply.length % 2};
    for (size_t at = 0; at < reply.length; at += step)
        REQUIRE(moe_chat_reader_feed(&reader, reply.data + at, moe_min(step, reply.length - at)));
    REQUIRE(moe_chat_reader_end(&reader));
    moe_chat_reader_gather(&reader, MOE_PIECE_REASONING, out);
    moe_buffer_text(out, "|");
    moe_chat_reader_gather(&reader, MOE_PIECE_CONTENT, out);
    size_t calls = reader.call_count;
    for (size_t i = 0; i < calls; i++) {
        const moe_call *call = &reader.calls[i].call;
        REQUIRE(moe_is_call_name(moe_slice_of(&call->name)) && call->arguments.data[0] == '{');
        if (call->whole)
            check_json(moe_slice_of(&call->arguments));
        moe_buffer_printf(out, "|%s%s", call->name.data, call->arguments.data);
    }
    moe_chat_reader_free(&reader);
    return calls;
}

size_t check_reply(moe_reading reading, moe_slice reply, size_t step) {
    moe_buffer whole = {0}, cut = {0};
    size_t calls = read_reply(reading, reply, SIZE_MAX / 2, &whole);
    read_reply(reading, reply, step, &cut);
    REQUIRE(whole.length == cut.length && memcmp(whole.data, cut.data, cut.length) == 0);
    moe_buffer_free(&whole);
    moe_buffer_free(&cut);
    return calls;
}

// The input's first byte chooses how it is read.
static bool run(moe_slice input) {
    moe_slice given = part_named(input, "tools"), reply = part_named(input, "reply");
    reply.length = moe_utf8_valid_length(reply.data, reply.length);
    json_object *root = moe_json_parse(given.data, given.length, "", &(moe_error){0});
    size_t choice = (uint8_t)input.data[0], calls = 0;
    for (sample_format family = HERMES; family < SAMPLE_FORMATS; family++) {
        moe_reading reading = {sample_chat_format(family),
                               choice % 4,
                               moe_json_get(root, "tools"),
                               choice & 4,
                               choice & 8,
                               choice & 16};
        calls += check_reply(reading, reply, 1 + choice % 5);
    }
    json_object_put(root);
    return calls;
}

static void seed(slice_list *seeds) {
    slice_list written = {0};
    add_written_seeds("calls", &written);
    moe_slice tools = written.items[0], calls = written.items[1];
    json_object *root = moe_json_parse(calls.data, calls.length, "", &(moe_error){0});
    for (size_t i = 0; i < 4 * (size_t)SAMPLE_FORMATS; i++) {
        moe_buffer input = {0};
        moe_buffer_printf(&input, "%c", i % 2 ? '0' : "268"[i % 3]);
        begin_part(&input, "tools", 0);
        moe_buffer_append(&input, tools.data, tools.length);
        begin_part(&input, "reply", 0);
        moe_buffer_text(&input, i % 2 ? "<think>\nHm é\n</think>\n\n<response>So</response>" : "");
        moe_calls_write(&sample_chat_format(i / 4)->calls, moe_json_get(root, "calls"), &input);
        list_add(seeds, moe_slice_of(&input));
        moe_buffer_free(&input);
    }
    json_object_put(root);
    list_free(&written);
}

const fuzz_target CALLS_TARGET = {"calls", {"src/chat/*.c"}, seed, run, 500};
