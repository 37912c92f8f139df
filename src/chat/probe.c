#include "chat/probe.h"

#include <string.h>

#define SAY(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define EXCHANGE SAY("user", "?") "," SAY("assistant", "EARLY_SIGN")
#define CALL(name, arguments)                                                                  \
    SAY("user", "EARLY_SIGN")                                                                  \
    ",{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\", "  \
    "\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"arguments\": " arguments \
    "}}]}"
#define RESULT(text) \
    "{\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"" text "\"}"

// Whether the conversation renders, with LATE_SIGN in it, and after any EARLY_SIGN.
static bool attempt(const moe_probe *probe, const char *messages, const char *tool,
                    const char *effort) {
    moe_buffer body = {0}, prompt = {0};
    moe_buffer_printf(&body, "{\"messages\": [%s]", messages);
    if (probe->with_tools)
        moe_buffer_printf(&body,
                          ", \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"%s\", "
                          "\"description\": \"\", \"parameters\": {\"type\": \"object\", "
                          "\"properties\": {}}}}]",
                          tool);
    if (effort)
        moe_buffer_printf(&body,
                          ", \"chat_template_kwargs\": {\"enable_thinking\": true, "
                          "\"reasoning_effort\": \"%s\"}",
                          effort);
    moe_buffer_text(&body, "}");
    moe_fault fault = {0};
    json_object *request = body.failed ? NULL : moe_json_parse(body.data, body.length, "", &fault);
    bool shown = request && moe_chat_prompt(probe->format, request, &prompt, &fault) && prompt.data;
    if (shown) {
        const char *early = strstr(prompt.data, "EARLY_SIGN");
        shown = strstr(early ? early : prompt.data, "LATE_SIGN");
    }
    if (body.failed || fault.status == MOE_FAULT_MEMORY)
        moe_fail_memory(probe->fault);
    json_object_put(request);
    moe_buffer_free(&prompt);
    moe_buffer_free(&body);
    return shown;
}

bool moe_probe_shows(moe_probe *probe, moe_ability ability) {
    static const char *const conversations[MOE_ABILITIES] = {
        [MOE_SHOWS_SYSTEM] = SAY("system", "LATE_SIGN") "," SAY("user", "?"),
        [MOE_SHOWS_LATE_SYSTEM] = EXCHANGE "," SAY("system", "LATE_SIGN") "," SAY("user", "?"),
        [MOE_SHOWS_TOOLS] = SAY("user", "?"),
        [MOE_SHOWS_CALLS] = CALL("LATE_SIGN", "{}") "," RESULT("."),
        // Arguments in a string suit every template, as they are parsed for one that throws.
        [MOE_SHOWS_RESULTS] = CALL("f", "\"{}\"") "," RESULT("LATE_SIGN"),
    };
    if (!probe->known[ability])
        probe->able[ability] = attempt(probe, conversations[ability],
                                       ability == MOE_SHOWS_TOOLS ? "LATE_SIGN" : "f", NULL);
    probe->known[ability] = true;
    return probe->able[ability];
}

bool moe_probe_shows_role(const moe_probe *probe, const char *role) {
    moe_buffer messages = {0};
    moe_buffer_text(&messages, EXCHANGE ",{\"content\": \"LATE_SIGN\", \"role\": ");
    moe_chat_quote(&messages, (moe_slice){role, strlen(role)});
    moe_buffer_text(&messages, "}," SAY("user", "?"));
    bool shown =
        messages.failed ? moe_fail_memory(probe->fault) : attempt(probe, messages.data, "f", NULL);
    moe_buffer_free(&messages);
    return shown;
}

bool moe_probe_takes_effort(const moe_probe *probe, const char *effort) {
    return attempt(probe, SAY("user", "LATE_SIGN"), "f", effort);
}
