// Template probing: finds out what a template does by trying it on small conversations. Templates
// throw on some of what clients send, and silently drop or move some more.
#pragma once

#include "chat/templates.h"

typedef enum {
    MOE_SHOWS_SYSTEM,
    MOE_SHOWS_LATE_SYSTEM, // where it stands
    MOE_SHOWS_TOOLS,
    MOE_SHOWS_CALLS,
    MOE_SHOWS_PARALLEL_CALLS,
    MOE_SHOWS_TEXT_BEFORE_CALLS, // in a message that has reasoning too
    MOE_SHOWS_RESULTS,
    MOE_SHOWS_RESULTS_WITHOUT_CALLS,
    MOE_ABILITIES,
} moe_ability;

// Remembers its answers. Set the first three members in a zeroed one.
typedef struct {
    const moe_chat_templates *templates;
    moe_error *error; // receives a lack of memory, after which an answer means nothing
    bool with_tools;
    bool hopeless; // the template has met a limit or a missing feature, and is not tried again
    bool known[MOE_ABILITIES], able[MOE_ABILITIES];
} moe_probe;

// What probes are made of: JSON text, with words that no template has.
#define MOE_PROBE_TOOL "probe_tool"
#define MOE_PROBE_KEY "probe_key" // with _1 and _2 a string; with _3 to _6 the other types
#define MOE_PROBE_ID "pr0be1d0"   // and a digit, since some templates insist on nine
#define MOE_PROBE_SAY(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define MOE_PROBE_CALL(digit, name, arguments)                                    \
    "{\"id\": \"" MOE_PROBE_ID digit "\", \"type\": \"function\", \"function\": " \
    "{\"name\": \"" name "\", \"arguments\": " arguments "}}"
#define MOE_PROBE_CALLS(reasoning, text, calls)                                                \
    "{\"role\": \"assistant\", \"reasoning_content\": \"" reasoning "\", \"content\": \"" text \
    "\", \"tool_calls\": [" calls "]}"

// The JSON of the one tool that a probe with tools has, in a list.
extern const char moe_probe_tools[];

// Replaces `prompt` with the rendering of some messages, without their brackets, and the members of
// chat_template_kwargs. False, with an empty prompt, if the template throws.
bool moe_probe_render(moe_probe *probe, const char *messages, const char *keywords,
                      moe_buffer *prompt);

bool moe_probe_shows(moe_probe *probe, moe_ability ability);
bool moe_probe_shows_role(moe_probe *probe, const char *role);
