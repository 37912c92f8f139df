#include "serve.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands.h"
#include "input.h"
#include "report.h"
#include "sampling.h"
#include "terminal.h"

enum {
    PORT = 8080,
    PARALLEL = 8,
    MAX_QUEUE = 64,
    MAX_CONNECTIONS = 128,
    // The budget sets aside 32 times the largest body, so the limit follows --memory.
    BODY_SHARE = 1024,
    MAX_BODY = 4 << 20,
    LEAST_MAX_BODY = 512 << 10,
    LARGEST_MAX_BODY = 256 << 20,
};

static size_t body_limit(const arguments *given) {
    size_t share = given->engine.memory ? given->engine.memory / BODY_SHARE : MAX_BODY;
    if (given->server.max_body > LARGEST_MAX_BODY)
        wrong_call("--max-body can be %s at most", SIZE_TEXT(LARGEST_MAX_BODY));
    if (given->server.max_body)
        return given->server.max_body;
    return share > MAX_BODY ? MAX_BODY : share < LEAST_MAX_BODY ? LEAST_MAX_BODY : share;
}

static const char *api_key(const arguments *given) {
    const char *key = given->server.api_key ? given->server.api_key : getenv("MOESTREAM_API_KEY");
    if (key && !*key)
        wrong_call("%s is empty; give a key, or leave it out",
                   given->server.api_key ? "--api-key" : "MOESTREAM_API_KEY");
    return key;
}

static name_list names(const text_list *list) {
    return (name_list){list->items, list->count};
}

server_settings server_settings_of(const arguments *given) {
    return (server_settings){
        .host = given->server.host ? given->server.host : "127.0.0.1",
        .port = given->server.port == NOT_GIVEN ? PORT : given->server.port,
        .api_key = api_key(given),
        .origins = names(&given->server.origins),
        .hosts = names(&given->server.hosts),
        .max_body = body_limit(given),
        .max_connections =
            given->server.max_connections ? given->server.max_connections : MAX_CONNECTIONS,
        .max_queue = given->server.max_queue == NOT_GIVEN ? MAX_QUEUE : given->server.max_queue,
        .parallel = given->engine.parallel ? given->engine.parallel : PARALLEL,
        .log = given->server.log,
        .mirrors = {given->engine.mirrors, given->engine.mirror_count},
        .chat_template = given->chat_template,
        .fixed_seed = given->seeded,
        .ignore_eos = given->ignore_eos,
        .max_tokens = given->max_tokens,
        .thinking = given->thinking,
        .thinking_budget = given->thinking_budget,
        .stops = names(&given->stops),
    };
}

moe_options serving_options(const arguments *given, const server_settings *settings) {
    moe_options options = given->engine;
    options.parallel = settings->parallel;
    if (!options.prompt_cache)
        options.prompt_cache = "disk";
    options.reserve = server_memory(settings);
    options.reply_memory = server_reply_memory(settings);
    return options;
}

static void announce(const arguments *given, const server_settings *settings, const server *http,
                     const moe_plan *plan) {
    announce_plan(given, plan);
    note("serving %s at %s, with a context of %zu tokens in %s", given->model, server_url(http),
         plan->context, SIZE_TEXT(plan->ram->budget));
    announce_sampling(&settings->sampling, settings->fixed_seed);
    if (!settings->api_key && !server_is_local(http))
        note("anyone who can reach this address may use the model; set --api-key");
    if (given->json) {
        json_object *out = new_object();
        put_text(out, "url", server_url(http));
        put_count(out, "context", plan->context);
        print_json(out);
        fflush(stdout);
    }
}

static int serve(const arguments *given, server_settings *settings, server *http, moe_model *model,
                 server_task *task) {
    moe_error error;
    moe_options options = serving_options(given, settings);
    const moe_plan *plan = moe_model_load(model, &options, watcher(), &error);
    settings->sampling = sampling_of(given, model);
    if (!plan || !server_start(http, model, plan, given->model, &error))
        return fail_with(&error);
    announce(given, settings, http, plan);
    return task(given, http, plan);
}

int serve_during(const arguments *given, server_task *task) {
    server_settings settings = server_settings_of(given);
    // A log that nobody reads any more is no reason to stop.
    signal(SIGPIPE, SIG_IGN);
    moe_error error;
    server *http = server_open(&settings, &error);
    moe_model *model = http ? open_model(given, MOE_FOR_RUNNING, &error) : NULL;
    int status = model ? serve(given, &settings, http, model, task) : fail_with(&error);
    server_close(http);
    moe_model_close(model);
    return status;
}

static int await_signal(const arguments *given, server *http, const moe_plan *plan) {
    (void)given, (void)plan;
    while (!interrupted())
        usleep(50000);
    size_t unfinished = server_drain(http);
    if (unfinished)
        note("finishing the requests in hand (%zu); signal again to stop at once", unfinished);
    return EXIT_SUCCESS;
}

int serve_command(const arguments *given) {
    return serve_during(given, await_signal);
}
