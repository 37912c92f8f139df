#include "chat/syntax.h"

#include <string.h>

#include "base/numbers.h"

#define ONE_OBJECT(arguments)                                \
    .form = MOE_CALL_OBJECT, .before_name = "{\"name\": \"", \
    .after_name = "\", \"" arguments "\": ", .after_arguments = "}"
#define UNFRAMED .open = "", .close = ""
#define EACH_IN_TAGS \
    .first = "", .between = "\n", .last = "", .open = "<tool_call>\n", .close = "\n</tool_call>"
#define DEEPSEEK_TOKENS                                                  \
    .form = MOE_CALL_JSON, .gap = "", .first = "<｜tool▁calls▁begin｜>", \
    .last = "<｜tool▁calls▁end｜>", .open = "<｜tool▁call▁begin｜>",     \
    .close = "<｜tool▁call▁end｜>", .triggers = {"<｜tool▁calls▁begin｜>"}, .templates_err = true

const moe_call_syntax moe_hermes_syntax = {
    ONE_OBJECT("arguments"),
    EACH_IN_TAGS,
    .gap = "\n",
    .triggers = {"<tool_call>"},
};

static const moe_call_syntax qwen_xml = {
    .form = MOE_CALL_TAGS,
    EACH_IN_TAGS,
    .gap = "\n\n",
    .before_name = "<function=",
    .after_name = ">\n",
    .after_arguments = "</function>",
    .before_key = "<parameter=",
    .before_text = ">\n",
    .before_json = ">\n",
    .after_value = "\n</parameter>\n",
    .triggers = {"<tool_call>", "<function="},
    .unframed = true,
};

static const moe_call_syntax deepseek_v3 = {
    DEEPSEEK_TOKENS,
    .between = "\n",
    .before_name = "function<｜tool▁sep｜>",
    .after_name = "\n```json\n",
    .after_arguments = "\n```",
};

static const moe_call_syntax deepseek_v31 = {
    DEEPSEEK_TOKENS,       .between = "", .before_name = "", .after_name = "<｜tool▁sep｜>",
    .after_arguments = "",
};

static const moe_call_syntax dsml = {
    .form = MOE_CALL_TAGS,
    UNFRAMED,
    .gap = "",
    .first = "\n\n<｜DSML｜ calls>\n",
    .between = "\n",
    .last = "\n</｜DSML｜ calls>",
    .before_name = "<｜DSML｜ invoke name=\"",
    .after_name = "\">\n",
    .after_arguments = "</｜DSML｜ invoke>",
    .before_key = "<｜DSML｜ parameter name=\"",
    .before_text = "\" string=\"true\">",
    .before_json = "\" string=\"false\">",
    .after_value = "</｜DSML｜ parameter>\n",
    .triggers = {"<｜DSML｜"},
};

static const moe_call_syntax granite = {
    ONE_OBJECT("arguments"),
    UNFRAMED,
    .gap = "",
    .first = "<|tool_call|>[",
    .between = ", ",
    .last = "]",
    .triggers = {"<|tool_call|>", "<tool_call>"},
    .other_first = "<tool_call>[",
    .response_tags = true,
};

static const moe_call_syntax llama3 = {
    ONE_OBJECT("parameters"),
    UNFRAMED,
    .gap = "\n",
    .first = "",
    .between = "; ",
    .last = "",
    .other_first = "<|python_tag|>",
};

const moe_call_syntax *moe_call_syntax_in(const char *source, size_t length) {
    // The first that fits counts.
    static const struct {
        const char *signs[2];
        const moe_call_syntax *syntax;
    } families[] = {
        {{"｜DSML｜", ""}, &dsml},
        {{"<｜tool▁calls▁begin｜>", "```json"}, &deepseek_v3},
        {{"<｜tool▁calls▁begin｜>", ""}, &deepseek_v31},
        {{"<tool_call>", "<function="}, &qwen_xml},
        {{"<|tool_call|>", ""}, &granite},
        {{"<tool_call>", ""}, &moe_hermes_syntax},
        {{"<|start_of_role|>", "tool"}, &granite},
        {{"<|start_header_id|>", "ipython"}, &llama3},
    };
    for (size_t i = 0; i < MOE_COUNT(families); i++) {
        const char *const *signs = families[i].signs;
        if (memmem(source, length, signs[0], strlen(signs[0])) &&
            memmem(source, length, signs[1], strlen(signs[1])))
            return families[i].syntax;
    }
    return NULL;
}

static void write_tags(const moe_call_syntax *syntax, json_object *arguments, moe_buffer *out) {
    json_object_object_foreach(arguments, key, value) {
        bool is_text = json_object_is_type(value, json_type_string);
        moe_buffer_printf(out, "%s%s%s", syntax->before_key, key,
                          is_text ? syntax->before_text : syntax->before_json);
        if (is_text)
            moe_buffer_append(out, moe_chat_string(value).data, moe_chat_string(value).length);
        else
            moe_chat_dump(out, value);
        moe_buffer_text(out, syntax->after_value);
    }
}

void moe_calls_write(const moe_call_syntax *syntax, json_object *calls, moe_buffer *out) {
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(calls, i));
        json_object *arguments = moe_json_get(function, "arguments");
        moe_buffer_printf(out, "%s%s%s%s%s", i ? syntax->between : syntax->first, syntax->open,
                          syntax->before_name, moe_json_text(function, "name"), syntax->after_name);
        if (syntax->form == MOE_CALL_TAGS)
            write_tags(syntax, arguments, out);
        else
            moe_chat_dump(out, arguments);
        moe_buffer_printf(out, "%s%s", syntax->after_arguments, syntax->close);
    }
    moe_buffer_text(out, syntax->last);
}
