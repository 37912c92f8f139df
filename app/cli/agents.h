// How each coding agent is pointed at a server: by its environment and its command line alone, so
// that none of the user's config files changes.
#pragma once

#include <json-c/json.h>
#include <stddef.h>

#define AGENT_NAMES "claude|codex|aider"

typedef struct {
    const char *url, *key, *model;
    size_t context;
} endpoint;

typedef struct {
    json_object *variables; // an object of strings
    json_object *words;     // a list of them, after the program's name
} invocation;

typedef struct {
    const char *name, *install; // its program, and the command that installs it
    size_t least_context;       // that leaves room to work beside its own instructions
    void (*point)(const endpoint *server, invocation *call);
} coding_agent;

// One of AGENT_NAMES.
const coding_agent *agent_named(const char *name);
