#include "agents.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "report.h"

// A prompt can take hours from a slow disk, and the server says when it has failed.
enum { PATIENCE_SECONDS = 24 * 3600 };

static json_object *__attribute__((format(printf, 1, 2))) formatted(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    json_object *string = needed(length < 0 ? NULL : json_object_new_string(text));
    free(text);
    return string;
}

static void add_option(invocation *call, const char *name, json_object *value) {
    append(call->words, formatted("%s", name));
    if (value)
        append(call->words, value);
}

static const char *json_of(json_object *value) {
    return needed_text(json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
}

static void point_claude(const endpoint *server, invocation *call) {
    static const char *const models[] = {"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
                                         "ANTHROPIC_DEFAULT_SONNET_MODEL",
                                         "ANTHROPIC_DEFAULT_HAIKU_MODEL"};
    static const char *const timeouts[] = {"API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"};
    static const char *const providers[] = {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX",
                                            "CLAUDE_CODE_USE_FOUNDRY"};
    // A key in ANTHROPIC_API_KEY would have to be approved, and the answer be saved.
    put_text(call->variables, "ANTHROPIC_AUTH_TOKEN", server->key);
    put_text(call->variables, "ANTHROPIC_API_KEY", "");
    put_text(call->variables, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");

    // The rest goes into --settings, since the `env` of the user's settings beats the environment.
    json_object *settings = new_object(), *env = put_object(settings, "env");
    put_text(env, "ANTHROPIC_BASE_URL", server->url);
    for (size_t i = 0; i < MOE_COUNT(providers); i++)
        put_text(env, providers[i], "0");
    for (size_t i = 0; i < MOE_COUNT(models); i++)
        put_text(env, models[i], server->model);
    for (size_t i = 0; i < MOE_COUNT(timeouts); i++)
        put(env, timeouts[i], formatted("%d", 1000 * PATIENCE_SECONDS));
    put(env, "CLAUDE_CODE_MAX_CONTEXT_TOKENS", formatted("%zu", server->context));
    // It keeps this much of the context free, and compacts when that is no longer possible.
    put(env, "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
        formatted("%zu", moe_min(server->context / 4, 32000)));
    // That mode has Anthropic's servers check each command.
    put_text(put_object(settings, "permissions"), "disableAutoMode", "disable");
    add_option(call, "--settings", formatted("%s", json_of(settings)));
    json_object_put(settings);
}

// A JSON string is a TOML string too.
static void add_codex_text(invocation *call, const char *key, json_object *text) {
    add_option(call, "-c", formatted("%s=%s", key, json_of(text)));
    json_object_put(text);
}

static void point_codex(const endpoint *server, invocation *call) {
    put_text(call->variables, "MOESTREAM_API_KEY", server->key);
    add_codex_text(call, "model", formatted("%s", server->model));
    add_codex_text(call, "model_provider", formatted("moestream"));
    add_option(call, "-c",
               formatted("model_providers.moestream={name=\"moestream\",base_url=\"%s/v1\","
                         "wire_api=\"responses\",env_key=\"MOESTREAM_API_KEY\","
                         "stream_idle_timeout_ms=%d}",
                         server->url, 1000 * PATIENCE_SECONDS));
    add_option(call, "-c", formatted("model_context_window=%zu", server->context));
    add_option(call, "-c",
               formatted("model_auto_compact_token_limit=%zu", server->context / 5 * 4));
}

// By Ollama's API, since only there does it ask for the context.
static void point_aider(const endpoint *server, invocation *call) {
    static const char *const models[] = {"--model", "--weak-model", "--editor-model"};
    put_text(call->variables, "OLLAMA_API_BASE", server->url);
    put_text(call->variables, "OLLAMA_API_KEY", server->key);
    put_text(call->variables, "LITELLM_LOCAL_MODEL_COST_MAP", "True");
    for (size_t i = 0; i < MOE_COUNT(models); i++)
        add_option(call, models[i], formatted("ollama_chat/%s", server->model));
    add_option(call, "--timeout", formatted("%d", PATIENCE_SECONDS));
}

const coding_agent *agent_named(const char *name) {
    static const coding_agent AGENTS[] = {
        {"claude", "npm install -g @anthropic-ai/claude-code", 49152, point_claude},
        {"codex", "npm install -g @openai/codex", 16384, point_codex},
        {"aider", "pipx install aider-chat", 4096, point_aider},
    };
    const coding_agent *found = AGENTS;
    while (found + 1 < AGENTS + MOE_COUNT(AGENTS) && strcmp(found->name, name) != 0)
        found++;
    return found;
}
