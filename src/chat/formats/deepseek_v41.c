// DeepSeek V4.1, whose first checkpoints come without a template. This one gives the prompts of
// DeepSeek's API, and the marks are inferred from it as from any other.
#include "chat/format.h"

// Thinking is on unless turned off. Earlier turns keep their reasoning only if there are tools.
static const char settings[] =
    "{% set think = enable_thinking if enable_thinking is defined else thinking if thinking is "
    "defined else thinking_mode == 'thinking' if thinking_mode is defined else "
    "reasoning_effort is undefined or reasoning_effort != 'none' %}"
    "{% set effort = reasoning_effort | default('high') %}"
    "{% set effort = {'minimal': 50, 'low': 50, 'medium': 75, 'high': 75, 'xhigh': 75, "
    "'max': 100}.get(effort, effort) %}"
    "{% if think and not (effort is integer and 1 <= effort <= 100) %}"
    "{{ raise_exception('reasoning_effort must be none, minimal, low, medium, high, xhigh, max "
    "or from 1 to 100') }}{% endif %}"
    "{% set ns = namespace(query=-1, keep=tools or drop_thinking is false, before='') %}"
    "{% for m in messages %}"
    "{% if m.role in ('user', 'tool') or (m.role in ('system', 'developer') and not loop.first) %}"
    "{% set ns.query = loop.index0 %}{% endif %}"
    "{% set ns.keep = ns.keep or m.tools %}"
    "{% endfor %}";

// The wording is what the model was trained on.
static const char tool_list[] =
    "{% macro describe(tools) %}{% if tools %}{{ '\\n\\n' }}"
    "## Tools\n\n"
    "You have access to a set of tools to help answer the user's question. You can invoke tools by "
    "writing a \"<｜DSML｜ calls>\" block like the following:\n\n"
    "<｜DSML｜ calls>\n"
    "<｜DSML｜ invoke name=\"$TOOL_NAME\">\n"
    "<｜DSML｜ parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE"
    "</｜DSML｜ parameter>\n"
    "...\n"
    "</｜DSML｜ invoke>\n"
    "<｜DSML｜ invoke name=\"$TOOL_NAME2\">\n"
    "...\n"
    "</｜DSML｜ invoke>\n"
    "</｜DSML｜ calls>\n\n"
    "String parameters should be specified as is and set `string=\"true\"`. For all other types "
    "(numbers, booleans, arrays, objects), pass the value in JSON format and set "
    "`string=\"false\"`.\n\n"
    "If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning "
    "inside <think>...</think> BEFORE any tool calls or final response.\n\n"
    "Otherwise, output directly after </think> with tool calls or final response.\n\n"
    "### Available Tool Schemas\n\n"
    "{% for tool in tools %}{{ (tool.function or tool) | tojson }}\n{% endfor %}{{ '\\n' }}"
    "You MUST strictly follow the above defined tool name and parameter schemas to invoke tool "
    "calls.\n"
    "{% endif %}{% endmacro %}"
    "{% set wants_json = response_format and response_format.type.startswith('json') %}"
    "{% macro require_json() %}{% if wants_json %}{{ '\\n\\n' }}## Response Format:\n\n"
    "You MUST strictly adhere to the following schema to reply:\n"
    "{{ (response_format.json_schema.schema if response_format.json_schema else response_format) "
    "| tojson }}{% endif %}{% endmacro %}";

static const char call_list[] =
    "{% macro write(calls) %}{% if calls %}{{ '\\n\\n' }}<｜DSML｜ calls>\n"
    "{% for call in calls %}{% set function = call.function or call %}"
    "<｜DSML｜ invoke name=\"{{ function.name }}\">\n"
    "{% for key, value in function.arguments | items %}"
    "<｜DSML｜ parameter name=\"{{ key }}\" string=\"{{ (value is string) | tojson }}\">"
    "{{ value if value is string else value | tojson }}</｜DSML｜ parameter>\n"
    "{% else %}{{ '\\n' }}{% endfor %}"
    "</｜DSML｜ invoke>\n"
    "{% endfor %}</｜DSML｜ calls>{% endif %}{% endmacro %}";

// Adding to a string throws on a list of parts, which is then joined.
static const char turns[] =
    "<｜begin▁of▁sentence｜>"
    "{% set opens = messages[0].role in ('system', 'developer') %}"
    "{% if think or opens or tools or wants_json %}<｜System｜>{% endif %}"
    "{% if think %}Reasoning Effort: {{ effort }} (range 1-100, the higher the value, the more "
    "thorough the reasoning)\n\n{% endif %}"
    "{% if not opens %}{{ describe(tools) }}{{ require_json() }}{% endif %}"
    "{% for m in messages %}"
    "{% set content = '' + (m.content or '') %}"
    "{% if m.role in ('system', 'developer') %}"
    "{{ '' if loop.first else '<｜System｜>' }}{{ content }}"
    "{{ describe(m.tools or (loop.first and tools)) }}{{ require_json() if loop.first }}"
    "{% elif m.role in ('user', 'tool') %}"
    "{{ '\\n\\n' if ns.before in ('user', 'tool') else '<｜User｜>' }}"
    "{{ content if m.role == 'user' else '<tool_result>' + content + '</tool_result>' }}"
    "{% elif m.role == 'latest_reminder' %}<｜latest_reminder｜>{{ content }}"
    "{% elif m.role == 'assistant' %}<｜Assistant｜>"
    "{% if think and (ns.keep or loop.index0 > ns.query) %}"
    "<think>{{ m.reasoning_content or '' }}{% endif %}"
    "</think>{{ content }}{{ write(m.tool_calls) }}<｜end▁of▁sentence｜>"
    "{% else %}{{ raise_exception('unknown role: ' + m.role) }}{% endif %}"
    "{% set ns.before = m.role %}"
    "{% endfor %}"
    "{% if add_generation_prompt and ns.before != 'assistant' %}"
    "<｜Assistant｜>{{ '<think>' if think else '</think>' }}{% endif %}";

static void write_template(moe_buffer *source) {
    moe_buffer_printf(source, "%s%s%s%s", settings, tool_list, call_list, turns);
}

static const moe_built_in_template template = {
    .name = "moestream for DeepSeek V4.1",
    .model_types = {"deepseek_v41", "deepseek_v41_text"},
    .write = write_template,
    .variables = {"thinking_mode", "reasoning_effort", "response_format"},
    .part_separator = "\n\n",
};

const moe_chat_format moe_deepseek_v41_format = {.built_in = &template};
