#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "input.h"
#include "npy.h"
#include "report.h"
#include "terminal.h"

static bool take_logits(void *user, size_t position, const float *logits, size_t vocabulary) {
    (void)position;
    npy_file *npy = user;
    return (!npy->file || npy_append(npy, logits, vocabulary)) && !interrupted();
}

static void print_score(const arguments *given, const job *begun, const moe_score_result *score) {
    if (!given->json) {
        printf("perplexity %.4f over %zu tokens\n", score->perplexity, begun->count);
        show_stats(score->stats, begun->plan);
        return;
    }
    json_object *out = json_object_new_object();
    put_count(out, "tokens", begun->count);
    put_real(out, "perplexity", score->perplexity);
    put_text(out, "logits_sha256", score->logits_sha256);
    put_text(out, "state_sha256", score->state_sha256);
    put_stats(out, score->stats);
    print_json(out);
}

static int score(const arguments *given, const job *begun) {
    npy_file npy = {0};
    moe_score_request request = {sizeof request, begun->ids, begun->count,
                                 take_logits,    &npy,       *watcher()};
    moe_error error = {0};
    const moe_score_result *result = NULL;
    if (!given->logits || npy_open(&npy, given->logits, begun->count, begun->plan->vocabulary))
        result = moe_score(begun->session, &request, &error);
    if (!npy_close(&npy, result))
        return fail("cannot write %s: %s", given->logits, strerror(npy.error));
    if (!result)
        return fail_with(&error);
    print_score(given, begun, result);
    return EXIT_SUCCESS;
}

int score_command(const arguments *given) {
    if (!given->prompt && !given->file && !given->ids)
        wrong_call("score needs --file, --prompt or --ids");
    job begun;
    int status = begin_job(given, false, &begun);
    if (!status)
        status = score(given, &begun);
    end_job(&begun);
    return status;
}
