#include "cluster.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../flag_names.h"
#include "launcher.h"
#include "terminal.h"

enum {
    UNWIND_SECONDS = 2, // for rank 0 to answer its clients once the job is lost
    LAUNCHER_SECONDS = 6,
};

static moe_cluster *cluster;
static atomic_int ending_signal;
static atomic_bool leading, lost;

static void end_now(int unused) {
    (void)unused;
    if (ending_signal && signal(ending_signal, SIG_DFL) != SIG_ERR)
        raise(ending_signal);
    _exit(EXIT_FAILURE);
}

// A signal usually reaches the whole job, and rank 0 then needs the others to wind down.
static void end_soon(int signal_number) {
    if (!atomic_exchange(&ending_signal, signal_number))
        alarm(LINGER_SECONDS);
}

static void on_lost(void *user, const moe_error *error, bool speaker) {
    (void)user;
    lost = true;
    const char *told = WITH_FLAGS(error->message);
    if (leading) {
        fail_for_good(told);
        alarm(UNWIND_SECONDS);
        limit_launcher(LAUNCHER_SECONDS);
        return;
    }
    linger();
    if (speaker && !ending_signal)
        fprintf(stderr, "moestream: %s\n", told);
    _exit(EXIT_FAILURE);
}

bool is_follower(const arguments *given) {
    return given->engine.cluster && moe_cluster_rank(given->engine.cluster);
}

static void leave(void) {
    moe_cluster *left = cluster;
    cluster = NULL;
    moe_cluster_leave(left);
}

static int follow(const command *chosen, const arguments *given) {
    fall_silent();
    signal(SIGINT, end_soon);
    signal(SIGTERM, end_soon);
    int status = chosen->groups & TAKES_PACKING                         ? chosen->run(given)
                 : moe_model_follow(given->model, &given->engine, NULL) ? EXIT_SUCCESS
                                                                        : EXIT_FAILURE;
    if (status)
        linger();
    return status;
}

int run_in_cluster(const command *chosen, arguments *given) {
    moe_error error;
    moe_cluster_options options = {sizeof options, given->cluster_timeout, on_lost, NULL};
    signal(SIGALRM, end_now);
    if (!(given->engine.cluster = cluster = moe_cluster_join(&options, &error))) {
        defer_to_first_rank();
        return fail_with(&error);
    }
    atexit(leave); // a wrong call exits from anywhere
    leading = !is_follower(given);
    int status = leading ? chosen->run(given) : follow(chosen, given);
    if (status == EXIT_FAILURE)
        fall_silent();
    leave();
    return lost ? EXIT_FAILURE : status;
}
