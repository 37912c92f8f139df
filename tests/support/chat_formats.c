#include "support/chat_formats.h"

#include "chat/inference.h"
#include "support/testing.h"

#define CHAT(reasoning, first, call, between, last)                                                \
    "{% for m in messages %}<|im_start|>{{ m.role }}:" reasoning "{{ m.content }}"                 \
    "{% if m.tool_calls %}" first "{% for item in m.tool_calls %}{% set c = item.function %}" call \
    "{% if not loop.last %}" between "{% endif %}{% endfor %}" last "{% endif %}<|im_end|>"        \
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
#define EACH(argument) "{% for k, v in c.arguments | items %}" argument "{% endfor %}"
#define BARE "{{ v if v is string else v | tojson }}"
#define COMMA "{{ '' if loop.last else ',' }}"
// For a format that is written by hand.
#define SIGNS(signs) "{# " signs " #}" CHAT("", "", "", "", "")

// clang-format off
static const char *const templates[SAMPLE_FORMATS] = {
    [NO_TOOLS] = SIGNS(""),
    [HERMES] = CHAT("", "", "<tool_call>\n{{ c | tojson }}\n</tool_call>", "{{ '\\n' }}", ""),
    [XML] = CHAT("", "",
                 "<tool_call>\n<function={{ c.name }}>\n"
                 EACH("<parameter={{ k }}>\n" BARE "\n</parameter>\n") "</function>\n</tool_call>",
                 "{{ '\\n' }}", ""),
    [V3] = SIGNS("<｜tool▁calls▁begin｜>```json"),
    [V31] = SIGNS("<｜tool▁calls▁begin｜>"),
    [DSML] = CHAT("", "<｜DSML｜ calls>\n",
                  "<｜DSML｜ invoke name=\"{{ c.name }}\">\n"
                  EACH("<｜DSML｜ parameter name=\"{{ k }}\" string=\"{{ (v is string) | tojson }}\">"
                       BARE "</｜DSML｜ parameter>\n") "</｜DSML｜ invoke>\n",
                  "", "</｜DSML｜ calls>"),
    [GRANITE] = SIGNS("<|tool_call|>"),
    [LLAMA] = "{# <|start_header_id|>ipython #}"
              CHAT("", "", "{{ {'name': c.name, 'parameters': c.arguments} | tojson }}", "; ", ""),
    [GLM] = CHAT("", "",
                 "<tool_call>{{ c.name }}"
                 EACH("<arg_key>{{ k }}</arg_key><arg_value>" BARE "</arg_value>") "</tool_call>",
                 "", ""),
    [GEMMA] = CHAT("{% if m.reasoning_content %}<|channel>thought\n{{ m.reasoning_content }}\n"
                   "<channel|>{% endif %}", "",
                   "<|tool_call>call:{{ c.name + '{' }}"
                   EACH("{{ k }}:{{ '<|\"|>' + v + '<|\"|>' if v is string else v | tojson }}" COMMA)
                   "}<tool_call|>", "", ""),
    [PYTHON] = CHAT("", "<|tool_call_start|>[",
                    "{{ c.name }}(" EACH("{{ k }}={{ v | tojson }}" COMMA) ")", ", ",
                    "]<|tool_call_end|>"),
    [KIMI] = SIGNS("<|tool_calls_section_begin|>"),
    [HARMONY] = "{# <|channel|>analysis<|message|> #}{{ messages[-1].content }}<|start|>assistant",
    [WORDS] = CHAT("{% if m.reasoning_content %}◁hm▷{{ m.reasoning_content }}◁/hm▷{% endif %}", "",
                   "Action: {{ c.name }}\nInput: {{ c.arguments | tojson }}", "{{ '\\n' }}", ""),
    [NAME_LAST] = CHAT("", "", "```tool\n{{ c | tojson(sort_keys=true) }}\n```", "{{ '\\n' }}", ""),
};
// clang-format on

static moe_chat_templates *opened[SAMPLE_FORMATS];

const char *sample_chat_template(sample_format which) {
    return templates[which];
}

const moe_chat_format *sample_chat_format(sample_format which) {
    moe_error error = {0};
    if (!opened[which])
        opened[which] =
            moe_chat_templates_from_text("sample", templates[which], NULL, NULL, NULL, &error);
    assert_no_error(&error);
    const moe_reply_traits *traits = moe_chat_infer(opened[which], true, &error);
    assert_no_error(&error);
    assert_int_equal(traits->calls, which == NO_TOOLS ? MOE_CALLS_TAUGHT : MOE_CALLS_OWN);
    return &traits->format;
}

void free_sample_chat_formats(void) {
    for (size_t i = 0; i < SAMPLE_FORMATS; i++)
        moe_chat_templates_close(opened[i]);
}
