// Finds out what a template can do by trying it on small conversations. Templates throw on some of
// what clients send, and silently drop or move some more.
#pragma once

#include "chat/format.h"

typedef enum {
    MOE_SHOWS_SYSTEM,
    MOE_SHOWS_LATE_SYSTEM, // where it stands
    MOE_SHOWS_TOOLS,
    MOE_SHOWS_CALLS,
    MOE_SHOWS_RESULTS,
    MOE_ABILITIES,
} moe_ability;

// Remembers its answers. Set the first three members in a zeroed one.
typedef struct {
    const moe_chat_format *format;
    moe_fault *fault; // receives a lack of memory, after which an answer means nothing
    bool with_tools;
    bool known[MOE_ABILITIES], able[MOE_ABILITIES];
} moe_probe;

bool moe_probe_shows(moe_probe *probe, moe_ability ability);
bool moe_probe_shows_role(const moe_probe *probe, const char *role);
bool moe_probe_takes_effort(const moe_probe *probe, const char *effort);
