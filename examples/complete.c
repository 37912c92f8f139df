// Continues a text in 1 GiB of memory: complete MODEL TEXT
#include <moestream.h>
#include <stdio.h>
#include <string.h>

static bool print(void *file, int32_t token, const char *text, size_t length) {
    (void)token;
    return fwrite(text, 1, length, file) == length && fflush(file) == 0;
}

static bool complete(moe_model *model, const char *text, moe_error *error) {
    moe_request request = {.size = sizeof request, .max_tokens = 32};
    request.on_token = print;
    request.user = stdout;
    int32_t *ids =
        moe_tokenize(model, text, strlen(text), MOE_ADD_SPECIAL, &request.prompt_count, error);
    request.prompt = ids;
    moe_session *session = ids ? moe_session_new(model, error) : NULL;
    bool done = session && moe_generate(session, &request, error);
    moe_session_free(session);
    moe_free(ids);
    return done;
}

int main(int count, char **words) {
    if (count != 3) {
        fprintf(stderr, "usage: %s MODEL TEXT\n", words[0]);
        return 2;
    }
    moe_error error;
    moe_options options = {.size = sizeof options, .memory = 1 << 30};
    moe_model *model = moe_model_open(words[1], MOE_FOR_RUNNING, NULL, &error);
    bool done =
        model && moe_model_load(model, &options, NULL, &error) && complete(model, words[2], &error);
    if (done)
        putchar('\n');
    else
        fprintf(stderr, "%s\n", error.message);
    moe_model_close(model);
    return !done;
}
