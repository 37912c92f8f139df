#include "chat/probe.h"

#define PROPERTY(number, schema) \
    "\"" MOE_PROBE_KEY "_" number "\": {\"description\": \"\", \"type\": " schema "}"
#define INTEGERS "{\"type\": \"integer\"}"

// clang-format off
const char moe_probe_tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"" MOE_PROBE_TOOL "\", "
    "\"description\": \"\", \"parameters\": {\"type\": \"object\", \"required\": [], "
    "\"properties\": {"
    PROPERTY("1", "\"string\"") ","
    PROPERTY("2", "\"string\"") ","
    PROPERTY("3", "\"integer\"") ","
    PROPERTY("4", "\"boolean\"") ","
    PROPERTY("5", "\"array\", \"items\": " INTEGERS) ","
    PROPERTY("6", "\"object\", \"properties\": {}, \"additionalProperties\": " INTEGERS)
    "}}}}]";
// clang-format on

bool moe_probe_render(moe_probe *probe, const char *messages, const char *keywords,
                      moe_buffer *prompt) {
    moe_buffer_truncate(prompt, 0);
    if (probe->hopeless)
        return false;
    moe_buffer body = {0};
    moe_buffer_printf(&body, "{\"messages\": [%s], \"tools\": %s, \"chat_template_kwargs\": {%s}}",
                      messages, probe->with_tools ? moe_probe_tools : "null", keywords);
    moe_error error = {0};
    json_object *request = body.failed ? NULL : moe_json_parse(body.data, body.length, "", &error);
    bool rendered = request && moe_chat_prompt(probe->templates, request, prompt, &error);
    if (body.failed || error.status == MOE_ERROR_MEMORY)
        moe_fail_memory(probe->error);
    probe->hopeless = error.status == MOE_ERROR_UNSUPPORTED;
    if (!rendered)
        moe_buffer_truncate(prompt, 0);
    json_object_put(request);
    moe_buffer_free(&body);
    return rendered;
}

#define EARLY "EARLY_SIGN"
#define LATE "LATE_SIGN"
#define USER(text) MOE_PROBE_SAY("user", text)
#define EXCHANGE USER("?") "," MOE_PROBE_SAY("assistant", EARLY)
// The sign is an argument too, since some templates show an id in place of the name.
#define CALL(digit, sign) MOE_PROBE_CALL(digit, sign, "{\"" MOE_PROBE_KEY "_1\": \"" sign "\"}")
#define RESULT(digit, text)                                                                        \
    "{\"role\": \"tool\", \"tool_call_id\": \"" MOE_PROBE_ID digit "\", \"content\": \"" text "\"" \
    "}"

// Whether the conversation renders with `wanted` in it, after the early sign if it has one.
static bool renders_in_order(moe_probe *probe, const char *messages, const char *wanted) {
    moe_buffer prompt = {0};
    const char *start = moe_probe_render(probe, messages, "", &prompt) ? prompt.data : NULL;
    if (start && strstr(messages, EARLY))
        start = strstr(start, EARLY);
    bool shown = start && strstr(start, wanted);
    moe_buffer_free(&prompt);
    return shown;
}

bool moe_probe_shows(moe_probe *probe, moe_ability ability) {
    // clang-format off
    static const char *const conversations[MOE_ABILITIES] = {
        [MOE_SHOWS_SYSTEM] = MOE_PROBE_SAY("system", LATE) "," USER("?"),
        [MOE_SHOWS_LATE_SYSTEM] = EXCHANGE "," MOE_PROBE_SAY("system", LATE) "," USER("?"),
        [MOE_SHOWS_TOOLS] = USER("?"),
        [MOE_SHOWS_CALLS] = USER(EARLY) "," MOE_PROBE_CALLS("", "", CALL("1", LATE)) ","
            RESULT("1", "."),
        [MOE_SHOWS_PARALLEL_CALLS] = USER("?") ","
            MOE_PROBE_CALLS("", "", CALL("1", EARLY) "," CALL("2", LATE)) "," RESULT("1", "."),
        [MOE_SHOWS_TEXT_BEFORE_CALLS] = USER("?") ","
            MOE_PROBE_CALLS(".", EARLY, CALL("1", LATE)) "," RESULT("1", "."),
        // Arguments in a string suit every template, as they are parsed for one that throws.
        [MOE_SHOWS_RESULTS] = USER(EARLY) ","
            MOE_PROBE_CALLS("", "", MOE_PROBE_CALL("1", "f", "\"{}\"")) "," RESULT("1", LATE),
        [MOE_SHOWS_RESULTS_WITHOUT_CALLS] = USER(EARLY) "," RESULT("1", LATE),
    };
    // clang-format on
    if (!probe->known[ability])
        probe->able[ability] = renders_in_order(probe, conversations[ability],
                                                ability == MOE_SHOWS_TOOLS ? MOE_PROBE_TOOL : LATE);
    probe->known[ability] = true;
    return probe->able[ability];
}

bool moe_probe_shows_role(moe_probe *probe, const char *role) {
    moe_buffer messages = {0};
    moe_buffer_text(&messages, EXCHANGE ",{\"content\": \"" LATE "\", \"role\": ");
    moe_chat_quote(&messages, moe_slice_text(role));
    moe_buffer_text(&messages, "}," USER("?"));
    bool shown = messages.failed ? moe_fail_memory(probe->error)
                                 : renders_in_order(probe, messages.data, LATE);
    moe_buffer_free(&messages);
    return shown;
}
