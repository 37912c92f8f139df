#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "input.h"
#include "report.h"
#include "sampling.h"
#include "terminal.h"

typedef struct {
    bool silent, as_ids;
    bool line_open;
    const moe_sampling *unannounced;
} printer;

static bool print_token(void *user, int32_t token, const char *piece, size_t length) {
    printer *out = user;
    if (out->silent)
        return !interrupted();
    // With the first token, so that a run which fails before it prints only its error.
    if (out->unannounced)
        announce_sampling(out->unannounced, true);
    out->unannounced = NULL;
    if (out->as_ids)
        printf("%s%d", out->line_open ? "," : "", token);
    else
        fwrite(piece, 1, length, stdout);
    out->line_open |= out->as_ids || length;
    return fflush(stdout) == 0 && !interrupted();
}

static void print_completion(const moe_completion *reply, const moe_sampling *sampling,
                             const moe_plan *plan) {
    json_object *out = new_object();
    put(out, "text", needed(json_object_new_string_len(reply->text, (int)reply->text_length)));
    put(out, "ids", ids_json(reply->ids, reply->count));
    put_text(out, "finish_reason", reply->finish_reason);
    put_sampling(out, sampling);
    put_norms(out, plan);
    put_stats(out, reply->stats);
    print_json(out);
}

static bool has_tokenizer(moe_model *model, moe_error *why_not) {
    char *nothing = moe_detokenize(model, NULL, 0, NULL, why_not);
    bool has = nothing;
    moe_free(nothing);
    return has;
}

static int generate(const arguments *given, const job *begun) {
    moe_sampling sampling = sampling_of(given, begun->model);
    moe_error error;
    printer out = {.silent = given->json,
                   .unannounced = &sampling,
                   .as_ids = !has_tokenizer(begun->model, &error)};
    if (out.as_ids && error.status == MOE_ERROR_MEMORY)
        return fail_with(&error);
    moe_request request = request_of(given, &sampling);
    request.prompt = begun->ids;
    request.prompt_count = begun->count;
    request.turn = begun->turn;
    request.on_token = print_token;
    request.user = &out;
    const moe_completion *reply = moe_generate(begun->session, &request, &error);
    if (out.line_open)
        putchar('\n');
    if (!reply)
        return fail_with(&error);
    show_notes(reply->stats);
    if (filled_context(reply, begun->plan) && reply->count != given->max_tokens)
        note("the reply was cut, since the context of %zu tokens is full; %s", begun->plan->context,
             begun->plan->context_advice);
    if (given->json)
        print_completion(reply, &sampling, begun->plan);
    else
        show_stats(reply->stats, begun->plan);
    return interrupted() ? EXIT_INTERRUPTED : EXIT_SUCCESS;
}

int run_command(const arguments *given) {
    bool for_chat = given->system || given->thinking || given->thinking_budget != NOT_GIVEN ||
                    given->chat_template;
    if (for_chat && (given->raw || given->ids))
        wrong_call("--system, --thinking, --thinking-budget and --chat-template are for a chat, so "
                   "not with --raw or --ids");
    job begun;
    int status = begin_job(given, !given->raw, &begun);
    if (!status)
        status = generate(given, &begun);
    end_job(&begun);
    return status;
}
