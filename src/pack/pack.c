#include "pack/pack.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "format/packed.h"
#include "hub/hub.h"
#include "pack/journal.h"
#include "pack/part.h"
#include "pack/pulled.h"

static bool check_options(const moe_pack_options *options, moe_error *error) {
    if (options->bits == 1 || options->bits == 7 || options->bits > 8)
        return moe_fail(
            error, MOE_ERROR_ARGUMENT,
            "moe_packing.bits = %zu has no layout in MLX's affine encoding; use 2, 3, 4, 5, 6 or 8",
            options->bits);
    if (options->layers && options->cluster)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "moe_packing.layers is for one machine; give a cluster moe_options.split");
    return !options->output || *options->output ||
           moe_fail(error, MOE_ERROR_ARGUMENT,
                    "the output folder's name is empty; give one with -o");
}

static bool pack_into(const char *model, const char *output, const moe_pack_options *options,
                      const moe_watcher *progress, moe_error *error) {
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(model, error);
    if (!checkpoint)
        return false;
    checkpoint->to_be_cut = options->layers || options->cluster;
    // Only the folder is resolved: in the hub's cache, a file is a link to a blob with no siblings.
    char *folder = realpath(checkpoint->source->location, NULL);
    bool is_file = folder && checkpoint->container == MOE_GGUF && moe_is_folder(folder);
    char *file = is_file ? moe_path_join(folder, checkpoint->gguf_metadata->name) : NULL;
    moe_job job = {is_file ? file : folder, NULL, output, options};
    bool ok = job.origin ? moe_checkpoint_add_projector(checkpoint, error) &&
                               moe_job_run(&job, checkpoint, progress, error)
                         : moe_fail_errno(error, "find", model);
    free(file);
    free(folder);
    moe_checkpoint_close(checkpoint);
    return ok;
}

typedef struct {
    char text[MOE_SHA1_DIGITS + 1]; // empty for none
} commit_id;

// The commit in a journal's or a manifest's pinned id, if that is of this model.
static commit_id commit_in(const char *pinned, const moe_hub_id *id) {
    moe_hub_id found;
    commit_id commit = {""};
    if (pinned && moe_hub_id_parse(pinned, &found, &(moe_error){0}) &&
        strcmp(found.repository, id->repository) == 0 && strcmp(found.tag, id->tag) == 0 &&
        moe_hub_is_hash(found.revision, MOE_SHA1_DIGITS))
        memcpy(commit.text, found.revision, sizeof commit.text);
    return commit;
}

static moe_hub_id_text pin(moe_hub_id id, commit_id commit) {
    memcpy(id.revision, commit.text, sizeof commit.text);
    return moe_hub_id_format(&id);
}

static bool takes_images(const moe_checkpoint *checkpoint) {
    json_object *config = NULL;
    const moe_family *family = moe_family_of(checkpoint, &config, &(moe_error){0});
    json_object_put(config);
    return family && family->tower;
}

// Other programs may have left out what images need. If that cannot be fetched, the model is
// packed without.
static moe_checkpoint *open_cached(const char *id, const char *path, const moe_watcher *progress,
                                   moe_error *error) {
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(path, error);
    if (!checkpoint || !takes_images(checkpoint))
        return checkpoint;
    moe_checkpoint_close(checkpoint);
    moe_error unfetched = {0};
    free(moe_hub_fetch(id, MOE_HUB_IMAGES, NULL, progress, &unfetched));
    if (unfetched.status != MOE_ERROR_CANCELLED)
        return moe_checkpoint_open_path(path, error);
    *error = unfetched;
    return NULL;
}

// `commit` is the one to read if it can be had, and receives the one that is read. Without it, the
// cache serves only if it has the `acceptable` one, where that is given.
static moe_checkpoint *open_commit(const moe_job *job, const moe_hub_id *id, commit_id *commit,
                                   commit_id acceptable, const moe_watcher *progress,
                                   moe_error *error) {
    commit_id cached = *commit;
    bool known = *cached.text || (moe_hub_cached_commit(id, cached.text) &&
                                  (!*acceptable.text || strcmp(cached.text, acceptable.text) == 0));
    char *path = known ? moe_hub_cached(pin(*id, cached).text, MOE_HUB_MODEL) : NULL;
    if (path) {
        *commit = cached;
        moe_checkpoint *checkpoint = open_cached(pin(*id, cached).text, path, progress, error);
        free(path);
        return checkpoint;
    }
    moe_source *source = moe_hub_open(job->origin, *commit->text ? commit->text : NULL,
                                      MOE_HUB_IMAGES, progress, error);
    if (!source)
        return NULL;
    memcpy(commit->text, moe_hub_commit(source), sizeof commit->text);
    return moe_checkpoint_open(source, moe_hub_gguf_name(source), error);
}

static bool is_damaged(const char *folder, const moe_watcher *progress) {
    moe_error found = {0};
    moe_verify(folder, progress, &(moe_verified){0}, &found);
    return found.status == MOE_ERROR_INPUT;
}

// An unfinished pull goes on with the commit that it began with, and a damaged folder is repaired
// from the one that it was made from, wherever the branch has moved since.
static bool pull_into(moe_job job, const moe_hub_id *id, const moe_watcher *progress,
                      moe_error *error) {
    moe_arena arena = {0};
    json_object *manifest = moe_folder_peek(job.folder, MOE_PACKED_MANIFEST);
    commit_id commit = commit_in(moe_journal_pin(&job, &arena), id);
    commit_id made_from = commit_in(moe_json_text(manifest, "source"), id);
    json_object_put(manifest);
    moe_arena_free(&arena);
    moe_checkpoint *checkpoint = open_commit(&job, id, &commit, made_from, progress, error);
    if (checkpoint && *made_from.text && strcmp(made_from.text, commit.text) != 0 &&
        !moe_hub_is_hash(id->revision, MOE_SHA1_DIGITS) && is_damaged(job.folder, progress)) {
        moe_checkpoint_close(checkpoint);
        commit = made_from;
        checkpoint = open_commit(&job, id, &commit, made_from, progress, error);
    }
    if (!checkpoint)
        return false;
    moe_hub_id_text pinned = pin(*id, commit);
    job.pinned = pinned.text;
    checkpoint->to_be_cut = job.options->layers || job.options->cluster;
    bool ok = moe_checkpoint_add_projector(checkpoint, error) &&
              moe_job_run(&job, checkpoint, progress, error);
    moe_checkpoint_close(checkpoint);
    return ok;
}

// Takes over `asked`, a heap string or NULL after a failure.
static char *choose_folder(char *asked, const moe_pack_options *options, moe_error *error) {
    if (!asked)
        moe_fail_memory(error);
    if (!asked || !options->cluster)
        return asked;
    char *folder = moe_part_folder(options->cluster->ring, asked, error);
    free(asked);
    return folder;
}

// A cluster's work is done once every rank's is.
static char *conclude(char *folder, const moe_pack_options *options, moe_error *error) {
    moe_ring *ring = options->cluster ? options->cluster->ring : NULL;
    if (!moe_failed(error) && (!ring || moe_ring_meet(ring, error)))
        return folder;
    if (ring)
        moe_ring_abandon(ring, error);
    free(folder);
    return NULL;
}

char *moe_pack(const char *model, const moe_pack_options *options, const moe_watcher *progress,
               moe_error *error) {
    char *folder = NULL;
    if (!options->output)
        moe_fail(error, MOE_ERROR_ARGUMENT, "pack needs an output folder; give one with -o");
    else if (check_options(options, error) &&
             (folder = choose_folder(strdup(options->output), options, error)))
        pack_into(model, folder, options, progress, error);
    return conclude(folder, options, error);
}

char *moe_pull(const char *id, const moe_pack_options *options, const moe_watcher *progress,
               moe_error *error) {
    moe_hub_id parsed;
    char *folder = NULL;
    if (check_options(options, error) && moe_hub_id_parse(id, &parsed, error) &&
        (folder =
             choose_folder(options->output ? strdup(options->output) : moe_pulled_path(id, error),
                           options, error)))
        pull_into((moe_job){moe_hub_id_format(&parsed).text, NULL, folder, options}, &parsed,
                  progress, error);
    return conclude(folder, options, error);
}
