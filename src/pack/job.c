#include "pack/job.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "format/packed.h"
#include "pack/header.h"
#include "pack/journal.h"
#include "pack/repair.h"

// Room for the manifest and two journals at once, each of which lists the checksums twice.
enum { BOOKKEEPING_BYTES = 3 * 8192, BOOKKEEPING_BYTES_PER_CHECKSUM = 5 * 20 };

static bool save_journal(void *journal, moe_error *error) {
    return moe_journal_save(journal, error);
}

static bool add_settings(const moe_folder *folder, const moe_layout *layout, moe_error *error) {
    for (const moe_output_file *file = layout->files; file < layout->files + layout->file_count;
         file++)
        if (file->kind == MOE_OUTPUT_SETTING &&
            !moe_folder_add_setting(folder, file->name, &file->header, error))
            return false;
    return true;
}

// A projector that the source does not bring is one that the user put there.
static bool clear_weights(const moe_folder *folder, const moe_layout *layout, moe_error *error) {
    for (size_t i = 0; i < layout->file_count; i++)
        if (strcmp(layout->files[i].name, MOE_PACKED_PROJECTOR) == 0 &&
            !moe_folder_remove(folder, MOE_PACKED_PROJECTOR, error))
            return false;
    return moe_folder_clear(folder, false, error);
}

static bool write_folder(moe_journal *journal, const moe_watcher *progress, moe_error *error) {
    const moe_folder *folder = journal->folder;
    const moe_layout *layout = journal->layout;
    bool afresh = !journal->position.shards_done && !journal->position.offset;
    uint64_t needed = moe_writer_space_needed(layout, NULL, folder->path) + BOOKKEEPING_BYTES +
                      layout->checksum_count * BOOKKEEPING_BYTES_PER_CHECKSUM;
    moe_scatter_task task = {
        .layout = layout, .progress = progress, .save = save_journal, .context = journal};
    bool ok = moe_folder_check_space(folder, needed, error) && moe_journal_save(journal, error) &&
              moe_folder_remove(folder, MOE_PACKED_MANIFEST, error) &&
              (!afresh || clear_weights(folder, layout, error)) &&
              add_settings(folder, layout, error) &&
              (task.writer = moe_writer_open(layout, NULL, folder->path, error)) &&
              moe_scatter(&task, &journal->position, error) && moe_writer_sync(task.writer, error);
    moe_writer_close(task.writer);
    if (!ok)
        return false;
    moe_buffer text = {0};
    moe_manifest_write(&text, layout, journal->job->pinned, journal->position.checksums);
    ok = moe_folder_put(folder, MOE_PACKED_MANIFEST, &text, error) &&
         moe_folder_remove(folder, MOE_PACKED_JOURNAL, error);
    moe_buffer_free(&text);
    return ok;
}

// Whether the source, read through, gives every file that the manifest lists.
static bool gives_same_files(moe_journal *journal, const json_object *manifest,
                             const moe_watcher *progress, moe_error *error) {
    moe_scatter_task task = {.layout = journal->layout, .progress = progress};
    json_object *ours =
        moe_scatter(&task, &journal->position, error)
            ? moe_manifest_make(journal->layout, NULL, journal->position.checksums, error)
            : NULL;
    const json_object *files = moe_json_get(manifest, "files");
    bool same = ours;
    for (size_t i = 0; same && i < moe_json_length(files); i++) {
        json_object *entry = json_object_array_get_idx(files, i);
        const char *name = moe_json_text(entry, "name");
        same = name && json_object_equal(entry, (json_object *)moe_packed_entry(ours, name));
    }
    json_object_put(ours);
    return same;
}

// A commit identifies a repository's contents, but only its bytes identify a local source.
static bool check_same_model(moe_journal *journal, const json_object *manifest,
                             const moe_watcher *progress, moe_error *error) {
    const moe_job *job = journal->job;
    const char *source = moe_json_text(manifest, "source");
    if (json_object_get_int(moe_json_get(manifest, "format_version")) == MOE_PACKED_VERSION &&
        moe_record_fits(manifest, job, journal->layout) &&
        (job->pinned ? source && strcmp(source, job->pinned) == 0
                     : gives_same_files(journal, manifest, progress, error)))
        return true;
    return job->options->output
               ? moe_fail(error, MOE_ERROR_ARGUMENT,
                          "%s already holds another packed model or revision, or other layers; "
                          "remove it, or choose another folder",
                          job->folder)
               : moe_fail(error, MOE_ERROR_ARGUMENT,
                          "%s is already pulled, at another revision or width, or in other layers; "
                          "run `moestream rm %s` first",
                          job->origin, job->origin);
}

// A folder whose manifest is damaged does not run, and is written again.
static bool renew(moe_journal *journal, const moe_watcher *progress, moe_error *error) {
    char *path = moe_path_join(journal->folder->path, MOE_PACKED_MANIFEST);
    moe_error unread = {0};
    json_object *manifest = path ? moe_json_load(path, &unread) : NULL;
    bool ok;
    if (manifest)
        ok = check_same_model(journal, manifest, progress, error) &&
             moe_repair(journal->folder, manifest, journal->layout, progress, error);
    else if (unread.status == MOE_ERROR_INPUT)
        ok = write_folder(journal, progress, error);
    else
        ok = path ? moe_fail(error, unread.status, "%s", unread.message) : moe_fail_memory(error);
    json_object_put(manifest);
    free(path);
    return ok;
}

static bool is_source(const moe_job *job) {
    char *folder = realpath(job->folder, NULL);
    bool same = folder && strcmp(folder, job->origin) == 0;
    free(folder);
    return same;
}

static bool fill_folder(moe_journal *journal, const moe_watcher *progress, moe_error *error) {
    const moe_folder *folder = journal->folder;
    if (is_source(journal->job))
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "%s is the model's own folder; choose a new one with -o", folder->path);
    if (folder->has_journal)
        return moe_journal_resume(journal, error) && write_folder(journal, progress, error);
    if (folder->has_manifest)
        return renew(journal, progress, error);
    if (folder->has_others)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "%s is not empty, and is not a packed folder; choose a new one with -o",
                        folder->path);
    return write_folder(journal, progress, error);
}

static bool report_kept_settings(const moe_job *job, const moe_layout *layout, moe_error *error) {
    for (const moe_output_file *file = layout->files;
         job->options->on_kept && file < layout->files + layout->file_count; file++) {
        if (file->kind != MOE_OUTPUT_SETTING)
            continue;
        char *path = moe_path_join(job->folder, file->name);
        moe_buffer found = {0};
        moe_error unread = {0}; // a longer file is refused as input
        if (!path)
            return moe_fail_memory(error);
        bool read = moe_file_read(path, file->bytes, &found, &unread);
        if (read ? found.length != file->bytes ||
                       memcmp(found.data, file->header.data, found.length) != 0
                 : unread.status == MOE_ERROR_INPUT)
            job->options->on_kept(job->options->user, path);
        moe_buffer_free(&found);
        free(path);
    }
    return true;
}

bool moe_job_run(const moe_job *job, const moe_checkpoint *checkpoint, const moe_watcher *progress,
                 moe_error *error) {
    moe_bound_model *model = moe_model_bind(checkpoint, error);
    if (!model)
        return false;
    bool existed = moe_is_folder(job->folder);
    moe_part part;
    moe_layout layout = {0};
    moe_folder folder = {0};
    moe_journal journal = {job, &layout, .folder = &folder};
    bool ok = moe_part_choose(&part, job, model, error) &&
              moe_layout_plan(&layout, model, &part, job->options->bits, error) &&
              moe_scatter_position_init(&journal.position, &layout, error) &&
              moe_make_folders(job->folder, error) && moe_folder_open(&folder, job->folder, error);
    if (ok) {
        ok = fill_folder(&journal, progress, error) && report_kept_settings(job, &layout, error);
        if (!ok && !existed)
            rmdir(job->folder); // succeeds only if nothing was written
    }
    moe_folder_close(&folder);
    moe_scatter_position_free(&journal.position);
    moe_layout_free(&layout);
    moe_model_unbind(model);
    return ok;
}
