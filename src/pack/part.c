#include "pack/part.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "cluster/handshake.h"
#include "format/packed.h"
#include "models/fingerprint.h"
#include "models/range.h"
#include "pack/folder.h"

// A cluster's pull that is run again keeps the ranges that it began with.
static moe_layer_range begun_in(const char *folder) {
    json_object *record = moe_folder_peek(folder, MOE_PACKED_JOURNAL);
    if (!record)
        record = moe_folder_peek(folder, MOE_PACKED_MANIFEST);
    moe_layer_range layers = {0};
    moe_packed_layers(record, &layers.first, &layers.end);
    json_object_put(record);
    return layers;
}

bool moe_pack_part_of(const char *folder, size_t *first, size_t *end) {
    json_object *manifest = moe_folder_peek(folder, MOE_PACKED_MANIFEST);
    bool part = moe_json_get(manifest, "part") && moe_packed_layers(manifest, first, end);
    json_object_put(manifest);
    return part;
}

static bool choose_layers(const moe_job *job, const moe_bound_model *model, moe_layer_range *layers,
                          moe_error *error) {
    const moe_pack_options *options = job->options;
    const char *text = options->layers;
    *layers = model->layers;
    if (options->cluster)
        return moe_handshake(
            &(moe_rank_info){model, options->cluster, options->bits, begun_in(job->folder)}, layers,
            error);
    return !text || (moe_range_read(&text, layers) && !*text) ||
           moe_fail(error, MOE_ERROR_ARGUMENT,
                    "moe_packing.layers takes a range such as 0-13, not '%s'", options->layers);
}

bool moe_part_choose(moe_part *part, const moe_job *job, const moe_bound_model *model,
                     moe_error *error) {
    *part = (moe_part){0};
    if (!choose_layers(job, model, &part->layers, error) ||
        !moe_model_holds(model, part->layers, error))
        return false;
    part->whole = moe_same_range(part->layers, (moe_layer_range){0, model->architecture.layers});
    return part->whole ||
           moe_weights_fingerprint(model, job->options->bits, &part->fingerprint, error);
}

// What lies outside the trunk's layers, such as a draft head, goes with the last of them.
static size_t layer_by_name(const moe_bound_model *model, const char *name) {
    size_t layer, last = model->architecture.layers - 1;
    return moe_layer_in_name(model->checkpoint, model->trunk, name, &layer) ? moe_min(layer, last)
                                                                            : last;
}

static void mark(const moe_bound_model *model, const moe_stored *stored, bool *kept, bool keep) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (stored->tensor[plane])
            kept[stored->tensor[plane] - model->checkpoint->tensors] = keep;
}

bool moe_part_select(const moe_part *part, const moe_bound_model *model, moe_use *uses,
                     moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    size_t layers = model->architecture.layers;
    bool *kept = calloc(checkpoint->tensor_count, sizeof *kept);
    if (!kept)
        return moe_fail_memory(error);
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        kept[i] =
            uses[i].kind == MOE_USE_VISION
                ? !part->layers.first
                : moe_range_has(part->layers, layer_by_name(model, checkpoint->tensors[i].name));
    // Several layers' tables may be parts of one tensor, which stays if any of them does.
    for (int keep = 0; keep < 2; keep++)
        for (size_t layer = 0; layer < layers; layer++)
            for (size_t i = 0; i < model->lookups[layer].shard_count; i++)
                if (moe_range_has(part->layers, layer) == keep)
                    mark(model, &model->lookups[layer].shards[i], kept, keep);
    mark(model, &model->rope_divisors, kept, true);
    mark(model, &model->embedding, kept, !part->layers.first);
    // A tied head is the embedding, and a layer's tensor may be named outside the layers.
    for (size_t i = 0; i < model->resident_count; i++)
        if (moe_range_has(part->layers, moe_min(model->residents[i].layer, layers - 1)))
            mark(model, &model->residents[i].stored, kept, true);
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (!kept[i])
            uses[i].kind = MOE_USE_DROPPED;
    free(kept);
    return true;
}

static char *marker_path(const char *folder, size_t job, size_t rank) {
    char name[64];
    snprintf(name, sizeof name, ".rank-%zu-of-job-%zu", rank, job);
    return moe_path_join(folder, name);
}

// Host names do not tell of a network file system, so each rank leaves a marker for a moment.
static bool find_sharer(moe_ring *ring, const char *folder, bool *shared, moe_error *error) {
    size_t rank = moe_ring_rank(ring), job = (size_t)time(NULL);
    if (!moe_ring_least(ring, &job, 1, error))
        return false;
    char *mine = marker_path(folder, job, rank);
    bool ok = (mine || moe_fail_memory(error)) &&
              (mkdir(mine, S_IRWXU) == 0 || moe_fail_errno(error, "write in", folder)) &&
              moe_ring_meet(ring, error);
    for (size_t lower = 0; ok && lower < rank; lower++) {
        char *theirs = marker_path(folder, job, lower);
        ok = theirs || moe_fail_memory(error);
        *shared |= theirs && moe_is_folder(theirs);
        free(theirs);
    }
    ok = ok && moe_ring_meet(ring, error);
    if (mine)
        rmdir(mine);
    free(mine);
    return ok && moe_ring_meet(ring, error);
}

char *moe_rank_folder(const char *folder, size_t rank) {
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    char *path;
    return asprintf(&path, "%.*s.rank-%zu", (int)length, folder, rank) < 0 ? NULL : path;
}

char *moe_part_folder(moe_ring *ring, const char *folder, moe_error *error) {
    bool shared = false, existed = moe_is_folder(folder);
    bool ok = moe_make_folders(folder, error) && find_sharer(ring, folder, &shared, error);
    if (!existed && !shared)
        rmdir(folder); // the job makes it again, unless it fails first
    char *path = !ok      ? NULL
                 : shared ? moe_rank_folder(folder, moe_ring_rank(ring))
                          : strdup(folder);
    if (!path)
        moe_fail_memory(error);
    return path;
}
