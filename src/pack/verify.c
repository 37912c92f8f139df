// Checks a whole model: its structure, and every checksum that it has.
#include <string.h>

#include "format/packed.h"
#include "models/model.h"
#include "pack/damage.h"
#include "pack/pack.h"

static bool check_structure(const moe_checkpoint *checkpoint, moe_verified *verified,
                            moe_error *error) {
    moe_bound_model *model = moe_model_bind(checkpoint, error);
    if (!model)
        return false;
    *verified = (moe_verified){
        .files = checkpoint->file_count,
        .tensors = checkpoint->tensor_count,
        .first_layer = model->layers.first,
        .layers = model->layers.end - model->layers.first,
        .model_layers = model->architecture.layers,
        .checksums = true,
    };
    moe_model_unbind(model);
    for (size_t i = 0; i < checkpoint->file_count; i++)
        verified->bytes += checkpoint->files[i].source_file->size;
    return true;
}

static bool check_weights(const moe_checkpoint *checkpoint, const moe_watcher *progress,
                          moe_verified *verified, moe_error *error) {
    moe_scan_meter meter = {progress, 0, verified->bytes};
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        bool checked;
        if (!moe_check_weight_file(checkpoint, i, &checked, &meter, error))
            return false;
        verified->checksums &= checked || checkpoint->container == MOE_PACKED;
    }
    return true;
}

static bool check_settings(moe_source *source, moe_error *error) {
    json_object *manifest = moe_packed_manifest(source, error);
    const json_object *files = moe_json_get(manifest, "files");
    for (size_t i = 0; i < moe_json_length(files) && !moe_failed(error); i++) {
        const json_object *entry = json_object_array_get_idx(files, i);
        const char *name = moe_json_text(entry, "name");
        bool matches;
        if (!moe_json_get(entry, "header_bytes") && strcmp(name, MOE_PACKED_PROJECTOR) != 0 &&
            moe_checksum_matches(source, entry, &matches, error) && !matches)
            moe_fail(error, MOE_ERROR_INPUT,
                     "%s/%s was edited or is damaged, though the weights are whole; to restore it, "
                     "delete it and run the pull or pack that made it again",
                     source->location, name);
    }
    json_object_put(manifest);
    return !moe_failed(error);
}

bool moe_verify(const char *model, const moe_watcher *progress, moe_verified *verified,
                moe_error *error) {
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(model, error);
    bool ok = checkpoint && moe_checkpoint_add_projector(checkpoint, error) &&
              check_structure(checkpoint, verified, error) &&
              check_weights(checkpoint, progress, verified, error) &&
              (checkpoint->container != MOE_PACKED || check_settings(checkpoint->source, error));
    moe_checkpoint_close(checkpoint);
    return ok;
}
