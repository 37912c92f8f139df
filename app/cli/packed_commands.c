// The commands that make and check packed models.
#include <stdio.h>
#include <stdlib.h>

#include "cluster.h"
#include "commands.h"
#include "report.h"
#include "terminal.h"

static void tell_of_kept(void *user, const char *path) {
    (void)user;
    note("kept %s, which differs from the source's; to restore it, delete it and run this again",
         path);
}

static moe_packing packing_of(const arguments *given) {
    if (!given->cluster && (given->engine.split || given->engine.memory))
        wrong_call("--split and --memory are for --cluster; one machine takes --layers");
    return (moe_packing){sizeof(moe_packing), given->output,
                         given->bits,         is_follower(given) ? (moe_watcher){0} : *watcher(),
                         given->layers,       &given->engine,
                         tell_of_kept};
}

static int print_folder(const arguments *given, const char *folder) {
    clear_progress();
    if (!is_follower(given))
        puts(folder);
    return EXIT_SUCCESS;
}

int pull_command(const arguments *given) {
    moe_error error;
    moe_packing packing = packing_of(given);
    char *folder = moe_model_pull(given->model, &packing, &error);
    int status = folder ? print_folder(given, folder) : fail_with(&error);
    moe_free(folder);
    return status;
}

int pack_command(const arguments *given) {
    moe_error error;
    moe_packing packing = packing_of(given);
    return moe_model_pack(given->model, &packing, &error) ? print_folder(given, given->output)
                                                          : fail_with(&error);
}

int verify_command(const arguments *given) {
    moe_error error;
    moe_soundness *found = moe_model_verify(given->model, watcher(), &error);
    if (!found)
        return fail_with(&error);
    clear_progress();
    if (given->json) {
        json_object *out = new_object();
        put_count(out, "files", found->files);
        put_count(out, "tensors", found->tensors);
        put_count(out, "bytes", found->bytes);
        put(out, "checksums", needed(json_object_new_boolean(found->checksums)));
        put_count(out, "first_layer", found->first_layer);
        put_count(out, "layers", found->layers);
        print_json(out);
    } else {
        printf("%s", given->model);
        if (found->layers < found->model_layers)
            printf(", with layers %zu-%zu of %zu,", found->first_layer,
                   found->first_layer + found->layers - 1, found->model_layers);
        printf(" is whole: %zu tensors in %zu files, %s; %s\n", found->tensors, found->files,
               SIZE_TEXT(found->bytes),
               found->checksums ? "every checksum matches" : "it has no checksums");
    }
    moe_free(found);
    return EXIT_SUCCESS;
}
