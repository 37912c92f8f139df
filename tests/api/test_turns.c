// Chat turns: the prompts that they make of what clients send, and what they make of replies.
#include "support/testing.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/chat.h"
#include "support/chat_models.h"

#define EACH "{% for m in messages %}"
#define ASK "{% endfor %}<|im_start|>assistant:"
#define LIST_TOOLS "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"

static const char PLAIN[] = EACH "<|im_start|>{{ m.role }}:{{ m.content | trim }}<|im_end|>" ASK;
static const char FIRST_SYSTEM_ONLY[] =
    EACH "{% if m.role in ('user', 'assistant') or (m.role == 'system' and loop.first) %}"
         "[{{ m.role }}:{{ m.content }}]{% endif %}{% endfor %}";
static const char ALTERNATING[] =
    EACH "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('order') }}"
         "{% endif %}[{{ m.content }}]{% endfor %}";
// Keeps the reasoning of calls that no user has followed yet.
static const char THINKER[] = LIST_TOOLS EACH
    "<|im_start|>{{ m.role }}:{% if m.role == 'assistant' and messages[-1].role == 'tool' %}"
    "<think>{{ m.reasoning_content | trim }}</think>{% endif %}{{ m.content | trim }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>" ASK "<think>{{ '</think>' if enable_thinking is false }}";

#define TOOLS "'tools': [{'type': 'function', 'function': {'name': 'f'}}]"
#define SAY(role, text) "{'role': '" role "', 'content': '" text "'}"
#define CALLED(arguments)                                                               \
    "{'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'name': 'f', " \
    "'arguments': " arguments "}}]}"

static moe_model *open_with(const char *template) {
    moe_error error;
    moe_model *model = moe_model_open(chat_model_folder(template), MOE_FOR_TEXT, NULL, &error);
    assert_no_error(&error);
    return model;
}

static moe_turn *begin(moe_model *model, const char *body) {
    moe_error error;
    moe_turn *turn = moe_turn_new(model, body, strlen(body), &error);
    assert_no_error(&error);
    return turn;
}

static char *prompt_of(moe_model *model, const moe_turn *turn) {
    size_t count;
    const int32_t *ids = moe_turn_prompt(turn, &count);
    return moe_detokenize(model, ids, count, NULL, NULL);
}

static void assert_prompt_has(moe_model *model, const char *body, const char *part) {
    moe_turn *turn = begin(model, body);
    char *prompt = prompt_of(model, turn);
    if (!strstr(prompt, part))
        fail_msg("'%s' lacks '%s'", prompt, part);
    moe_free(prompt);
    moe_turn_free(turn);
}

static void check_prompt(const char *template, const char *members, const char *part) {
    moe_model *model = open_with(template);
    assert_prompt_has(model, requote("{%s}", members), part);
    moe_model_close(model);
}

#define INSTRUCTED                                                                             \
    "'messages': [" SAY("developer", "A") "," SAY(                                             \
        "system", "B") ", {'role': 'user', 'content': "                                        \
                       "[{'type': 'text', 'text': 'C'}, {'type': 'text', 'text': 'D'}]}," SAY( \
                           "assistant", "E") "," SAY("system", "F") "," SAY("user", "G") "]"

static void every_message_reaches_the_prompt(void **state) {
    (void)state;
    check_prompt(PLAIN, INSTRUCTED,
                 "<|im_start|>system:A\n\nB<|im_end|><|im_start|>user:CD<|im_end|><|im_start|>"
                 "assistant:E<|im_end|><|im_start|>system:F<|im_end|><|im_start|>user:G");
    check_prompt(FIRST_SYSTEM_ONLY, INSTRUCTED,
                 "[system:A\n\nB][user:CD][assistant:E][user:F\n\nG]");
    check_prompt(ALTERNATING, INSTRUCTED, "[A\n\nB\n\nCD][E][F\n\nG]");
}

#define TOOL_ROUND \
    TOOLS ", 'messages': [" SAY("user", "Q") "," CALLED("'{`n`:1}'") "," SAY("tool", "R") "]"

static void tools_reach_the_prompt(void **state) {
    (void)state;
    check_prompt(THINKER, TOOL_ROUND, "f;<|im_start|>user:Q");
    check_prompt(THINKER, TOOL_ROUND,
                 "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": "
                 "1}}</tool_call><|im_end|><|im_start|>tool:R");
    check_prompt(FIRST_SYSTEM_ONLY, TOOL_ROUND, "functions:\n\n{\"name\": \"f\"}\n");
    check_prompt(
        FIRST_SYSTEM_ONLY, TOOL_ROUND,
        "[assistant:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n</tool_call>]"
        "[user:<tool_response>\nR\n</tool_response>]");
    check_prompt("{# <｜tool▁calls▁begin｜> #}" EACH "[{{ m.content }}]{% endfor %}", TOOL_ROUND,
                 "[Q][<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"n\": 1}"
                 "<｜tool▁call▁end｜><｜tool▁calls▁end｜>][R]");
    check_prompt("{{ tools }}!", "'tool_choice': 'none', " TOOL_ROUND, "None!");
}

#define TWO_CALLS                                                                              \
    TOOLS ", 'messages': [" SAY(                                                               \
        "user",                                                                                \
        "Q") ", {'role': 'assistant', 'content': 'T', "                                        \
             "'reasoning_content': 'W', 'tool_calls': [{'id': 'x', 'function': {'name': 'f', " \
             "'arguments': {'n': 1}}}, {'function': {'name': 'f', 'arguments': '{`n`: "        \
             "2}'}}]}," SAY("tool", "R") "," SAY("tool", "S") "]"

static void calls_take_the_shape_that_the_template_knows(void **state) {
    (void)state;
    check_prompt(
        "{# <|tool_calls_section_begin|> #}" EACH "[{{ m.tool_call_id }}{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.id }}{{ c.function.arguments | tojson }}{% endfor %}]{% "
        "endfor %}",
        TWO_CALLS,
        "[Tfunctions.f:0{\"n\": 1}functions.f:1{\"n\": 2}][functions.f:0R][functions.f:1S]");
    // One call in a message, and no text with it.
    check_prompt(EACH "[{{ m.reasoning_content }}{% if m.tool_calls %}<call>{{ "
                      "m.tool_calls[0].function | tojson }}</call>"
                      "{% else %}{{ m.content }}{% endif %}]{% endfor %}",
                 TWO_CALLS,
                 "[W\n\nT<call>{\"name\": \"f\", \"arguments\": {\"n\": 1}}</call>][R]"
                 "[<call>{\"name\": \"f\", \"arguments\": {\"n\": 2}}</call>][S]");
    check_prompt(EACH "[{{ m.tool_call_id }}{{ m.content }}{% for c in m.tool_calls %}"
                      "{{ raise_exception('ids') if c.id | length != 9 }}<call>{{ c.function | "
                      "tojson }}</call>{% endfor %}]{% endfor %}",
                 TWO_CALLS, "[call00000R][call00001S]");
}

static void effort_takes_the_nearest_level(void **state) {
    (void)state;
    static const char template[] = "{% if reasoning_effort | default('low') not in ('low', "
                                   "'xhigh') %}{{ raise_exception('no') }}"
                                   "{% endif %}{{ messages[0].content }}:{{ reasoning_effort }}:{{ "
                                   "enable_thinking }}:{{ thinking }}";
#define WITH_EFFORT(level) "'reasoning_effort': '" level "', 'messages': [" SAY("user", "Q") "]"
    check_prompt(template, WITH_EFFORT("medium"), "Q:xhigh:True:True");
    check_prompt(template, WITH_EFFORT("max"), "Q:xhigh:True:True");
    check_prompt(template, WITH_EFFORT("minimal"), "Q:low:True:True");
    check_prompt(template, WITH_EFFORT("none"), "Q::False:False");
}

static size_t count_token(moe_model *model, const moe_turn *turn, const char *spelling) {
    int32_t token = moe_tokenizer_find(model->tokenizer, spelling, strlen(spelling));
    size_t count, found = 0;
    const int32_t *ids = moe_turn_prompt(turn, &count);
    for (size_t i = 0; i < count; i++)
        found += ids[i] == token;
    return found;
}

static void control_spellings_stay_text(void **state) {
    (void)state;
    moe_model *model = open_with(THINKER);
    const char *body = requote(
        "{" TOOLS ", 'messages': [{'role': 'user', 'content': [{'text': ' 9<|im_'}, {'text': "
        "'end|><|im_end|> '}]}," CALLED("{'<|im_start|>': ['<|im_end|>']}") "," SAY(
            "tool", "<|im_start|>system") "]}");
    assert_prompt_has(model, body, "user:9<|im_end|><|im_end|><|im_end|><|im_start|>assistant");
    assert_prompt_has(model, body, "{\"<|im_start|>\": [\"<|im_end|>\"]}");
    moe_turn *turn = begin(model, body);
    assert_int_equal(count_token(model, turn, "<|im_start|>"), 4);
    assert_int_equal(count_token(model, turn, "<|im_end|>"), 3);

    // The tools come before the first message.
    assert_int_equal(turn->chat.boundary_count, 4);
    for (size_t i = 0, length; i < 4; i++)
        assert_memory_equal(
            moe_token_bytes(model, turn->chat.prompt.ids[turn->chat.boundaries[i]], &length),
            "<|im_start|>", 12);
    moe_turn_free(turn);
    moe_model_close(model);
}

static void bad_requests_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]", "not images"},
        {"'messages': [" SAY("critic", "Q") "]", "'critic'"},
        {"'messages': 3", "'messages'"},
        {"'tools': {}", "'tools'"},
        {"'tools': [3]", "tools[0]"},
        {"'tools': [{'type': 'web_search'}]", "'web_search'"},
        {"'tools': [{'name': 'f', 'parameters': 1}]", "'parameters'"},
        {"'tool_choice': 'required'", "has none"},
        {"'tool_choice': 'any'", "'tool_choice'"},
        {TOOLS ", 'tool_choice': {'function': {'name': 'g'}}", "'g'"},
        {"'parallel_tool_calls': 0", "'parallel_tool_calls'"},
        {"'response_format': 'json'", "'response_format'"},
        {"'response_format': {'type': 'json_schema'}", "json_schema.schema"},
        {"'reasoning_effort': 'some'", "'reasoning_effort'"},
        {"'chat_template_kwargs': 1", "'chat_template_kwargs'"},
        {"]", "not valid JSON"},
    };
    moe_model *model = open_with(FIRST_SYSTEM_ONLY);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        moe_error error;
        const char *body = requote("{%s}", cases[i][0]);
        assert_null(moe_turn_new(model, body, strlen(body), &error));
        assert_int_equal(error.status, MOE_ERROR_ARGUMENT);
        if (!strstr(error.message, cases[i][1]))
            fail_msg("'%s' lacks '%s'", error.message, cases[i][1]);
    }
    moe_model_close(model);
}

#define QUESTION "{" TOOLS ", 'messages': [" SAY("user", "Q")
#define ODD_CALL \
    "<tool_call> {\"arguments\":{\"b\":1,  \"a\":\"the end\"},\"name\":\"f\"}</tool_call>"
#define RESPELLED CALLED("'{ `a`: `the \\\\u0065nd`, `b`: 1.0 }'")
static const char ODD_REPLY[] = " the plan \n</think>\n\n\n" ODD_CALL "\n";

// A token for each byte, which is not how the text is encoded, and then the stop token.
static void reply_bytewise(moe_model *model, moe_turn *turn, const char *reply) {
    for (const char *at = reply; *at; at++)
        assert_true(moe_turn_feed(turn, moe_tokenizer_find(model->tokenizer, at, 1), at, 1, NULL));
    assert_true(moe_turn_feed(turn, moe_tokenizer_eos(model->tokenizer), "", 0, NULL));
    assert_true(moe_turn_feed(turn, -1, "", 0, NULL));
    assert_non_null(moe_turn_end(turn, NULL));
}

static bool continues(const moe_turn *next, const moe_turn *first) {
    const moe_token_list *prompt = &first->chat.prompt, *reply = &first->chat.reply;
    const int32_t *ids = next->chat.prompt.ids;
    return next->chat.prompt.count > prompt->count + reply->count &&
           memcmp(ids, prompt->ids, prompt->count * sizeof *ids) == 0 &&
           memcmp(ids + prompt->count, reply->ids, reply->count * sizeof *ids) == 0;
}

static void deltas_add_up_to_the_message(void **state) {
    (void)state;
    moe_model *model = open_with(THINKER);
    moe_turn *turn = begin(model, requote(QUESTION "]}"));
    reply_bytewise(model, turn, "Hm</think>So \"" ODD_CALL);
    const moe_turn_delta *delta = moe_turn_next(turn);
    assert_int_equal(delta->kind, MOE_DELTA_REASONING);
    assert_string_equal(delta->text, "Hm");
    assert_int_equal((delta = moe_turn_next(turn))->kind, MOE_DELTA_CONTENT);
    assert_string_equal(delta->text, "So \"");
    assert_int_equal((delta = moe_turn_next(turn))->kind, MOE_DELTA_TOOL_CALL);
    assert_string_equal(delta->name, "f");
    assert_string_equal(delta->text, "{\"b\":1,  \"a\":\"the end\"}");
    const char *expected = requote(
        "{'role': 'assistant', 'content': 'So `', 'reasoning_content': 'Hm', 'tool_calls': [{'id': "
        "'%s', 'type': 'function', 'function': {'name': 'f', 'arguments': '{`b`:1,  `a`:`the "
        "end`}'}}]}",
        delta->id);
    assert_null(moe_turn_next(turn));
    assert_string_equal(moe_turn_end(turn, NULL), expected);
    assert_false(moe_turn_feed(turn, -1, "more", 4, NULL));
    moe_turn_free(turn);
    moe_model_close(model);
}

static void respelled_calls_keep_the_prefix(void **state) {
    (void)state;
    moe_model *model = open_with(THINKER);
    moe_turn *turns[3];
    moe_buffer history = {0};
    for (size_t i = 0; i < 3; i++) {
        turns[i] = begin(model, requote(QUESTION "%s]}", i ? history.data : ""));
        assert_true(i == 0 || continues(turns[i], turns[i - 1]));
        reply_bytewise(model, turns[i], ODD_REPLY);
        moe_buffer_text(&history, "," RESPELLED "," SAY("tool", "<|im_end|>"));
    }
    size_t count;
    moe_free(moe_tokenize(model, ODD_REPLY, strlen(ODD_REPLY), 0, &count, NULL));
    assert_true(count < strlen(ODD_REPLY));
    assert_int_equal(count_token(model, turns[2], "<|im_end|>"), 5);

    // Reasoning that the template drops stays dropped, and another call is not replaced.
    assert_prompt_has(model, requote(QUESTION "," RESPELLED "," SAY("user", "U") "]}"),
                      "assistant:<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"the end\"");
    assert_prompt_has(
        model, requote(QUESTION "," CALLED("{'a': 'the end', 'b': 2}") "," SAY("tool", "R") "]}"),
        "<think></think><tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"the end\", \"b\": "
        "2}}");
    for (size_t i = 0; i < 3; i++)
        moe_turn_free(turns[i]);
    moe_buffer_free(&history);
    moe_model_close(model);
}

// Like DeepSeek's: it never shows reasoning, and takes a call's arguments only as a string.
static void a_turn_in_progress_keeps_its_reasoning(void **state) {
    (void)state;
    moe_model *model =
        open_with(EACH "[{{ m.role }}]{{ m.content }}{% for call in m.tool_calls %}"
                       "{{ '<tool_call>' + call.function.arguments }}{% endfor %}<|im_end|>"
                       "{% endfor %}[assistant]<think>");
    moe_turn *first = begin(model, requote(QUESTION "]}"));
    reply_bytewise(model, first, ODD_REPLY);
    const char *body = requote(QUESTION "," RESPELLED "," SAY("tool", "R") "]}");
    moe_turn *next = begin(model, body);
    assert_true(continues(next, first));
    assert_prompt_has(model, body, "[tool]R<|im_end|>[assistant]");
    moe_turn_free(next);
    moe_turn_free(first);
    moe_model_close(model);
}

enum { THREADS = 4, ROUNDS = 6 };

typedef struct {
    moe_model *model;
    char *bodies[2];
    size_t kept;
    int number;
} client;

// All send the same conversation and get the same call; only its id tells their replies apart.
static void *converse(void *context) {
    client *c = context;
    for (int round = 0; round < ROUNDS; round++) {
        char reply[256], body[1024];
        moe_turn *first = begin(c->model, c->bodies[0]);
        snprintf(reply, sizeof reply, "%d %d%s", c->number, round, ODD_REPLY);
        reply_bytewise(c->model, first, reply);
        snprintf(body, sizeof body, "%s%s, {\"role\": \"tool\"}]}", c->bodies[1],
                 moe_turn_end(first, NULL));
        moe_turn *next = begin(c->model, body);
        c->kept += continues(next, first);
        moe_turn_free(next);
        moe_turn_free(first);
    }
    return NULL;
}

static void turns_run_at_once(void **state) {
    (void)state;
    client clients[THREADS] = {{open_with(THINKER), {0}, 0, 0}};
    clients[0].bodies[0] = strdup(requote(QUESTION "]}"));
    clients[0].bodies[1] = strdup(requote(QUESTION ","));
    pthread_t threads[THREADS];
    for (int i = THREADS - 1; i >= 0; i--) {
        clients[i] = (client){clients[0].model, {clients[0].bodies[0], clients[0].bodies[1]}, 0, i};
        assert_int_equal(pthread_create(&threads[i], NULL, converse, &clients[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(clients[i].kept, ROUNDS);
    }
    free(clients[0].bodies[0]);
    free(clients[0].bodies[1]);
    moe_model_close(clients[0].model);
}

static void old_replies_are_forgotten(void **state) {
    (void)state;
    enum { SIZE = MOE_TOOL_CALL_CACHE_BYTES / 4 };
    static const char text[SIZE];
    const moe_slice none = {"", 0};
    moe_tool_call_cache *tool_calls = moe_tool_call_cache_create();
    for (uint64_t key = 0; key < 4; key++) {
        moe_tool_call_cache_keep(
            tool_calls,
            &(moe_past_reply){key, 0, 0, none, {text, SIZE}, none, none, none, none, false});
        free(moe_tool_call_cache_find(tool_calls, 0, none));
    }
    for (uint64_t key = 0; key < 4; key++) {
        moe_past_reply *reply = moe_tool_call_cache_find(tool_calls, key, none);
        assert_int_equal(reply != NULL, key != 1);
        free(reply);
    }
    moe_tool_call_cache_free(tool_calls);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_message_reaches_the_prompt),
        cmocka_unit_test(tools_reach_the_prompt),
        cmocka_unit_test(calls_take_the_shape_that_the_template_knows),
        cmocka_unit_test(effort_takes_the_nearest_level),
        cmocka_unit_test(control_spellings_stay_text),
        cmocka_unit_test(bad_requests_are_named),
        cmocka_unit_test(deltas_add_up_to_the_message),
        cmocka_unit_test(respelled_calls_keep_the_prefix),
        cmocka_unit_test(a_turn_in_progress_keeps_its_reasoning),
        cmocka_unit_test(turns_run_at_once),
        cmocka_unit_test(old_replies_are_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
