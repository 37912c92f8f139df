// The commands that show and clear the prompt cache on disk.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "report.h"
#include "terminal.h"

typedef struct {
    json_object *models; // or NULL to print text
    size_t entries;
    uint64_t bytes;
} listing;

static void list_model(void *user, const moe_cached_model *cached) {
    listing *all = user;
    if (all->models) {
        json_object *model = new_object();
        put_text(model, "model", cached->model);
        put_text(model, "folder", cached->folder);
        put_count(model, "entries", cached->entries);
        put_count(model, "bytes", cached->bytes);
        put_count(model, "last_used", (uint64_t)cached->last_used);
        append(all->models, model);
    } else {
        char when[32] = "";
        struct tm local;
        if (localtime_r(&(time_t){cached->last_used}, &local))
            strftime(when, sizeof when, "%Y-%m-%d %H:%M", &local);
        if (!all->entries)
            note("in %s:", cached->folder);
        printf("%8s  %5zu entries  %s  ", SIZE_TEXT(cached->bytes), cached->entries, when);
        puts(*cached->model ? cached->model : "(no model named)");
    }
    all->entries += cached->entries;
    all->bytes += cached->bytes;
}

static int list_cache(const arguments *given) {
    moe_error error;
    listing all = {.models = given->json ? new_list() : NULL};
    if (!moe_prompt_cache_list(given->engine.cache_dir, list_model, &all, &error)) {
        json_object_put(all.models);
        return fail_with(&error);
    }
    if (all.models) {
        json_object *out = new_object();
        put_count(out, "entries", all.entries);
        put_count(out, "bytes", all.bytes);
        put(out, "models", all.models);
        print_json(out);
    } else if (!all.entries) {
        note("the prompt cache is empty");
    }
    return EXIT_SUCCESS;
}

static int clear_cache(const arguments *given) {
    moe_error error;
    uint64_t bytes;
    if (!moe_prompt_cache_clear(given->engine.cache_dir, &bytes, &error))
        return fail_with(&error);
    if (given->json) {
        json_object *out = new_object();
        put_count(out, "bytes", bytes);
        print_json(out);
    } else {
        printf("cleared the prompt cache, %s\n", SIZE_TEXT(bytes));
    }
    return EXIT_SUCCESS;
}

int cache_command(const arguments *given) {
    if (strcmp(given->model, "list") == 0)
        return list_cache(given);
    if (strcmp(given->model, "clear") == 0)
        return clear_cache(given);
    wrong_call("cache takes list or clear, not '%s'", given->model);
}
