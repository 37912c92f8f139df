#include "serve.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands.h"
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

_Static_assert((int)MAX_REPEATS <= (int)MAX_ALIASES, "the server has room for every --alias");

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

void check_sole_model_options(const arguments *given) {
    const char *option = given->cluster               ? "--cluster"
                         : given->engine.split        ? "--split"
                         : given->engine.mirror_count ? "--mirror"
                         : given->chat_template       ? "--chat-template"
                                                      : NULL;
    if (option && given->models.count != 1)
        wrong_call("%s is for one model; name exactly one, or leave it out", option);
}

static moe_sampling default_sampling(const void *given, const moe_model *model) {
    return sampling_of(given, model);
}

static moe_options serving_options(const arguments *given, const server_settings *settings) {
    moe_options options = given->engine;
    options.parallel = settings->parallel;
    if (!options.prompt_cache)
        options.prompt_cache = "disk";
    options.reserve = server_memory(settings);
    options.reply_memory = server_reply_memory(settings);
    return options;
}

server_settings server_settings_of(const arguments *given) {
    server_settings settings = {
        .host = given->server.host ? given->server.host : "127.0.0.1",
        .port = given->server.port == NOT_GIVEN ? PORT : given->server.port,
        .api_key = api_key(given),
        .origins = names(&given->server.origins),
        .hosts = names(&given->server.hosts),
        .max_body = body_limit(given),
        .max_image_bytes = given->server.max_body ? 0 : 2 * (size_t)MOE_MAX_IMAGE_BYTES,
        .image_tokens = given->image_tokens,
        .max_connections =
            given->server.max_connections ? given->server.max_connections : MAX_CONNECTIONS,
        .max_queue = given->server.max_queue == NOT_GIVEN ? MAX_QUEUE : given->server.max_queue,
        .parallel = given->engine.parallel ? given->engine.parallel : PARALLEL,
        .log = given->server.log,
        .models = names(&given->models),
        .aliases = names(&given->server.aliases),
        .idle = isnan(given->server.idle) ? INFINITY : given->server.idle,
        .chat_template = given->chat_template,
        .sampling_of = default_sampling,
        .user = given,
        .fixed_seed = given->seeded,
        .ignore_eos = given->ignore_eos,
        .max_tokens = given->max_tokens,
        .thinking = given->thinking,
        .thinking_budget = given->thinking_budget,
        .stops = names(&given->stops),
    };
    settings.options = serving_options(given, &settings);
    return settings;
}

// Once the server has started. A script that waits for the address may connect at once.
static void announce_address(const arguments *given, const server *http, const moe_plan *plan) {
    if (!api_key(given) && !server_is_local(http))
        note("anyone who can reach this address may use the model%s; set --api-key",
             plan ? "" : "s");
    if (given->json) {
        json_object *out = new_object();
        put_text(out, "url", server_url(http));
        if (plan)
            put_count(out, "context", plan->context);
        print_json(out);
        fflush(stdout);
    }
}

// A sole model is loaded before the port opens, so that a failure ends the program.
static int serve_one(const arguments *given, server *http, server_task *task) {
    moe_error error;
    moe_sampling sampling;
    const moe_plan *loaded = server_load(http, watcher(), &sampling, &error);
    if (!loaded)
        return fail_with(&error);
    announce_plan(given, loaded);
    size_t budget = loaded->ram->budget;
    moe_plan plan = {.context = loaded->context, .context_advice = loaded->context_advice};
    if (!server_start(http, &error))
        return fail_with(&error);
    note("serving %s at %s, with a context of %zu tokens in %s", given->model, server_url(http),
         plan.context, SIZE_TEXT(budget));
    announce_sampling(&sampling, given->seeded);
    announce_address(given, http, &plan);
    return task(given, http, &plan);
}

static void tell_of_failure(const moe_error *error) {
    note("%s", error->message);
}

static int serve_several(const arguments *given, server *http, server_task *task) {
    moe_error error;
    size_t count = server_check_models(http, watcher(), tell_of_failure);
    if (interrupted() || (given->models.count && !count))
        return interrupted() ? EXIT_INTERRUPTED : EXIT_FAILURE;
    if (!server_start(http, &error))
        return fail_with(&error);
    if (count)
        note("serving %zu model%s at %s; each loads when a request names it", count,
             count > 1 ? "s" : "", server_url(http));
    else
        note("serving at %s; there are no models on this machine yet; get one with: moestream "
             "pull org/name",
             server_url(http));
    announce_address(given, http, NULL);
    return task(given, http, NULL);
}

int serve_during(const arguments *given, server_task *task) {
    server_settings settings = server_settings_of(given);
    // A log that nobody reads any more is no reason to stop.
    signal(SIGPIPE, SIG_IGN);
    moe_error error;
    server *http = server_open(&settings, &error);
    if (!http && error.status == MOE_ERROR_ARGUMENT)
        wrong_call("%s", error.message);
    int status = !http ? fail_with(&error)
                       : (given->models.count == 1 ? serve_one : serve_several)(given, http, task);
    server_close(http);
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
