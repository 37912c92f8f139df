#include "pack/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "format/checksums.h"
#include "format/packed.h"
#include "models/range.h"
#include "pack/folder.h"
#include "pack/header.h"
#include "pack/scatter.h"

// Room for the manifest and two journals at once.
enum { BOOKKEEPING_BYTES = 3 * 8192, BOOKKEEPING_BYTES_PER_CHECKSUM = 3 * 20 };

typedef struct {
    const moe_job *job;
    const moe_checkpoint *checkpoint;
    const moe_progress *progress;
    moe_layout layout;
    moe_folder folder;
    uint64_t fingerprint;
    size_t shards_done;
    uint64_t *checksums;
} run;

static bool says(const json_object *object, const char *key, const char *expected) {
    const char *text = moe_json_text(object, key);
    return text && expected ? strcmp(text, expected) == 0 : text == expected;
}

static bool has_bits(const json_object *object, const moe_job *job) {
    int64_t bits;
    return moe_json_integer(moe_json_get(object, "bits"), &bits) &&
           (size_t)bits == job->options->bits;
}

// A journal that names no layers is of a whole model.
static bool has_layers(const json_object *object, const run *r) {
    moe_layer_range layers;
    return moe_packed_layers(object, &layers.first, &layers.end)
               ? moe_same_range(layers, r->layout.part.layers)
               : r->layout.part.whole;
}

static bool is_same_job(const json_object *journal, const moe_job *job) {
    return says(journal, "origin", job->origin) && has_bits(journal, job);
}

const char *moe_job_unfinished_pin(const moe_job *job, moe_arena *arena) {
    json_object *journal = moe_folder_peek(job->folder, MOE_PACKED_JOURNAL);
    const char *pinned = is_same_job(journal, job) ? moe_json_text(journal, "pinned") : NULL;
    pinned = pinned ? moe_arena_text(arena, pinned, strlen(pinned)) : NULL;
    json_object_put(journal);
    return pinned;
}

// Changes when the source or the layout does, either of which voids an earlier run's work.
static uint64_t fingerprint_of(const run *r) {
    const char *identity = r->job->pinned ? r->job->pinned : r->job->origin;
    uint64_t hash = XXH3_64bits(identity, strlen(identity));
    for (size_t i = 0; i < r->checkpoint->file_count; i++) {
        const moe_source_file *file = r->checkpoint->files[i].source_file;
        const uint64_t facts[] = {file->size, file->stamp.modified, file->stamp.changed};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    for (size_t i = 0; i < r->layout.file_count; i++)
        hash = XXH3_64bits_withSeed(r->layout.files[i].header.data,
                                    r->layout.files[i].header.length, hash);
    return hash;
}

static void append_shell_word(moe_buffer *text, const char *word) {
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:@";
    const char *quote = word[strspn(word, PLAIN)] ? "'" : "";
    moe_buffer_printf(text, " %s", quote);
    for (; *word; word++)
        moe_buffer_append(text, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    moe_buffer_text(text, quote);
}

static void write_command(moe_buffer *text, const moe_job *job, const moe_part *part) {
    moe_buffer command = {0};
    moe_buffer_text(&command, job->pinned ? "moestream pull" : "moestream pack");
    append_shell_word(&command, job->origin);
    if (job->options->output || job->options->cluster) {
        char *full = realpath(job->folder, NULL);
        moe_buffer_text(&command, " -o");
        append_shell_word(&command, full ? full : job->folder);
        free(full);
    }
    if (job->options->bits)
        moe_buffer_printf(&command, " --bits %zu", job->options->bits);
    if (!part->whole)
        moe_buffer_printf(&command, " --layers %s", moe_range_format(part->layers).text);
    if (!(text->failed |= command.failed))
        moe_write_quoted(text, command.data);
    moe_buffer_free(&command);
}

static bool save_journal(const run *r, moe_fault *fault) {
    moe_buffer text = {0};
    moe_buffer_text(&text, "{\n");
    moe_write_layers(&text, r->layout.part.layers);
    moe_buffer_text(&text, "\"command\": ");
    write_command(&text, r->job, &r->layout.part);
    moe_buffer_text(&text, ",\n\"origin\": ");
    moe_write_quoted(&text, r->job->origin);
    if (r->job->pinned) {
        moe_buffer_text(&text, ",\n\"pinned\": ");
        moe_write_quoted(&text, r->job->pinned);
    }
    moe_buffer_printf(&text,
                      ",\n\"bits\": %zu,\n\"fingerprint\": \"%016" PRIx64
                      "\",\n\"shards_done\": %zu,\n\"checksums\": ",
                      r->layout.bits, r->fingerprint, r->shards_done);
    moe_write_checksums(&text, r->checksums, r->layout.checksum_count);
    moe_buffer_text(&text, "\n}\n");
    return moe_folder_put(&r->folder, MOE_PACKED_JOURNAL, &text, fault);
}

static bool restore(run *r, const json_object *journal) {
    const json_object *checksums = moe_json_get(journal, "checksums");
    uint64_t fingerprint;
    int64_t done;
    if (!moe_checksum_parse(moe_json_get(journal, "fingerprint"), &fingerprint) ||
        fingerprint != r->fingerprint || moe_json_length(checksums) != r->layout.checksum_count ||
        !moe_json_integer(moe_json_get(journal, "shards_done"), &done) ||
        (uint64_t)done > r->checkpoint->file_count ||
        !moe_writer_files_exist(&r->layout, r->folder.path))
        return false;
    for (size_t i = 0; i < r->layout.checksum_count; i++)
        if (!moe_checksum_parse(json_object_array_get_idx(checksums, i), &r->checksums[i]))
            return false;
    r->shards_done = (size_t)done;
    return true;
}

// Leaves `shards_done` at 0 where the earlier work is of no use.
static bool resume(run *r, moe_fault *fault) {
    json_object *journal = moe_folder_peek(r->folder.path, MOE_PACKED_JOURNAL);
    const char *command = moe_json_text(journal, "command");
    // A source that has changed may have another number of layers.
    bool both_whole = command && r->layout.part.whole && !strstr(command, " --layers ");
    bool ok = restore(r, journal) || !command ||
              (is_same_job(journal, r->job) && (both_whole || has_layers(journal, r))) ||
              moe_fail(fault, MOE_FAULT_ARGUMENT,
                       "%s holds the unfinished work of `%s`; complete that, remove the folder, or "
                       "choose another with -o",
                       r->folder.path, command);
    json_object_put(journal);
    return ok;
}

// With no writer, this only works out the checksums.
static bool scatter_shards(run *r, moe_writer *writer, moe_fault *fault) {
    moe_scatter *scatter = moe_scatter_create(&r->layout, writer, r->progress, fault);
    bool ok = scatter;
    while (ok && r->shards_done < r->checkpoint->file_count)
        ok = moe_scatter_shard(scatter, r->shards_done++, r->checksums, fault) &&
             (!writer || (moe_writer_sync(writer, fault) && save_journal(r, fault)));
    moe_scatter_destroy(scatter);
    return ok;
}

// A commit identifies a repository's contents, but only its bytes identify a local source.
static bool check_same_model(run *r, moe_fault *fault) {
    json_object *manifest = moe_folder_peek(r->folder.path, MOE_PACKED_MANIFEST), *ours = NULL;
    bool same = says(manifest, "source", r->job->pinned) && has_bits(manifest, r->job) &&
                has_layers(manifest, r);
    if (same && !r->job->pinned && scatter_shards(r, NULL, fault)) {
        moe_buffer text = {0};
        moe_manifest_write(&text, &r->layout, NULL, r->checksums);
        if (text.failed)
            moe_fail_memory(fault);
        else
            ours = moe_json_parse(text.data, text.length, MOE_PACKED_MANIFEST, fault);
        same = json_object_equal(manifest, ours);
        moe_buffer_free(&text);
        r->shards_done = 0;
    }
    json_object_put(manifest);
    json_object_put(ours);
    if (same)
        return !moe_failed(fault);
    return r->job->options->output
               ? moe_fail(fault, MOE_FAULT_ARGUMENT,
                          "%s already holds another packed model or revision, or other layers; "
                          "remove it, or choose another folder",
                          r->folder.path)
               : moe_fail(fault, MOE_FAULT_ARGUMENT,
                          "%s is already pulled, at another revision or width, or in other layers; "
                          "run `moestream rm %s` first",
                          r->job->origin, r->job->origin);
}

static bool write_folder(run *r, moe_fault *fault) {
    const moe_folder *folder = &r->folder;
    bool afresh = !r->shards_done;
    if (afresh)
        memset(r->checksums, 0, r->layout.checksum_count * sizeof *r->checksums);
    uint64_t needed = moe_writer_space_needed(&r->layout, folder->path) + BOOKKEEPING_BYTES +
                      r->layout.checksum_count * BOOKKEEPING_BYTES_PER_CHECKSUM;
    if (!moe_folder_check_space(folder, needed, fault) || !save_journal(r, fault) ||
        !moe_folder_remove(folder, MOE_PACKED_MANIFEST, fault) ||
        (afresh && !moe_folder_clear(folder, fault)))
        return false;
    moe_writer *writer = moe_writer_open(&r->layout, folder->path, fault);
    bool ok = writer && scatter_shards(r, writer, fault) && moe_writer_sync(writer, fault);
    moe_writer_close(writer);
    if (!ok)
        return false;
    moe_buffer text = {0};
    moe_manifest_write(&text, &r->layout, r->job->pinned, r->checksums);
    return moe_folder_put(folder, MOE_PACKED_MANIFEST, &text, fault) &&
           moe_folder_remove(folder, MOE_PACKED_JOURNAL, fault);
}

// A finished folder of the same model is left alone if it is whole, and else written again.
static bool renew(run *r, moe_fault *fault) {
    moe_fault damage = {0};
    if (!check_same_model(r, fault))
        return false;
    if (moe_verify(r->folder.path, r->progress, &(moe_verified){0}, &damage))
        return true;
    return damage.status == MOE_FAULT_INPUT ? write_folder(r, fault)
                                            : moe_fail(fault, damage.status, "%s", damage.message);
}

static bool is_source(const run *r) {
    char *folder = realpath(r->folder.path, NULL);
    bool same = folder && strcmp(folder, r->job->origin) == 0;
    free(folder);
    return same;
}

static bool fill_folder(run *r, moe_fault *fault) {
    const moe_folder *folder = &r->folder;
    if (is_source(r))
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "%s is the model's own folder; choose a new one with -o", folder->path);
    if (folder->has_journal)
        return resume(r, fault) && write_folder(r, fault);
    if (folder->has_manifest)
        return renew(r, fault);
    if (folder->has_others)
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "%s is not empty, and is not a packed folder; choose a new one with -o",
                        folder->path);
    return write_folder(r, fault);
}

bool moe_job_run(const moe_job *job, const moe_checkpoint *checkpoint, const moe_progress *progress,
                 moe_fault *fault) {
    run r = {job, checkpoint, .progress = progress};
    moe_bound_model *model = moe_model_bind(checkpoint, fault);
    if (!model)
        return false;
    bool existed = moe_is_folder(job->folder);
    moe_part part;
    bool ok = moe_part_choose(&part, job, model, fault) &&
              moe_layout_plan(&r.layout, model, &part, job->options->bits, fault) &&
              ((r.checksums = calloc(r.layout.checksum_count, sizeof *r.checksums)) ||
               moe_fail_memory(fault)) &&
              moe_make_folders(job->folder, fault) &&
              moe_folder_open(&r.folder, job->folder, fault);
    if (ok) {
        r.fingerprint = fingerprint_of(&r);
        ok = fill_folder(&r, fault);
        if (!ok && !existed)
            rmdir(job->folder); // succeeds only if nothing was written
    }
    moe_folder_close(&r.folder);
    free(r.checksums);
    moe_layout_free(&r.layout);
    moe_model_unbind(model);
    return ok;
}
