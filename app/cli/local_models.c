// The commands that list and remove the models on this machine.
#include <stdio.h>
#include <stdlib.h>

#include "../flag_names.h"
#include "commands.h"
#include "report.h"
#include "terminal.h"

static void print_model(void *count, const moe_local_model *model) {
    static const char ROW[] = "%-48s %8s  %-11s  %-10s  %s";
    if (!(*(size_t *)count)++) {
        printf(ROW, "NAME", "SIZE", "STORE", "RUNS", "PATH");
        putchar('\n');
    }
    const char *runs = !model->finished ? "unfinished" : model->problem ? "no" : "yes";
    printf(ROW, model->name, SIZE_TEXT(model->bytes), model->store, runs, model->path);
    if (model->layers)
        printf("  (layers %zu-%zu)", model->first_layer, model->first_layer + model->layers - 1);
    putchar('\n');
    if (model->problem)
        printf("    %s\n", WITH_FLAGS(model->problem));
}

static void append_model(void *models, const moe_local_model *model) {
    json_object *out = new_object();
    put_text(out, "id", model->name);
    put_text(out, "store", model->store);
    put_text(out, "path", model->path);
    put_count(out, "bytes", model->bytes);
    put(out, "finished", needed(json_object_new_boolean(model->finished)));
    put(out, "runs", needed(json_object_new_boolean(!model->problem)));
    if (model->problem)
        put_text(out, "problem", WITH_FLAGS(model->problem));
    if (model->layers) {
        put_count(out, "first_layer", model->first_layer);
        put_count(out, "layers", model->layers);
    }
    append(models, out);
}

int list_command(const arguments *given) {
    moe_error error;
    size_t count = 0;
    json_object *models = given->json ? new_list() : NULL;
    if (!moe_list_models(MOE_LIST_CHECKED, models ? append_model : print_model,
                         models ? (void *)models : &count, &error)) {
        json_object_put(models);
        return fail_with(&error);
    }
    if (models) {
        json_object *out = new_object();
        put(out, "models", models);
        print_json(out);
    } else if (!count) {
        note("there are no models on this machine yet; get one with: moestream pull org/name");
    }
    return EXIT_SUCCESS;
}

int remove_command(const arguments *given) {
    moe_error error;
    uint64_t bytes;
    if (!moe_remove_model(given->model, &bytes, &error))
        return fail_with(&error);
    printf("removed %s, %s\n", given->model, SIZE_TEXT(bytes));
    return EXIT_SUCCESS;
}
