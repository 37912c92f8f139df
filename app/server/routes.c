#include "routes.h"

#include "base/numbers.h"
#include "ollama_pull.h"
#include "page_files.h"

static void answer_page(exchange *self) {
    for (size_t i = 0; i < sizeof PAGE_FILES / sizeof PAGE_FILES[0]; i++)
        if (same(self->path, PAGE_FILES[i].path)) {
            self->content_type = PAGE_FILES[i].type;
            moe_buffer_text(&self->out, PAGE_FILES[i].text);
            return;
        }
    refuse(&self->why, MHD_HTTP_NOT_FOUND, "the page has no file %s", self->path);
}

// A browser's preflight, which the headers answer.
static void answer_options(exchange *self) {
    self->content_type = "text/plain";
}

static const route ROUTES[] = {
    {"POST", "/v1/chat/completions", .dialect = &OPENAI_CHAT},
    {"POST", "/v1/completions", .dialect = &OPENAI_COMPLETIONS},
    {"POST", "/v1/responses", .dialect = &OPENAI_RESPONSES},
    {"POST", "/v1/embeddings", .answer = answer_embeddings, .needs_model = true},
    {"GET", "/v1/models", .answer = answer_models},
    {"GET", "/v1/models/", .answer = answer_models},
    {"GET", "/v1/models/*", .answer = answer_model},
    {"POST", "/v1/messages", .dialect = &ANTHROPIC_MESSAGES},
    {"POST", "/v1/messages/count_tokens", .answer = answer_count_tokens, .needs_model = true},
    {"POST", "/api/chat", .dialect = &OLLAMA_CHAT},
    {"POST", "/api/generate", .dialect = &OLLAMA_GENERATE},
    {"POST", "/api/embed", .answer = answer_ollama_embed, .needs_model = true},
    {"POST", "/api/embeddings", .answer = answer_ollama_embeddings, .needs_model = true},
    {"GET", "/api/tags", .answer = answer_tags},
    {"GET", "/api/ps", .answer = answer_ps},
    {"POST", "/api/pull", .answer = answer_pull},
    {"POST", "/api/show", .answer = answer_show},
    {"GET", "/api/version", .answer = answer_version},
    {"POST", "/infill", .dialect = &LLAMA_INFILL},
    {"POST", "/tokenize", .answer = answer_tokenize, .needs_model = true},
    {"POST", "/detokenize", .answer = answer_detokenize, .needs_model = true},
    {"GET", "/metrics", .answer = answer_metrics},
    {"GET", "/status", .answer = answer_status},
    {"GET", "/status/*", .answer = answer_status},
    {"GET", "/health", .answer = answer_health, .public = true},
    {"GET", "/", .answer = answer_page, .public = true},
    {"GET", "/page/*", .answer = answer_page, .public = true},
};

// Base addresses are typed with and without /v1, so either will do.
static const char *without_version(const char *path) {
    return strncmp(path, "/v1/", 4) == 0 ? path + 3 : path;
}

static bool matches(const char *path, const char *pattern) {
    path = without_version(path);
    pattern = without_version(pattern);
    size_t length = strcspn(pattern, "*");
    return strncmp(path, pattern, length) == 0 && (pattern[length] || !path[length]);
}

// What other servers have, and what to do in its place.
static const char *remedy_for(const char *path) {
    static const struct {
        const char *path, *remedy;
    } ABSENT[] = {
        {"/api/delete", "moestream rm deletes a model"},
        {"/api/create", "give moestream serve a folder or a GGUF file"},
        {"/api/copy", "start the server with --alias NAME=MODEL"},
        {"/rerank", "use another server for reranking"},
        {"/completion", "use /v1/completions"},
    };
    for (size_t i = 0; i < MOE_COUNT(ABSENT); i++)
        if (matches(path, ABSENT[i].path))
            return ABSENT[i].remedy;
    return "chat is at /v1/chat/completions, /v1/responses, /v1/messages and /api/chat";
}

const route *find_route(const char *method, const char *path, problem *why) {
    static const route preflight = {"OPTIONS", "*", .answer = answer_options, .public = true};
    if (same(method, preflight.method))
        return &preflight;
    for (size_t i = 0; i < sizeof ROUTES / sizeof ROUTES[0]; i++) {
        const route *known = &ROUTES[i];
        if (!matches(path, known->path))
            continue;
        if (same(same(method, "HEAD") ? "GET" : method, known->method))
            return known;
        why->allowed = same(known->method, "GET") ? "GET, HEAD" : known->method;
        refuse(why, MHD_HTTP_METHOD_NOT_ALLOWED, "%s takes %s", known->path, known->method);
        return NULL;
    }
    refuse(why, MHD_HTTP_NOT_FOUND, "%.200s is not supported; %s", path, remedy_for(path));
    return NULL;
}

bool is_ollama_route(const exchange *self) {
    return matches(self->path, "/api/*");
}

const char *path_tail(const exchange *self) {
    const char *pattern = without_version(self->route->path);
    size_t length = strcspn(pattern, "*");
    return pattern[length] ? without_version(self->whole_path) + length : NULL;
}

json_object *error_value(const exchange *self) {
    if (is_ollama_route(self))
        return OBJECT({"error", mended_string_of(self->why.message)});
    return (matches(self->path, "/v1/messages*") ? anthropic_error : openai_error)(&self->why);
}
