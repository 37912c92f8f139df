// Making and checking packed models.
#include <stdlib.h>

#include "api/handle.h"
#include "catalog/catalog.h"
#include "pack/pack.h"

static char *find_on_disk(const char *name, moe_error *failure) {
    char *path = moe_catalog_find(name, MOE_HUB_MODEL, failure);
    if (!path)
        moe_fail(failure, MOE_ERROR_INPUT,
                 "%s is not on this machine; to download it, run: moestream pull %s", name, name);
    return path;
}

typedef struct {
    moe_pack_options options;
    moe_settings settings;
    moe_packing given;
} packing_call;

static bool understand(packing_call *call, const moe_packing *packing, moe_error *failure) {
    const moe_packing *given = &call->given;
    if (!MOE_ACCEPT(&call->given, packing, failure) ||
        !moe_settings_of(given->options, &call->settings, failure))
        return false;
    call->options = (moe_pack_options){given->output,  given->bits,
                                       given->layers,  call->settings.ring ? &call->settings : NULL,
                                       given->on_kept, given->watcher.user};
    return true;
}

bool moe_model_pack(const char *name, const moe_packing *packing, moe_error *error) {
    moe_error failure = {0};
    packing_call call = {0};
    if (understand(&call, packing, &failure) && !call.given.output)
        moe_fail(&failure, MOE_ERROR_ARGUMENT, "packing %s needs an output folder", name);
    char *path = moe_failed(&failure) ? NULL : find_on_disk(name, &failure);
    if (path)
        free(moe_pack(path, &call.options, &call.given.watcher, &failure));
    else if (call.settings.ring)
        moe_ring_abandon(call.settings.ring, &failure);
    free(path);
    return moe_conclude(&failure, error);
}

char *moe_model_pull(const char *hub_id, const moe_packing *packing, moe_error *error) {
    moe_error failure = {0};
    packing_call call;
    char *folder = understand(&call, packing, &failure)
                       ? moe_pull(hub_id, &call.options, &call.given.watcher, &failure)
                       : NULL;
    moe_conclude(&failure, error);
    return folder;
}

moe_soundness *moe_model_verify(const char *name, const moe_watcher *watcher, moe_error *error) {
    moe_error failure = {0};
    moe_verified found;
    moe_soundness *result = NULL;
    char *path = find_on_disk(name, &failure);
    if (path && moe_verify(path, watcher, &found, &failure)) {
        if ((result = malloc(sizeof *result)))
            *result = (moe_soundness){found.files,       found.tensors,     found.bytes,
                                      found.checksums,   found.first_layer, found.layers,
                                      found.model_layers};
        else
            moe_fail_memory(&failure);
    }
    free(path);
    moe_conclude(&failure, error);
    return result;
}
