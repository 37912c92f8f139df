// `launch`: serves a model for as long as a coding agent runs.
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agents.h"
#include "base/buffer.h"
#include "commands.h"
#include "report.h"
#include "serve.h"
#include "terminal.h"

extern char **environ; // NOLINT(readability-redundant-declaration): macOS does not declare it

// Asked before the model is loaded, which may take minutes.
static bool is_on_path(const char *name) {
    for (const char *folder = getenv("PATH"); folder;) {
        char file[4096];
        int length = (int)strcspn(folder, ":");
        snprintf(file, sizeof file, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (access(file, X_OK) == 0)
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

// A proxy that the user has for the internet cannot reach this machine's own address.
static void bypass_proxy(invocation *call, const char *host) {
    static const char *const names[] = {"NO_PROXY", "no_proxy"};
    const char *listed = getenv(names[0]) ? getenv(names[0]) : getenv(names[1]);
    moe_buffer hosts = {0};
    moe_buffer_printf(&hosts, "%s%s%s", listed ? listed : "", listed && *listed ? "," : "", host);
    for (size_t i = 0; i < 2; i++)
        put_text(call->variables, names[i], needed_text(hosts.data));
    moe_buffer_free(&hosts);
}

static invocation invocation_for(const arguments *given, const char *url, const moe_plan *plan) {
    const coding_agent *chosen = agent_named(given->agent);
    server_settings settings = server_settings_of(given);
    char *model = server_model_name(given->model);
    endpoint at = {url, settings.api_key ? settings.api_key : "none", needed_text(model),
                   plan->context};
    if (plan->context < chosen->least_context)
        note("a context of %zu tokens is short for %s, which needs about %zu; %s", plan->context,
             chosen->name, chosen->least_context, plan->context_advice);
    invocation call = {new_object(), new_list()};
    append(call.words, needed(json_object_new_string(chosen->name)));
    chosen->point(&at, &call);
    for (char *const *word = given->agent_words; word && *word; word++)
        append(call.words, needed(json_object_new_string(*word)));
    bypass_proxy(&call, settings.host);
    free(model);
    return call;
}

static void invocation_free(invocation call) {
    json_object_put(call.variables);
    json_object_put(call.words);
}

static const char *word_at(invocation call, size_t index) {
    return json_object_get_string(json_object_array_get_idx(call.words, index));
}

// ---- Printing it ----

static void print_for_shell(const char *text) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/";
    if (*text && !text[strspn(text, plain)]) {
        fputs(text, stdout);
        return;
    }
    putchar('\'');
    for (; *text; text++)
        *text == '\'' ? fputs("'\\''", stdout) : putchar(*text);
    putchar('\'');
}

static void print_invocation(invocation call) {
    json_object_object_foreach(call.variables, name, value) {
        printf("%s=", name);
        print_for_shell(json_object_get_string(value));
        fputs(" \\\n", stdout);
    }
    for (size_t i = 0; i < json_object_array_length(call.words); i++) {
        fputs(!i ? "" : *word_at(call, i) == '-' ? " \\\n  " : " ", stdout);
        print_for_shell(word_at(call, i));
    }
    putchar('\n');
}

static int print_settings(const arguments *given) {
    server_settings settings = server_settings_of(given);
    moe_error error;
    moe_model *model = moe_model_open(given->model, MOE_FOR_PLANNING, watcher(), &error);
    settings.options.no_forecast = true;
    const moe_plan *plan = model ? moe_model_plan(model, &settings.options, &error) : NULL;
    if (plan) {
        char url[320];
        server_format_url(url, sizeof url, settings.host, settings.port);
        invocation call = invocation_for(given, url, plan);
        note("this is for `moestream serve` with the same model and options, and --ctx %zu",
             plan->context);
        print_invocation(call);
        invocation_free(call);
    }
    moe_model_close(model);
    return plan ? EXIT_SUCCESS : fail_with(&error);
}

// ---- Running it ----

// Returns an errno, or 0.
static int spawn(invocation call, pid_t *child) {
    json_object_object_foreach(call.variables, name, value) {
        if (setenv(name, json_object_get_string(value), 1) != 0)
            return errno;
    }
    size_t count = json_object_array_length(call.words);
    const char **words = (const char **)calloc(count + 1, sizeof *words);
    posix_spawnattr_t attributes;
    if (!words || posix_spawnattr_init(&attributes) != 0) {
        free((void *)words);
        return ENOMEM;
    }
    for (size_t i = 0; i < count; i++)
        words[i] = word_at(call, i);
    sigset_t all; // those that this process ignores would stay ignored
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    int reason = posix_spawnp(child, word_at(call, 0), NULL, &attributes, (char **)words, environ);
    posix_spawnattr_destroy(&attributes);
    free((void *)words);
    return reason;
}

static int run_agent(const arguments *given, server *http, const moe_plan *plan) {
    invocation call = invocation_for(given, server_url(http), plan);
    // The terminal sends these to both, and they are the agent's to act on.
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    pid_t child = 0;
    int reason = spawn(call, &child), status = 0;
    invocation_free(call);
    if (reason)
        return fail("cannot start %s: %s", given->agent, strerror(reason));
    for (bool told = false; waitpid(child, &status, WNOHANG) == 0; usleep(50000))
        if (interrupted() && !told)
            told = kill(child, SIGTERM) == 0;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int launch_command(const arguments *given) {
    if (given->print)
        return print_settings(given);
    if (!is_on_path(given->agent))
        return fail("%s is not on the PATH; install it with: %s", given->agent,
                    agent_named(given->agent)->install);
    arguments on_free_port = *given;
    if (given->server.port == NOT_GIVEN)
        on_free_port.server.port = 0;
    return serve_during(&on_free_port, run_agent);
}
