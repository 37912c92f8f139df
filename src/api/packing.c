// Packed and pulled models.
#include <stdlib.h>

#include "api/handle.h"
#include "pack/pack.h"

static char *find_on_disk(const char *name, moe_fault *fault) {
    char *path = moe_find_model(name, MOE_FOR_RUNNING, fault);
    if (!path)
        moe_fail(fault, MOE_FAULT_INPUT,
                 "%s is not on this machine; to download it, run: moestream pull %s", name, name);
    return path;
}

typedef struct {
    moe_pack_options options;
    moe_settings settings;
    moe_packing given;
} packing_call;

static bool understand(packing_call *call, const moe_packing *packing, moe_fault *fault) {
    const moe_packing *given = &call->given;
    if (!MOE_ACCEPT(&call->given, packing, fault) ||
        !moe_settings_of(given->options, &call->settings, fault))
        return false;
    call->options = (moe_pack_options){given->output, given->bits, given->layers,
                                       call->settings.ring ? &call->settings : NULL};
    return true;
}

bool moe_model_pack(const char *name, const moe_packing *packing, moe_error *error) {
    moe_fault fault = {0};
    packing_call call = {0};
    if (understand(&call, packing, &fault) && !call.given.output)
        moe_fail(&fault, MOE_FAULT_ARGUMENT, "packing %s needs an output folder", name);
    char *path = moe_failed(&fault) ? NULL : find_on_disk(name, &fault);
    if (path)
        free(moe_pack(path, &call.options, &call.given.watcher, &fault));
    else if (call.settings.ring)
        moe_ring_abandon(call.settings.ring, &fault);
    free(path);
    return moe_conclude(&fault, error);
}

char *moe_model_pull(const char *hub_id, const moe_packing *packing, moe_error *error) {
    moe_fault fault = {0};
    packing_call call;
    char *folder = understand(&call, packing, &fault)
                       ? moe_pull(hub_id, &call.options, &call.given.watcher, &fault)
                       : NULL;
    moe_conclude(&fault, error);
    return folder;
}

bool moe_packed_range(const char *folder, size_t *first_layer, size_t *layers) {
    size_t end;
    bool part = moe_pack_part_of(folder, first_layer, &end);
    if (part)
        *layers = end - *first_layer;
    return part;
}

moe_soundness *moe_model_verify(const char *name, const moe_watcher *watcher, moe_error *error) {
    moe_fault fault = {0};
    moe_verified found;
    moe_soundness *result = NULL;
    char *path = find_on_disk(name, &fault);
    if (path && moe_verify(path, watcher, &found, &fault)) {
        if ((result = malloc(sizeof *result)))
            *result = (moe_soundness){found.files,       found.tensors,     found.bytes,
                                      found.checksums,   found.first_layer, found.layers,
                                      found.model_layers};
        else
            moe_fail_memory(&fault);
    }
    free(path);
    moe_conclude(&fault, error);
    return result;
}

bool moe_list_pulled(moe_pulled_visitor *visit, void *user, moe_error *error) {
    moe_fault fault = {0};
    moe_arena arena = {0};
    const moe_pulled *models;
    size_t count;
    if (moe_pulled_list(&arena, &models, &count, &fault))
        for (size_t i = 0; i < count; i++)
            visit(user, models[i].id, models[i].path, models[i].bytes, models[i].finished);
    moe_arena_free(&arena);
    return moe_conclude(&fault, error);
}

bool moe_remove_pulled(const char *hub_id, uint64_t *bytes_freed, moe_error *error) {
    moe_fault fault = {0};
    uint64_t bytes = 0;
    moe_pulled_remove(hub_id, &bytes, &fault);
    if (bytes_freed)
        *bytes_freed = bytes;
    return moe_conclude(&fault, error);
}
