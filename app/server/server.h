// The HTTP server, as the command line sees it.
#pragma once

#include "moestream.h"

enum { MAX_ALIASES = 64, MAX_MODEL_NAME = 256 };

typedef struct {
    const char *const *items;
    size_t count;
} name_list;

typedef struct {
    const char *host;
    size_t port;         // 0 for any that is free
    const char *api_key; // NULL for none
    name_list origins, hosts;
    size_t max_body, max_connections, max_queue, parallel;
    size_t max_image_bytes; // of base64, that a body may have besides
    size_t image_tokens;    // as for moe_limit_image_tokens
    bool log;

    name_list models;  // with none, all that are on the machine
    name_list aliases; // each NAME=MODEL
    double idle;       // seconds after which an unused model is unloaded; may be infinite
    moe_options options;
    const char *chat_template; // of a sole model; or NULL

    // For what a request leaves unsaid.
    moe_sampling (*sampling_of)(const void *user, const moe_model *model);
    const void *user;
    bool fixed_seed, ignore_eos;
    size_t max_tokens;      // also the most that it may ask for; 0 for no limit
    const char *thinking;   // "on", "off" or NULL
    size_t thinking_budget; // in tokens; SIZE_MAX for no limit
    name_list stops;        // added to the request's own
} server_settings;

// The most that connections and requests will take, for moe_options.reserve.
size_t server_memory(const server_settings *settings);
// Of that, moe_options.reply_memory.
size_t server_reply_memory(const server_settings *settings);

void server_format_url(char *url, size_t room, const char *host, size_t port);
// What clients call a model, as a heap string. A hub id stays whole. Of a path only the last part
// is shown, less .gguf, since the rest is private.
char *server_model_name(const char *given);

typedef struct server server;

// Takes the address, so that one in use is found before a model is loaded. The settings must
// outlive the server. Names that are at odds fail with MOE_ERROR_ARGUMENT.
server *server_open(const server_settings *settings, moe_error *error);
const char *server_url(const server *self);
bool server_is_local(const server *self); // to this machine

// Before the start, for a server with one model: loads it. The plan lasts until the start.
const moe_plan *server_load(server *self, const moe_watcher *watcher, moe_sampling *sampling,
                            moe_error *error);
// For one with several: downloads any that is not here yet, and tells of each that does not run.
// Returns how many do, or with none on the command line, how many the machine has.
size_t server_check_models(server *self, const moe_watcher *watcher,
                           void (*on_failure)(const moe_error *error));

// Answers from now on, on threads of its own.
bool server_start(server *self, moe_error *error);

// Takes no more requests, and returns how many are unfinished.
size_t server_drain(server *self);
// Waits for those.
void server_close(server *self);
