// The commands that need no weights: tokenize and template.
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "input.h"
#include "terminal.h"

typedef bool converter(moe_model *model, text input, moe_error *error);

static int convert(const arguments *given, int status, text input, converter *print) {
    moe_error error;
    moe_model *model = status ? NULL : open_model(given, MOE_FOR_TEXT, &error);
    clear_progress();
    if (!status && (!model || !print(model, input, &error)))
        status = fail_with(&error);
    moe_model_close(model);
    free(input.data);
    return status;
}

static bool print_ids(moe_model *model, text input, moe_error *error) {
    size_t count;
    int32_t *ids = moe_tokenize(model, input.data, input.length, 0, &count, error);
    if (!ids)
        return false;
    putchar('[');
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", ids[i]);
    puts("]");
    moe_free(ids);
    return true;
}

static bool print_prompt(moe_model *model, text input, moe_error *error) {
    size_t length;
    char *prompt = moe_render_chat(model, input.data, input.length, &length, error);
    if (!prompt)
        return false;
    fwrite(prompt, 1, length, stdout);
    moe_free(prompt);
    return true;
}

int tokenize_command(const arguments *given) {
    text input = {0};
    int status = read_input(given, &input);
    return convert(given, status, input, print_ids);
}

int template_command(const arguments *given) {
    text input = {0};
    int status = read_whole(given->request, &input);
    return convert(given, status, input, print_prompt);
}
