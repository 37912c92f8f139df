#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "input.h"
#include "npy.h"
#include "report.h"
#include "terminal.h"

enum { LOGITS, HIDDEN, FILES };

static bool take_row(npy_file *npy, const float *row, size_t width) {
    return (!npy->out.stream || npy_append(npy, row, width)) && !interrupted();
}

static bool take_logits(void *files, size_t position, const float *logits, size_t vocabulary) {
    (void)position;
    return take_row((npy_file *)files + LOGITS, logits, vocabulary);
}

static bool take_hidden(void *files, size_t position, const float *hidden, size_t width) {
    (void)position;
    return take_row((npy_file *)files + HIDDEN, hidden, width);
}

static void print_score(const arguments *given, const job *begun, const moe_score_result *score) {
    if (!given->json) {
        printf("perplexity %.4f over %zu tokens\n", score->perplexity, begun->count);
        show_stats(score->stats, begun->plan);
        return;
    }
    json_object *out = new_object();
    put_count(out, "tokens", begun->count);
    put_real(out, "perplexity", score->perplexity);
    put_text(out, "logits_sha256", score->logits_sha256);
    put_text(out, "hidden_sha256", score->hidden_sha256);
    put_text(out, "state_sha256", score->state_sha256);
    put_stats(out, score->stats);
    print_json(out);
}

static int score(const arguments *given, const job *begun) {
    npy_file files[FILES] = {0};
    moe_score_request request = {sizeof request, begun->ids, begun->count, take_logits,
                                 take_hidden,    files,      *watcher()};
    moe_error error = {0};
    const moe_score_result *result = NULL;
    if ((!given->logits ||
         npy_open(&files[LOGITS], given->logits, begun->count, begun->plan->vocabulary)) &&
        (!given->hidden ||
         npy_open(&files[HIDDEN], given->hidden, begun->count, begun->plan->hidden)))
        result = moe_score(begun->session, &request, &error);
    int status = EXIT_SUCCESS;
    for (npy_file *npy = files; npy < files + FILES; npy++)
        if (!output_close(&npy->out, result) && !status)
            status = fail("cannot write %s: %s", npy->out.path, strerror(npy->out.error));
    if (status || !result)
        return status ? status : fail_with(&error);
    show_notes(result->stats);
    print_score(given, begun, result);
    return EXIT_SUCCESS;
}

int score_command(const arguments *given) {
    if (given->logits && given->hidden && strcmp(given->logits, given->hidden) == 0)
        wrong_call("--logits and --hidden both name %s; give each a file", given->logits);
    job begun;
    int status = begin_job(given, false, &begun);
    if (!status)
        status = score(given, &begun);
    end_job(&begun);
    return status;
}
