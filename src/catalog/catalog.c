#include "catalog/catalog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "catalog/other_programs.h"
#include "hub/id.h"
#include "pack/pulled.h"

static const char *copy(moe_catalog *catalog, const char *text) {
    return moe_arena_text(&catalog->arena, text, strlen(text));
}

bool moe_catalog_add(moe_catalog *catalog, moe_catalog_entry entry, moe_error *error) {
    if (!(entry.name = copy(catalog, entry.name)) || !(entry.path = copy(catalog, entry.path)) ||
        !(entry.weights = copy(catalog, entry.weights)) ||
        !moe_reserve(&catalog->entries, &catalog->capacity, catalog->count + 1, sizeof entry))
        return moe_fail_memory(error);
    catalog->entries[catalog->count++] = entry;
    return true;
}

typedef struct {
    moe_catalog *catalog;
    moe_origin origin;
} scan;

static bool add_download(void *context, const moe_download *found, moe_error *error) {
    const scan *s = context;
    return moe_catalog_add(s->catalog,
                           (moe_catalog_entry){s->origin, found->id, found->path, found->path,
                                               found->bytes, found->finished},
                           error);
}

static int by_origin_and_name(const void *left, const void *right) {
    const moe_catalog_entry *a = left, *b = right;
    return a->origin != b->origin ? (int)a->origin - (int)b->origin : strcmp(a->name, b->name);
}

bool moe_catalog_scan(moe_catalog *catalog, moe_error *error) {
    bool ok = moe_pulled_scan(add_download, &(scan){catalog, MOE_ORIGIN_PULLED}, error) &&
              moe_hub_cache_scan(add_download, &(scan){catalog, MOE_ORIGIN_HUB_CACHE}, error) &&
              moe_lm_studio_scan(catalog, error) && moe_ollama_scan(catalog, error);
    if (catalog->count)
        qsort(catalog->entries, catalog->count, sizeof *catalog->entries, by_origin_and_name);
    return ok;
}

void moe_catalog_free(moe_catalog *catalog) {
    free(catalog->entries);
    moe_arena_free(&catalog->arena);
}

// Ollama calls what it has from the hub hf.co/ORG/NAME:TAG.
static char *find_hub_id_in_ollama(const moe_hub_id *id, moe_error *error) {
    static const char *const HOSTS[] = {"hf.co", "huggingface.co", NULL};
    char *path = NULL;
    for (const char *const *host = HOSTS; *host && !path && !moe_failed(error); host++) {
        char name[sizeof id->repository + sizeof id->tag + 32];
        snprintf(name, sizeof name, "%s/%s%s%s", *host, id->repository, *id->tag ? ":" : "",
                 id->tag);
        path = strcmp(id->revision, "main") == 0 ? moe_ollama_find(name, error) : NULL;
    }
    return path;
}

// A name that Ollama lists comes first, since only its copy has the Modelfile.
static char *find_whole(const char *name, const moe_hub_id *id, moe_hub_scope scope,
                        moe_origin *origin, moe_error *error) {
    bool finished = false;
    char *pulled = id ? moe_pulled_find(name, &finished) : NULL, *path = NULL;
    if (finished) {
        *origin = MOE_ORIGIN_PULLED;
        return pulled;
    }
    free(pulled);
    *origin = MOE_ORIGIN_OLLAMA;
    if ((path = moe_ollama_find(name, error)) || moe_failed(error))
        return path;
    if (id && (path = moe_hub_cached(name, scope)))
        *origin = MOE_ORIGIN_HUB_CACHE;
    else if ((path = moe_lm_studio_find(name, error)))
        *origin = MOE_ORIGIN_LM_STUDIO;
    else if (id && !moe_failed(error))
        path = find_hub_id_in_ollama(id, error);
    return path;
}

char *moe_catalog_find(const char *name, moe_hub_scope scope, moe_error *error) {
    if (access(name, F_OK) == 0) {
        char *path = strdup(name);
        if (!path)
            moe_fail_memory(error);
        return path;
    }
    moe_hub_id id;
    bool on_hub = moe_hub_id_parse(name, &id, &(moe_error){0});
    char *path = find_whole(name, on_hub ? &id : NULL, scope, &(moe_origin){0}, error);
    if (path || moe_failed(error))
        return path;
    if (on_hub)
        return moe_pulled_find(name, &(bool){0});
    moe_fail(
        error, MOE_ERROR_INPUT,
        "%s does not exist; give a model's folder, a .gguf file, a hub id such as org/name, or "
        "a name that `moestream list` shows",
        name);
    return NULL;
}

static bool refuse_removal(const char *name, const moe_hub_id *id, moe_error *error) {
    static const char *const OWNERS[] = {
        [MOE_ORIGIN_HUB_CACHE] = "the Hugging Face cache, where moestream has no record of "
                                 "downloading it; remove it with `hf cache rm`",
        [MOE_ORIGIN_LM_STUDIO] = "LM Studio's folder; remove it in LM Studio",
        [MOE_ORIGIN_OLLAMA] = "Ollama's store; remove it with `ollama rm`",
    };
    moe_origin origin;
    char *path = find_whole(name, id, MOE_HUB_MODEL, &origin, error);
    const char *owner = path ? OWNERS[origin] : NULL;
    free(path);
    if (owner)
        return moe_fail(error, MOE_ERROR_ARGUMENT, "%s is in %s", name, owner);
    return moe_fail(error, MOE_ERROR_ARGUMENT,
                    "%s is not a model that moestream downloaded; `moestream list` shows the names",
                    name);
}

bool moe_catalog_remove(const char *name, uint64_t *bytes, moe_error *error) {
    moe_hub_id id;
    *bytes = 0;
    if (!moe_hub_id_parse(name, &id, &(moe_error){0}))
        return refuse_removal(name, NULL, error);
    bool pulled = moe_pulled_remove(name, bytes, error);
    bool cached = !moe_failed(error) && moe_hub_cache_remove(&id, bytes, error);
    return !moe_failed(error) && (pulled || cached || refuse_removal(name, &id, error));
}
