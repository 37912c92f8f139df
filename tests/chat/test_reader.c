// Scripted replies, each read whole, cut in two at every byte, byte by byte, and cut short.
#include <string.h>

#include "base/numbers.h"
#include "chat/reader.h"
#include "support/testing.h"

static const char tools_text[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {"
    "\"$defs\": {\"n\": {\"type\": \"integer\"}}, \"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"$ref\": \"#/$defs/n\"}, \"b\": {\"type\": "
    "\"boolean\"}, \"o\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]}, \"l\": "
    "{\"type\": \"array\"}, \"e\": {\"enum\": [\"1\", \"2\"]}}}}}, {\"name\": \"g\"}]";

// Families, by what their templates mention.
#define HERMES "<tool_call>"
#define XML "<tool_call><function="
#define V3 "<｜tool▁calls▁begin｜>```json"
#define V31 "<｜tool▁calls▁begin｜>"
#define DSML "｜DSML｜"
#define GRANITE "<|tool_call|>"
#define LLAMA "<|start_header_id|>ipython"

#define G "{\"name\": \"g\", \"arguments\": {}}"
#define CALL_G "<tool_call>\n" G "\n</tool_call>"
#define TAG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define XML_F(tags) "<tool_call>\n<function=f>\n" tags "</function>\n</tool_call>"
#define V3_CALL(name, json)                                                        \
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" name "\n```json\n" json "\n```<" \
    "｜tool▁call▁end｜>"
#define V31_CALL(name, json) \
    "<｜tool▁call▁begin｜>" name "<｜tool▁sep｜>" json "<｜tool▁call▁end｜>"
#define V3_RUN(calls) "<｜tool▁calls▁begin｜>" calls "<｜tool▁calls▁end｜>"
#define DSML_TAG(key, string, value) \
    "<｜DSML｜ parameter name=\"" key "\" string=\"" string "\">" value "</｜DSML｜ parameter>\n"
#define DSML_CALL(name, tags) "<｜DSML｜ invoke name=\"" name "\">\n" tags "</｜DSML｜ invoke>\n"
#define DSML_RUN(calls) "\n\n<｜DSML｜ calls>\n" calls "</｜DSML｜ calls>"

typedef struct {
    const char *family; // NULL for a request without tools
    const char *reply;
    const char *expected; // reasoning|content|calls; NULL if the whole reply is content
    moe_thinking thinking;
    bool forced, single;
} script;

// The members after the last one given are zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const script scripts[] = {
    {NULL, " \n a < b <thin \n"},
    {NULL, ""},
    {NULL, "<thin"},
    {NULL, "So <think>no</think> " CALL_G},
    {NULL, "\n<think>\nH\xC3\xA9 </th <b>\n\nmm\n</think>\n\nYes </think>\n",
     "H\xC3\xA9 </th <b>\n\nmm|Yes </think>\n|"},
    {NULL, "<think>\n\n</think>\n\nYes", "|Yes|"},
    {NULL, "Hmm\n</think>\n\nYes", "Hmm|Yes|", MOE_THINKING},
    {NULL, "<think>\nHmm</think>Yes", "Hmm|Yes|", MOE_THINKING},
    {NULL, "Cut off </thi", "Cut off </thi||", MOE_THINKING},
    {NULL, "<think>a</think>b", NULL, MOE_ANSWERING},

    {HERMES, " Plain \n"},
    {HERMES,
     "<think>Hm</think>\n\nLook.\n" CALL_G
     "\n<tool_call>{\"arguments\": {\"s\":\"</tool_call>\\\"\"},\"name\":\"f\"}</tool_call>\n",
     "Hm|Look.|g{} f{\"s\":\"</tool_call>\\\"\"} "},
    {HERMES, "A\n" CALL_G "\nB\n" CALL_G, "|A\nB|g{} g{} "},
    {HERMES, "<tool_call>{\"name\": \"h\", \"arguments\": \"{\\\"n\\\": 1e400}\"}</tool_call>",
     "||h{\"n\": 1e400} "},
    {HERMES, "<tool_call>{\"name\": \"g\"}</tool_call>", "||g{} "},
    {HERMES, "Use <tool_call> tags. " CALL_G, "|Use <tool_call> tags.|g{} "},
    {HERMES, "A\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": NaN}}\n</tool_call>\n"},
    {HERMES, "<tool_call>{'name': 'g'}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": 3}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"n\": 1}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": [1]}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 01}}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1,}}</tool_call>"},
    {HERMES, CALL_G "\n<tool_call>\n{\"name\": \"f", "|<tool_call>\n{\"name\": \"f|g{} "},
    {HERMES, "<think>I must call.\n" CALL_G "\n" CALL_G, "I must call.||g{} g{} "},
    {HERMES, "Perhaps " CALL_G "? No.</think>Yes", "Perhaps " CALL_G "? No.|Yes|", MOE_THINKING},
    {HERMES, CALL_G CALL_G, "|" CALL_G "|g{} ", .single = true},
    {HERMES, "[\"<tool_call>\", " CALL_G "]", .forced = true},

    {XML,
     "Hm\n" XML_F(TAG("s", "12") TAG("n", "12") TAG("b", "True") TAG("o", "None")
                      TAG("l", "[1, \"a\"]") TAG("e", "1") TAG("x", "{\"k\": 1.0}") TAG("y", "w")),
     "Hm||f{\"s\": \"12\", \"n\": 12, \"b\": true, \"o\": null, \"l\": [1, \"a\"], \"e\": \"1\", "
     "\"x\": {\"k\": 1.0}, \"y\": \"w\"} ",
     MOE_THINKING},
    {XML, XML_F(TAG("s", "\n  \"a\" </parameter> </tool_call>\t\n") TAG("n", "many") TAG("o", "7")),
     "||f{\"s\": \"\\n  \\\"a\\\" </parameter> </tool_call>\\t\\n\", \"n\": \"many\", \"o\": "
     "\"7\"} "},
    {XML, XML_F(TAG("s", "")) "\n" XML_F("") "\n" CALL_G, "||f{\"s\": \"\"} f{} g{} "},
    {XML, "Now\n\n<function=f><parameter=n>1</parameter></function>\n</tool_call>",
     "|Now|f{\"n\": 1} "},
    {XML, XML_F(TAG("s", "\"q\"") TAG("o", "\"null\"")),
     "||f{\"s\": \"\\\"q\\\"\", \"o\": \"null\"} ", .forced = true},
    {XML, XML_F("<parameter=s>\nno end\n")},
    {XML, XML_F("stray" TAG("n", "1"))},

    {V3, "Hm</think>\n\nOn it." V3_RUN(V3_CALL("f", "{\"s\": \"```\"}") "\n" V3_CALL("g", "{}")),
     "Hm|On it.|f{\"s\": \"```\"} g{} ", MOE_THINKING},
    {V3, V3_RUN(V3_CALL("f", "{\"s\": }"))},
    {V31, V3_RUN(V31_CALL("f", "{\"n\":1}") V31_CALL("g", "{}")), "||f{\"n\":1} g{} ",
     MOE_ANSWERING},
    {V31, V3_RUN(V31_CALL("", "{}"))},

    {DSML,
     "Hm</think>So" DSML_RUN(DSML_CALL("f", DSML_TAG("n", "true", "\n1\n") DSML_TAG(
                                                "s", "false", "[true]")) DSML_CALL("g", "\n")),
     "Hm|So|f{\"n\": \"\\n1\\n\", \"s\": [true]} g{} ", MOE_THINKING},
    {DSML, "Hm" DSML_RUN(DSML_CALL("g", "")), "Hm||g{} ", MOE_THINKING},
    {DSML, DSML_RUN(DSML_CALL("f", DSML_TAG("n", "false", "one"))), NULL, MOE_ANSWERING},

    {GRANITE, "<|tool_call|>[" G ", {\"arguments\": {\"n\": -1.5}, \"name\": \"f\"}]",
     "||g{} f{\"n\": -1.5} "},
    {GRANITE, "<tool_call> [\n  " G "\n]", "||g{} "},
    {GRANITE, "<|tool_call|>[" G ",", "||g{} ", .single = true},
    {GRANITE, "<|tool_call|>[]"},
    {GRANITE, "<think>Hm</think><response>Yes</response>", "Hm|Yes|"},

    {LLAMA, "{\"name\": \"f\", \"parameters\": {\"n\": 1}}", "||f{\"n\": 1} "},
    {LLAMA, "<|python_tag|>{\"type\": \"function\", \"name\": \"g\", \"parameters\": {}}; " G,
     "||g{} g{} "},
    {LLAMA, "{\"name\": \"Ada\", \"parameters\": {}}"},
    {LLAMA, "{\"name\": \"f\"}"},
    {LLAMA, "Write " G},
};

static json_object *tools;

// Feeds `head` bytes, then the rest of `length` in steps.
static void read_reply(const script *s, size_t length, size_t head, size_t step, moe_buffer *out) {
    const char *family = s->family ? s->family : HERMES;
    moe_chat_reader reader = {.reading = {s->thinking,
                                          {moe_call_syntax_in(family, strlen(family)),
                                           s->family ? tools : NULL, s->forced},
                                          s->single}};
    assert_true(moe_chat_reader_feed(&reader, s->reply, head));
    for (size_t at = head; at < length; at += step)
        assert_true(moe_chat_reader_feed(&reader, s->reply + at, moe_min(step, length - at)));
    assert_true(moe_chat_reader_end(&reader));
    moe_buffer_truncate(out, 0);
    moe_chat_reader_gather(&reader, MOE_PIECE_REASONING, out);
    moe_buffer_text(out, "|");
    moe_chat_reader_gather(&reader, MOE_PIECE_CONTENT, out);
    moe_buffer_text(out, "|");
    for (size_t i = 0; i < reader.call_count; i++)
        moe_buffer_printf(out, "%s%s ", reader.calls[i].name.data, reader.calls[i].arguments.data);
    moe_chat_reader_free(&reader);
}

static void every_cut_reads_the_same(void **state) {
    (void)state;
    moe_buffer found = {0}, expected = {0};
    for (const script *s = scripts; s < scripts + MOE_COUNT(scripts); s++) {
        size_t length = strlen(s->reply);
        moe_buffer_truncate(&expected, 0);
        moe_buffer_printf(&expected, s->expected ? "%s" : "|%s|",
                          s->expected ? s->expected : s->reply);
        for (size_t cut = 0; cut <= length + 1; cut++) {
            read_reply(s, length, cut % (length + 1), cut <= length ? length : 1, &found);
            assert_string_equal(found.data, expected.data);
        }
    }
    moe_buffer_free(&found);
    moe_buffer_free(&expected);
}

static void a_reply_cut_short_loses_nothing(void **state) {
    (void)state;
    moe_buffer whole = {0}, bytewise = {0};
    for (const script *s = scripts; s < scripts + MOE_COUNT(scripts); s++) {
        for (size_t length = 0; length < strlen(s->reply); length++) {
            read_reply(s, length, length, 1, &whole);
            read_reply(s, length, 0, 1, &bytewise);
            assert_string_equal(whole.data, bytewise.data);
            bool called = whole.data[whole.length - 1] != '|';
            if (!called && s->thinking != MOE_THINKING && !strstr(s->reply, MOE_THINK)) {
                assert_int_equal(whole.length, length + 2);
                assert_memory_equal(whole.data + 1, s->reply, length);
            }
        }
    }
    moe_buffer_free(&whole);
    moe_buffer_free(&bytewise);
}

static void text_is_released_as_soon_as_it_is_certain(void **state) {
    (void)state;
    static const char *const steps[][2] = {{"One", "One"},
                                           {" <tool", "One"},
                                           {"s> ", "One <tools>"},
                                           {"<tool_call> ", "One <tools>"},
                                           {"x", "One <tools> <tool_call> x"}};
    moe_chat_reader reader = {.reading.calls = {&moe_hermes_syntax, tools, false}};
    for (size_t i = 0; i < MOE_COUNT(steps); i++) {
        moe_buffer content = {0};
        assert_true(moe_chat_reader_feed(&reader, steps[i][0], strlen(steps[i][0])));
        moe_chat_reader_gather(&reader, MOE_PIECE_CONTENT, &content);
        assert_string_equal(content.data, steps[i][1]);
        moe_buffer_free(&content);
    }
    assert_true(moe_chat_reader_feed(&reader, CALL_G, strlen(CALL_G)));
    assert_int_equal(reader.call_count, 1);
    moe_chat_reader_free(&reader);
}

static void a_long_call_is_released_as_soon_as_it_ends(void **state) {
    (void)state;
    static const char *const families[] = {HERMES, XML, V3, V31, DSML, GRANITE, LLAMA};
    moe_buffer text = {0};
    moe_buffer_text(&text, "[{\"function\": {\"name\": \"f\", \"arguments\": {\"s\": \"");
    for (int i = 0; i < 500; i++)
        moe_buffer_text(&text, "<b>{}}\\\"</b>\\\\");
    moe_buffer_text(&text, "\", \"l\": [{}");
    for (int i = 0; i < 500; i++)
        moe_buffer_text(&text, ", {}");
    moe_buffer_text(&text, "]}}}]");
    json_object *calls = json_tokener_parse(text.data);
    for (size_t i = 0; i < MOE_COUNT(families); i++) {
        const moe_call_syntax *syntax = moe_call_syntax_in(families[i], strlen(families[i]));
        moe_chat_reader reader = {.reading.calls = {syntax, tools, false}};
        moe_buffer_truncate(&text, 0);
        moe_calls_write(syntax, calls, &text);
        size_t parsed = 0;
        for (size_t at = 0; at < text.length - strlen(syntax->last); at++) {
            assert_true(moe_chat_reader_feed(&reader, text.data + at, 1));
            parsed += at > 512 && reader.tried == at + 1 ? at : 0;
        }
        assert_int_equal(reader.call_count, 1);
        assert_in_range(parsed, 1, 16 * text.length);
        moe_chat_reader_free(&reader);
    }
    json_object_put(calls);
    moe_buffer_free(&text);
}

static void long_and_deep_arguments(void **state) {
    (void)state;
    moe_buffer reply = {0}, found = {0};
    moe_buffer_printf(&reply, XML_F(TAG("s", "%0100000d")), 0);
    read_reply(&(script){.family = XML, .reply = reply.data}, reply.length, 0, 3, &found);
    assert_int_equal(found.length, strlen("||f{\"s\": \"\"} ") + 100000);

    moe_buffer_truncate(&reply, 0);
    moe_buffer_text(&reply, "<tool_call>{\"name\": \"f\", \"arguments\": {\"l\": ");
    for (int i = 0; i < 200000; i++)
        moe_buffer_text(&reply, i < 100000 ? "[" : "]");
    moe_buffer_text(&reply, "}}</tool_call>");
    read_reply(&(script){.family = HERMES, .reply = reply.data}, reply.length, 0, 3, &found);
    assert_int_equal(found.length, reply.length + 2);
    moe_buffer_free(&reply);
    moe_buffer_free(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_reads_the_same),
        cmocka_unit_test(a_reply_cut_short_loses_nothing),
        cmocka_unit_test(text_is_released_as_soon_as_it_is_certain),
        cmocka_unit_test(a_long_call_is_released_as_soon_as_it_ends),
        cmocka_unit_test(long_and_deep_arguments),
    };
    tools = json_tokener_parse(tools_text);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(tools);
    return failures;
}
