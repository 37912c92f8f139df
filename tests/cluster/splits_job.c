// Scores and continues one prompt under many splits, within one MPI job. The arguments are the ids,
// then pairs of a model and a split. Rank 0 prints a line for each pair. Every other pair streams
// a layer, and so is prefilled layer by layer.
#include <stdio.h>
#include <stdlib.h>

#include "moestream.h"

enum { MOST_IDS = 256, CHUNK = 16, REPLY = 12 };

static bool show(moe_session *session, const int32_t *ids, size_t count, moe_error *error) {
    moe_score_request scoring = {.size = sizeof scoring, .ids = ids, .count = count};
    const moe_score_result *score = moe_score(session, &scoring, error);
    if (!score)
        return false;
    printf("%s %s", score->logits_sha256, score->state_sha256);
    moe_sampling greedy = {.size = sizeof greedy, .top_p = 1, .repetition_penalty = 1};
    moe_request request = {.size = sizeof request,
                           .prompt = ids,
                           .prompt_count = count - 1,
                           .max_tokens = REPLY,
                           .sampling = &greedy,
                           .ignore_eos = true};
    const moe_completion *reply = moe_generate(session, &request, error);
    for (size_t i = 0; reply && i < reply->count; i++)
        printf(" %d", reply->ids[i]);
    putchar('\n');
    return reply;
}

static bool lead(const char *name, const moe_options *options, const char *list, moe_error *error) {
    int32_t ids[MOST_IDS];
    size_t count = 0;
    for (char *end; *list && count < MOST_IDS; list = end + (*end == ','))
        ids[count++] = (int32_t)strtol(list, &end, 10);
    moe_model *model = moe_model_open(name, MOE_FOR_RUNNING, NULL, error);
    moe_session *session =
        model && moe_model_load(model, options, NULL, error) ? moe_session_new(model, error) : NULL;
    bool ok = session && show(session, ids, count, error);
    moe_session_free(session);
    moe_model_close(model);
    return ok;
}

int main(int count, char **words) {
    moe_error error;
    moe_options options = {.size = sizeof options, .threads = 1, .chunk = CHUNK, .device = "cpu"};
    bool ok = (options.cluster = moe_cluster_join(NULL, &error));
    for (int i = 2; ok && i + 1 < count; i += 2) {
        options.split = *words[i + 1] ? words[i + 1] : NULL;
        options.streamed_layers = (size_t)i / 2 % 2;
        ok = moe_cluster_rank(options.cluster) ? moe_model_follow(words[i], &options, &error)
                                               : lead(words[i], &options, words[1], &error);
    }
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    moe_cluster_leave(options.cluster);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
