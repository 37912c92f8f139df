#include "pack/pack.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "hub/hub.h"
#include "hub/id.h"
#include "pack/part.h"
#include "pack/pulled.h"

static bool check_options(const moe_pack_options *options, moe_fault *fault) {
    if (options->bits == 1 || options->bits == 7 || options->bits > 8)
        return moe_fail(
            fault, MOE_FAULT_ARGUMENT,
            "moe_packing.bits = %zu has no layout in MLX's affine encoding; use 2, 3, 4, 5, 6 or 8",
            options->bits);
    if (options->layers && options->cluster)
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "moe_packing.layers is for one machine; give a cluster moe_options.split");
    return !options->output || *options->output ||
           moe_fail(fault, MOE_FAULT_ARGUMENT,
                    "the output folder's name is empty; give one with -o");
}

static bool pack_into(const char *model, const char *output, const moe_pack_options *options,
                      const moe_progress *progress, moe_fault *fault) {
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(model, fault);
    if (!checkpoint)
        return false;
    checkpoint->to_be_cut = options->layers || options->cluster;
    // Only the folder is resolved: in the hub's cache, a file is a link to a blob with no siblings.
    char *folder = realpath(checkpoint->source->location, NULL);
    bool is_file = folder && checkpoint->container == MOE_GGUF && moe_is_folder(folder);
    char *file = is_file ? moe_path_join(folder, checkpoint->gguf_metadata->name) : NULL;
    moe_job job = {is_file ? file : folder, NULL, output, options};
    bool ok = job.origin ? moe_job_run(&job, checkpoint, progress, fault)
                         : moe_fail_errno(fault, "find", model);
    free(file);
    free(folder);
    moe_checkpoint_close(checkpoint);
    return ok;
}

// An unfinished pull goes on with the commit that it began with, if the hub still has it.
static moe_source *open_repository(const moe_job *job, moe_arena *arena,
                                   const moe_progress *progress, moe_fault *fault) {
    const char *pinned = moe_job_unfinished_pin(job, arena);
    moe_fault attempt = {0};
    moe_source *source = pinned ? moe_hub_open(pinned, progress, &attempt) : NULL;
    if (source)
        return source;
    // After a passing failure, a newer commit would void the work that is done.
    if (!pinned || attempt.status == MOE_FAULT_ARGUMENT || moe_hub_lacks_revision(&attempt))
        return moe_hub_open(job->origin, progress, fault);
    moe_fault_record(fault, attempt.status, "%s", attempt.message);
    return NULL;
}

static bool pull_into(moe_job job, const moe_hub_id *id, const moe_progress *progress,
                      moe_fault *fault) {
    moe_arena arena = {0};
    moe_source *source = open_repository(&job, &arena, progress, fault);
    moe_checkpoint *checkpoint =
        source ? moe_checkpoint_open(source, moe_hub_gguf_name(source), fault) : NULL;
    if (checkpoint) {
        checkpoint->to_be_cut = job.options->layers || job.options->cluster;
        job.pinned = moe_arena_printf(&arena, "%s%s%s@%s", id->repository, *id->tag ? ":" : "",
                                      id->tag, moe_hub_commit(source));
    }
    bool ok = checkpoint && (job.pinned ? moe_job_run(&job, checkpoint, progress, fault)
                                        : moe_fail_memory(fault));
    moe_checkpoint_close(checkpoint);
    moe_arena_free(&arena);
    return ok;
}

// Takes over `asked`, a heap string or NULL after a failure.
static char *choose_folder(char *asked, const moe_pack_options *options, moe_fault *fault) {
    if (!asked)
        moe_fail_memory(fault);
    if (!asked || !options->cluster)
        return asked;
    char *folder = moe_part_folder(options->cluster->ring, asked, fault);
    free(asked);
    return folder;
}

// A cluster's work is done once every rank's is.
static char *conclude(char *folder, const moe_pack_options *options, moe_fault *fault) {
    moe_ring *ring = options->cluster ? options->cluster->ring : NULL;
    if (!moe_failed(fault) && (!ring || moe_ring_meet(ring, fault)))
        return folder;
    if (ring)
        moe_ring_abandon(ring, fault);
    free(folder);
    return NULL;
}

char *moe_pack(const char *model, const moe_pack_options *options, const moe_progress *progress,
               moe_fault *fault) {
    char *folder = NULL;
    if (!options->output)
        moe_fail(fault, MOE_FAULT_ARGUMENT, "pack needs an output folder; give one with -o");
    else if (check_options(options, fault) &&
             (folder = choose_folder(strdup(options->output), options, fault)))
        pack_into(model, folder, options, progress, fault);
    return conclude(folder, options, fault);
}

char *moe_pull(const char *id, const moe_pack_options *options, const moe_progress *progress,
               moe_fault *fault) {
    moe_hub_id parsed;
    char *folder = NULL;
    if (check_options(options, fault) && moe_hub_id_parse(id, &parsed, fault) &&
        (folder =
             choose_folder(options->output ? strdup(options->output) : moe_pulled_path(id, fault),
                           options, fault)))
        pull_into((moe_job){id, NULL, folder, options}, &parsed, progress, fault);
    return conclude(folder, options, fault);
}
