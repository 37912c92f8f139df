// Ollama's store, and its names: [[HOST/]NAMESPACE/]NAME[:TAG], in any case.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "catalog/other_programs.h"
#include "format/ollama.h"

// Where Ollama keeps them when it runs as a service: by its own installer, Arch, NixOS and Snap.
static const char *const SERVICE_STORES[] = {
    "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama",
    "/var/lib/ollama/models",           "/var/snap/ollama/common/models",
};

// Appends the shortest form of a name, without what Ollama would assume.
static void shorten(moe_buffer *out, const char *name) {
    static const char *const ASSUMED[] = {
        "https://", "http://", "ollama://", "registry.ollama.ai/", "ollama.com/", "library/"};
    for (size_t i = 0; i < MOE_COUNT(ASSUMED); i++)
        name += moe_name_starts(name, ASSUMED[i]) ? strlen(ASSUMED[i]) : 0;
    moe_buffer_printf(out, "%s%s", name, strchr(moe_base_name(name), ':') ? "" : ":latest");
}

static bool add_manifest(moe_catalog *catalog, const char *manifest, const char *within,
                         moe_error *error) {
    const char *tag = moe_base_name(within);
    moe_buffer whole = {0}, name = {0};
    moe_buffer_printf(&whole, "%.*s:%s", (int)(tag - 1 - within), within, tag);
    shorten(&name, whole.failed ? "" : whole.data);
    moe_catalog_entry entry = {MOE_ORIGIN_OLLAMA, name.data, manifest, manifest, .finished = true};
    moe_source *source = moe_ollama_open(manifest, &(moe_error){0});
    for (size_t i = 0; source && i < source->file_count; i++)
        entry.bytes += source->files[i].size;
    if (source)
        entry.weights = moe_source_find(source, MOE_OLLAMA_MODEL)->path;
    bool ok = whole.failed || name.failed ? moe_fail_memory(error)
                                          : moe_catalog_add(catalog, entry, error);
    if (source)
        source->close(source);
    moe_buffer_free(&whole);
    moe_buffer_free(&name);
    return ok;
}

static bool scan_store(moe_catalog *catalog, const char *store, const char *below,
                       moe_error *error) {
    const char *folder = moe_arena_printf(&catalog->arena, "%s%s%smanifests", store,
                                          moe_name_ends(store, "/") ? "" : "/", below);
    glob_t found = {0};
    bool ok = folder ? moe_glob(folder, "*/*/*/*", &found, error) : moe_fail_memory(error);
    for (size_t i = 0; ok && i < found.gl_pathc; i++)
        ok =
            !moe_is_ollama_manifest(found.gl_pathv[i]) ||
            add_manifest(catalog, found.gl_pathv[i], found.gl_pathv[i] + strlen(folder) + 1, error);
    globfree(&found);
    return ok;
}

bool moe_ollama_scan(moe_catalog *catalog, moe_error *error) {
    const char *chosen = getenv("OLLAMA_MODELS"), *home = getenv("HOME");
    if (chosen && *chosen)
        return scan_store(catalog, chosen, "", error);
    bool ok = !home || !*home || scan_store(catalog, home, ".ollama/models/", error);
    for (size_t i = 0; ok && i < MOE_COUNT(SERVICE_STORES); i++)
        ok = scan_store(catalog, SERVICE_STORES[i], "", error);
    return ok;
}

char *moe_ollama_find(const char *name, moe_error *error) {
    moe_catalog catalog = {0};
    moe_buffer wanted = {0};
    shorten(&wanted, name);
    const char *found = NULL;
    if (wanted.failed ? moe_fail_memory(error) : moe_ollama_scan(&catalog, error))
        for (size_t i = 0; !found && i < catalog.count; i++)
            if (strcasecmp(catalog.entries[i].name, wanted.data) == 0)
                found = catalog.entries[i].path;
    char *path = found ? strdup(found) : NULL;
    if (found && !path)
        moe_fail_memory(error);
    moe_buffer_free(&wanted);
    moe_catalog_free(&catalog);
    return path;
}
