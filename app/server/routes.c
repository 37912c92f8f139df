#include "routes.h"

#include "base/numbers.h"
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
    {"POST", "/v1/embeddings", .answer = answer_embeddings},
    {"GET", "/v1/models", .answer = answer_models},
    {"GET", "/v1/models/*", .answer = answer_model},
    {"POST", "/v1/messages", .dialect = &ANTHROPIC_MESSAGES},
    {"POST", "/v1/messages/count_tokens", .answer = answer_count_tokens},
    {"POST", "/api/chat", .dialect = &OLLAMA_CHAT},
    {"POST", "/api/generate", .dialect = &OLLAMA_GENERATE},
    {"POST", "/api/embed", .answer = answer_ollama_embed},
    {"POST", "/api/embeddings", .answer = answer_ollama_embeddings},
    {"GET", "/api/tags", .answer = answer_tags},
    {"GET", "/api/ps", .answer = answer_tags},
    {"POST", "/api/show", .answer = answer_show},
    {"GET", "/api/version", .answer = answer_version},
    {"POST", "/infill", .dialect = &LLAMA_INFILL},
    {"POST", "/tokenize", .answer = answer_tokenize},
    {"POST", "/detokenize", .answer = answer_detokenize},
    {"GET", "/metrics", .answer = answer_metrics},
    {"GET", "/status", .answer = answer_status},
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
        {"/api/pull", "ask for the model that /api/tags lists; moestream pull downloads another"},
        {"/api/delete", "moestream rm deletes a model"},
        {"/api/create", "give moestream serve a folder or a GGUF file"},
        {"/api/copy", "any name selects the model"},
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

json_object *error_value(const exchange *self) {
    if (matches(self->path, "/api/*"))
        return OBJECT({"error", mended_string_of(self->why.message)});
    return (matches(self->path, "/v1/messages*") ? anthropic_error : openai_error)(&self->why);
}
