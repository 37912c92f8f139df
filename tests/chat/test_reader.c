// Scripted replies, each read whole, cut in two at every byte, byte by byte, and cut short.
#include <string.h>

#include "base/numbers.h"
#include "support/chat_formats.h"
#include "support/testing.h"

static const char tools_text[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {"
    "\"$defs\": {\"n\": {\"type\": \"integer\"}}, \"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"$ref\": \"#/$defs/n\"}, \"b\": {\"type\": "
    "\"boolean\"}, \"o\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]}, \"l\": "
    "{\"type\": \"array\"}, \"e\": {\"enum\": [\"1\", \"2\"]}}}}}, {\"name\": \"g\"}]";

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
#define ANALYSIS(text) "<|channel|>analysis<|message|>" text "<|end|><|start|>assistant"
#define DSML_RUN(calls) "\n\n<｜DSML｜ calls>\n" calls "</｜DSML｜ calls>"

typedef struct {
    sample_format family;
    const char *reply;
    const char *expected; // reasoning|content|calls; NULL if the whole reply is content
    moe_thinking thinking;
    bool forced, single;
    bool cut; // by a limit; else the model ended it
} script;

// The members after the last one given are zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const script scripts[] = {
    {NO_TOOLS, " \n a < b <thin \n"},
    {NO_TOOLS, ""},
    {NO_TOOLS, "<thin"},
    {NO_TOOLS, "So <think>no</think> " CALL_G},
    {NO_TOOLS, "\n<think>\nH\xC3\xA9 </th <b>\n\nmm\n</think>\n\nYes </think>\n",
     "H\xC3\xA9 </th <b>\n\nmm|Yes </think>\n|"},
    {NO_TOOLS, "<think>\n\n</think>\n\nYes", "|Yes|"},
    {NO_TOOLS, "Hmm\n</think>\n\nYes", "Hmm|Yes|", MOE_THINKING},
    {NO_TOOLS, "<think>\nHmm</think>Yes", "Hmm|Yes|", MOE_THINKING},
    {NO_TOOLS, "Cut off </thi", "Cut off </thi||", MOE_THINKING, .cut = true},
    {NO_TOOLS, "It is four.\n", "It is four.|It is four.|", MOE_THINKING},
    {NO_TOOLS, "</think>\nYes", "|Yes|"},
    {NO_TOOLS, "<think>a</think>b", NULL, MOE_ANSWERING},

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
    {HERMES, "<tool_call>{\"name\": 3}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"n\": 1}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": [1]}</tool_call>"},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 01}}</tool_call>"},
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
    {DSML, DSML_RUN(DSML_CALL("f", DSML_TAG("n", "false", "one"))), "||f{\"n\": \"one\"} "},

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

    // Calls that are only shown.
    {HERMES, "So:\n\n```xml\n" CALL_G "\n```\n\nNot made."},
    {HERMES, "- So:\n  ~~~~\n```\n" CALL_G "\n  ~~~~"},
    {HERMES, "Like so: ```\n" CALL_G "\n```"},
    {HERMES, "Write `" CALL_G "` or ``" CALL_G "``."},
    {XML, "Write `" XML_F(TAG("s", "a")) "`."},
    {HERMES, "```sh\nls\n```\n" CALL_G, "|```sh\nls\n```|g{} "},
    {HERMES, "```ls``` and `x`\n" CALL_G, "|```ls``` and `x`|g{} "},
    {HERMES, "Press ` now.\n" CALL_G "\n" CALL_G, "|Press ` now.|g{} g{} "},
    {HERMES, "```\n</think>" CALL_G, "```||g{} ", MOE_THINKING},
    {HERMES, "So " CALL_G, "So " CALL_G "||", MOE_THINKING, .cut = true},
    {GLM, "Use <tool_call> tags"},

    // Slips.
    {HERMES, "<tool_call>\n" G, "||g{} "},
    {HERMES, "<tool_call>" CALL_G "\n</tool_call>\nDone", "|Done|g{} "},
    {HERMES, "<tool_call>" G "\n" CALL_G, "||g{} g{} "},
    {HERMES, "<tool_call>" G "}</tool_call>", "||g{} "},
    {HERMES, "<tool_call>" G "</tool_c", "||g{} ", .cut = true},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1,}</tool_call>",
     "||f{\"n\": 1} "},
    {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\n\tb\1\\d\"}}</tool_call>",
     "||f{\"s\": \"a\\n\\tb\\u0001\\\\d\"} "},
    {HERMES, "<tool_call>{'name': 'f', 'arguments': {'l': [True, None, 'it\\'s \"']}}</tool_call>",
     "||f{\"l\": [true, null, \"it's \\\"\"]} "},
    {XML, XML_F(TAG("l", "['a', {'b': False}]") TAG("s", "['a']")),
     "||f{\"l\": [\"a\", {\"b\": false}], \"s\": \"['a']\"} "},
    {XML, XML_F("<parameter=s>\na\n<parameter=n>\n1\n<parameter=l>\n[]\n" TAG("b", "true")),
     "||f{\"s\": \"a\", \"n\": 1, \"l\": [], \"b\": true} "},
    {XML, XML_F("<parameter=s>\na\n") "\n" XML_F("<parameter=s>\nb\n") "\nDone",
     "|Done|f{\"s\": \"a\"} f{\"s\": \"b\"} "},
    {XML,
     XML_F(TAG("s", "a <parameter=n>\n<parameter=z>\n<parameter=s>\n</function>\n</tool_call>")),
     "||f{\"s\": \"a "
     "<parameter=n>\\n<parameter=z>\\n<parameter=s>\\n</function>\\n</tool_call>\"} "},
    {XML, XML_F(TAG("s", "a") "</parameter>\n</function>\n"), "||f{\"s\": \"a\"} "},
    {XML, "<tool_call>\n<function=f>\n" TAG("s", "a") "</tool_call>", "||f{\"s\": \"a\"} "},
    {XML, "<tool_call>\n<function=f>\n" TAG("s", "a") XML_F(""), "||f{\"s\": \"a\"} f{} "},
    {XML, "<tool_call>\n<function=f>\n" TAG("s", "a"), "||f{\"s\": \"a\"} "},
    {XML, "<tool_call>\n<function=f>\n" TAG("s", "a"), .cut = true},
    {XML, "<tool_call>\n<function=f>\n<parameter=s>\nhalf"},
    {GLM,
     "<tool_call>f<arg_key>s</arg_key><arg_value>a<arg_key>n</arg_key>\n<arg_value>1</tool_call>",
     "||f{\"s\": \"a\", \"n\": 1} "},

    {GEMMA,
     "<|channel>thought\nHm\n<channel|><|tool_call>call:f{l:[{k:<|\"|>\"\\<|\"|>}],n:1}<tool_call|"
     ">",
     "Hm||f{\"l\": [{\"k\":\"\\\"\\\\\"}], \"n\": 1} "},
    {PYTHON, "So<|tool_call_start|>[f(s='a)', b=True), g()]<|tool_call_end|>",
     "|So|f{\"s\": \"a)\", \"b\": true} g{} "},
    {PYTHON, "[g()]"},
    {WORDS, "◁hm▷So◁/hm▷Act now.\nAction: g\nInput: {}", "So|Act now.|g{} "},
    {WORDS, "Action: none"},
    {NAME_LAST, "```sh\nls\n```\n```tool\n" G "\n```\nDone", "|```sh\nls\n```\nDone|g{} "},
    {KIMI,
     "<|tool_calls_section_begin|><|tool_call_begin|>functions.a:b:12"
     "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
     "||a:b{} "},

    {HARMONY, ANALYSIS("Hm") "<|channel|>final<|message|>a < b", "Hm|a < b|"},
    {HARMONY, "<|channel|>final <|constrain|>JSON<|message|>{}", "|{}|"},
    {HARMONY,
     ANALYSIS("Hm") "<|channel|>commentary<|message|>On it.<|end|><|start|>assistant"
                    "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"n\":1}",
     "Hm|On it.|f{\"n\":1} "},
    {HARMONY, " to=functions.g<|channel|>commentary json<|message|>{}", "||g{} "},
    {HARMONY, "<|channel|>analysis to=functions.g code<|message|>{}", "||g{} "},
};

static json_object *tools;

// Feeds `head` bytes, then the rest of `length` in steps.
static void read_reply(const script *s, size_t length, size_t head, size_t step, moe_buffer *out) {
    moe_chat_reader reader = {.reading = {sample_chat_format(s->family), s->thinking,
                                          s->family ? tools : NULL, s->forced, s->single},
                              .finished = !s->cut && !s->reply[length]};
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
        moe_buffer_printf(out, "%s%s ", reader.calls[i].call.name.data,
                          reader.calls[i].call.arguments.data);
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
            if (!called && s->thinking != MOE_THINKING && !strstr(s->reply, "think>") &&
                !strstr(s->reply, "<|channel") && !strstr(s->reply, "◁")) {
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
    moe_chat_reader reader = {.reading = {sample_chat_format(HERMES), .tools = tools}};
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
    moe_buffer text = {0};
    moe_buffer_text(&text, "[{\"function\": {\"name\": \"f\", \"arguments\": {\"s\": \"");
    for (int i = 0; i < 500; i++)
        moe_buffer_text(&text, "<b>{}}\\\"</b>\\\\");
    moe_buffer_text(&text, "\", \"l\": [{}");
    for (int i = 0; i < 500; i++)
        moe_buffer_text(&text, ", {}");
    moe_buffer_text(&text, "]}}}]");
    json_object *calls = json_tokener_parse(text.data);
    for (sample_format family = HERMES; family < SAMPLE_FORMATS; family++) {
        moe_chat_reader reader = {.reading = {sample_chat_format(family), .tools = tools}};
        const moe_call_syntax *syntax = &reader.reading.format->calls;
        moe_buffer_truncate(&text, 0);
        moe_calls_write(syntax, calls, &text);
        size_t parsed = 0;
        for (size_t at = 0; at < text.length - strlen(syntax->last); at++) {
            assert_true(moe_chat_reader_feed(&reader, text.data + at, 1));
            parsed += at > 4096 && reader.tried == at + 1 ? at : 0;
        }
        assert_int_equal(reader.call_count, 1);
        assert_in_range(parsed, 1, 80 * text.length);
        moe_chat_reader_free(&reader);
    }
    json_object_put(calls);
    moe_buffer_free(&text);
}

static void long_and_deep_arguments(void **state) {
    (void)state;
    moe_buffer reply = {0}, found = {0};
    moe_buffer_printf(&reply, XML_F(TAG("s", "%020000d")), 0);
    read_reply(&(script){.family = XML, .reply = reply.data}, reply.length, 0, 3, &found);
    assert_int_equal(found.length, strlen("||f{\"s\": \"\"} ") + 20000);

    moe_buffer_truncate(&reply, 0);
    moe_buffer_text(&reply, "<tool_call>{\"name\": \"f\", \"arguments\": {\"l\": ");
    for (int i = 0; i < 20000; i++)
        moe_buffer_text(&reply, i < 10000 ? "[" : "]");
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
    free_sample_chat_formats();
    return failures;
}
