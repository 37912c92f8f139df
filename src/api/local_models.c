// The models on this machine.
#include <stdlib.h>

#include "api/handle.h"
#include "base/file_stamp.h"
#include "catalog/catalog.h"
#include "pack/pack.h"

static const char *const STORES[] = {
    [MOE_ORIGIN_PULLED] = "pulled",
    [MOE_ORIGIN_HUB_CACHE] = "huggingface",
    [MOE_ORIGIN_LM_STUDIO] = "lmstudio",
    [MOE_ORIGIN_OLLAMA] = "ollama",
};

static void visit_entry(const moe_catalog_entry *entry, unsigned flags,
                        moe_local_model_visitor *visit, void *user) {
    moe_local_model model = {.name = entry->name,
                             .store = STORES[entry->origin],
                             .path = entry->weights,
                             .bytes = entry->bytes,
                             .finished = entry->finished};
    struct stat status;
    if (stat(entry->path, &status) == 0)
        model.modified = moe_times_of(&status).modified.tv_sec;
    size_t end;
    if (entry->origin == MOE_ORIGIN_PULLED &&
        moe_pack_part_of(entry->path, &model.first_layer, &end))
        model.layers = end - model.first_layer;
    moe_error problem = {0};
    if (!entry->finished && entry->origin != MOE_ORIGIN_PULLED)
        moe_fail(&problem, MOE_ERROR_INPUT, "its download is unfinished; complete it with: %s%s",
                 entry->origin == MOE_ORIGIN_LM_STUDIO ? "LM Studio" : "moestream run ",
                 entry->origin == MOE_ORIGIN_LM_STUDIO ? "" : entry->name);
    else if (!entry->finished || flags & MOE_LIST_CHECKED)
        moe_model_close(moe_model_open(entry->path, MOE_FOR_PLANNING, NULL, &problem));
    model.problem = moe_failed(&problem) ? problem.message : NULL;
    visit(user, &model);
}

bool moe_list_models(unsigned flags, moe_local_model_visitor *visit, void *user, moe_error *error) {
    moe_error failure = {0};
    moe_catalog catalog = {0};
    if (moe_catalog_scan(&catalog, &failure))
        for (size_t i = 0; i < catalog.count; i++)
            visit_entry(&catalog.entries[i], flags, visit, user);
    moe_catalog_free(&catalog);
    return moe_conclude(&failure, error);
}

bool moe_remove_model(const char *name, uint64_t *bytes_freed, moe_error *error) {
    moe_error failure = {0};
    uint64_t bytes;
    moe_catalog_remove(name, &bytes, &failure);
    if (bytes_freed)
        *bytes_freed = bytes;
    return moe_conclude(&failure, error);
}
