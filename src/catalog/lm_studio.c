// LM Studio's models folder, which holds each hub repository as PUBLISHER/NAME.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "catalog/other_programs.h"
#include "hub/choice.h"
#include "hub/id.h"

enum { MAX_POINTER_BYTES = 4096 };

// A pointer file names it. Otherwise it is in the older of its two usual places, if that exists.
static const char *find_home(moe_arena *arena, const char *user_home) {
    const char *pointer = moe_arena_printf(arena, "%s/.lmstudio-home-pointer", user_home);
    const char *home = moe_arena_printf(arena, "%s/.cache/lm-studio", user_home);
    moe_buffer text = {0};
    if (pointer && moe_file_read(pointer, MAX_POINTER_BYTES, &text, &(moe_error){0}) && text.length)
        home = moe_arena_text(arena, text.data, strcspn(text.data, "\r\n"));
    else if (home && !moe_is_folder(home))
        home = moe_arena_printf(arena, "%s/.lmstudio", user_home);
    moe_buffer_free(&text);
    return home;
}

static const char *find_models_folder(moe_arena *arena, const char *user_home) {
    const char *home = find_home(arena, user_home);
    const char *path = home ? moe_arena_printf(arena, "%s/settings.json", home) : NULL;
    if (!path)
        return NULL;
    json_object *settings = moe_json_load(path, &(moe_error){0});
    const char *chosen = moe_json_text(settings, "downloadsFolder");
    const char *folder = chosen && *chosen ? moe_arena_printf(arena, "%s", chosen)
                                           : moe_arena_printf(arena, "%s/models", home);
    json_object_put(settings);
    return folder;
}

typedef struct {
    const char *folder;
    const char *name; // PUBLISHER/NAME
    moe_hub_listing files;
    moe_error unread; // which only a search for this very repository need know
    void *context;
} repository;

static bool each_repository(bool (*visit)(repository *found, moe_error *error), void *context,
                            moe_error *error) {
    const char *home = getenv("HOME");
    if (!home || !*home)
        return true;
    moe_arena arena = {0};
    const char *models = find_models_folder(&arena, home);
    glob_t found = {0};
    bool ok = models ? moe_glob(models, "*/*", &found, error) : moe_fail_memory(error);
    for (size_t i = 0; ok && i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i], *name = moe_base_name(folder) - 1;
        while (name[-1] != '/')
            name--;
        repository next = {folder, name, .context = context};
        if (!moe_is_folder(folder))
            continue;
        moe_hub_list_folder(folder, &next.files, &next.unread);
        ok = next.unread.status == MOE_ERROR_MEMORY ? moe_fail_memory(error) : visit(&next, error);
        moe_hub_listing_free(&next.files);
    }
    globfree(&found);
    moe_arena_free(&arena);
    return ok;
}

static char *model_path(const repository *found, const moe_hub_listing *model) {
    const char *gguf = moe_hub_chosen_gguf(model);
    return gguf ? moe_path_join(found->folder, gguf) : strdup(found->folder);
}

static bool add_model(void *context, const char *tag, const moe_hub_listing *weights,
                      moe_error *error) {
    const repository *found = context;
    moe_catalog *catalog = found->context;
    char *path = model_path(found, weights);
    moe_catalog_entry entry = {
        MOE_ORIGIN_LM_STUDIO,
        moe_arena_printf(&catalog->arena, "%s%s%s", found->name, *tag ? ":" : "", tag), path, path,
        .finished = !moe_hub_lacks_a_part(weights)};
    for (size_t i = 0; i < weights->count; i++)
        entry.bytes += weights->files[i].size;
    bool ok = entry.name && path ? moe_catalog_add(catalog, entry, error) : moe_fail_memory(error);
    free(path);
    return ok;
}

static bool add_repository(repository *found, moe_error *error) {
    return moe_failed(&found->unread) || moe_hub_each_model(&found->files, add_model, found, error);
}

bool moe_lm_studio_scan(moe_catalog *catalog, moe_error *error) {
    return each_repository(add_repository, catalog, error);
}

typedef struct {
    const char *name;
    size_t length; // of the name, without its tag
    const char *tag;
    char *path;
} search;

// With or without an `ending`.
static bool is_called(const search *s, const char *name, const char *ending) {
    return strncasecmp(name, s->name, s->length) == 0 &&
           (!name[s->length] || strcasecmp(name + s->length, ending) == 0);
}

// The tag that the search asks of this repository, or NULL if it does not name it or a file in it.
static const char *tag_in(const search *s, const repository *found) {
    if (is_called(s, found->name, "-GGUF") || is_called(s, moe_base_name(found->name), "-GGUF"))
        return s->tag;
    for (size_t i = 0; !*s->tag && i < found->files.count; i++) {
        const char *file = found->files.files[i].name;
        if (moe_name_ends(file, ".gguf") && is_called(s, moe_base_name(file), ".gguf"))
            return file;
    }
    return NULL;
}

static bool search_repository(repository *found, moe_error *error) {
    search *s = found->context;
    const char *tag = tag_in(s, found);
    moe_error lacking = found->unread;
    if (!tag)
        return true;
    if (moe_failed(&lacking) || !moe_hub_choose(&found->files, tag, MOE_HUB_MODEL, &lacking))
        // The hub may have what a whole id asks for, but a short name has nowhere else to go.
        return memchr(s->name, '/', s->length) ||
               moe_fail(error, lacking.status, "%s: %s", found->folder, lacking.message);
    if (moe_hub_lacks_a_part(&found->files))
        return true;
    if (s->path)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "LM Studio has several models called %s; give the name that `moestream "
                        "list` shows, such as %s",
                        s->name, found->name);
    return (s->path = model_path(found, &found->files)) || moe_fail_memory(error);
}

char *moe_lm_studio_find(const char *name, moe_error *error) {
    moe_hub_id id;
    size_t length = strcspn(name, ":@"); // LM Studio itself writes NAME@TAG
    search s = {name, length, name + length + (name[length] != '\0'), NULL};
    if (moe_hub_id_parse(name, &id, &(moe_error){0})) {
        if (strcmp(id.revision, "main") != 0)
            return NULL;
        s = (search){id.repository, strlen(id.repository), id.tag, NULL};
    }
    if (each_repository(search_repository, &s, error))
        return s.path;
    free(s.path);
    return NULL;
}
