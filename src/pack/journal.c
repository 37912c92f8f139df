#include "pack/journal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "format/checksums.h"
#include "format/packed.h"
#include "models/range.h"
#include "pack/header.h"

enum { DIGEST_WORDS = (sizeof(moe_digest_state) + sizeof(uint64_t) - 1) / sizeof(uint64_t) };

static bool has_bits(const json_object *record, const moe_job *job) {
    int64_t bits;
    return moe_json_integer(moe_json_get(record, "bits"), &bits) &&
           (size_t)bits == job->options->bits;
}

// A record that names no layers is of a whole model.
bool moe_record_fits(const json_object *record, const moe_job *job, const moe_layout *layout) {
    moe_layer_range layers;
    return has_bits(record, job) && (moe_packed_layers(record, &layers.first, &layers.end)
                                         ? moe_same_range(layers, layout->part.layers)
                                         : layout->part.whole);
}

static bool is_same_job(const json_object *record, const moe_job *job) {
    const char *origin = moe_json_text(record, "origin");
    return origin && strcmp(origin, job->origin) == 0 && has_bits(record, job);
}

const char *moe_journal_pin(const moe_job *job, moe_arena *arena) {
    json_object *record = moe_folder_peek(job->folder, MOE_PACKED_JOURNAL);
    const char *pinned = is_same_job(record, job) ? moe_json_text(record, "pinned") : NULL;
    pinned = pinned ? moe_arena_text(arena, pinned, strlen(pinned)) : NULL;
    json_object_put(record);
    return pinned;
}

// Changes when the source or the layout does, either of which voids an earlier run's work. A commit
// is the same whether it is read from the hub or from its cache.
static uint64_t fingerprint_of(const moe_journal *journal) {
    const moe_checkpoint *checkpoint = journal->layout->model->checkpoint;
    const char *pinned = journal->job->pinned, *identity = pinned ? pinned : journal->job->origin;
    uint64_t hash = XXH3_64bits(identity, strlen(identity));
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const moe_source_file *file = checkpoint->files[i].source_file;
        const uint64_t facts[] = {file->size, pinned ? 0 : file->stamp.modified,
                                  pinned ? 0 : file->stamp.changed};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    for (size_t i = 0; i < journal->layout->file_count; i++)
        hash = XXH3_64bits_withSeed(&journal->layout->files[i].checksum, sizeof(uint64_t), hash);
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

static void write_words(moe_buffer *text, const char *key, const uint64_t *words, size_t count) {
    moe_buffer_printf(text, ",\n\"%s\": ", key);
    moe_write_checksums(text, words, count);
}

static void write_position(moe_buffer *text, const moe_scatter_position *position, size_t count) {
    moe_buffer_printf(text, ",\n\"shards_done\": %zu", position->shards_done);
    write_words(text, "checksums", position->checksums, count);
    if (!position->offset)
        return;
    moe_buffer_printf(text, ",\n\"offset\": %" PRIu64, position->offset);
    write_words(text, "shard_checksums", position->shard_checksums, count);
    write_words(text, "written", position->written, MOE_PLANES);
    uint64_t digest[DIGEST_WORDS] = {0};
    memcpy(digest, &position->digest, sizeof position->digest);
    if (position->hashed)
        write_words(text, "digest", digest, DIGEST_WORDS);
}

// As entries of a manifest, by which a later run tells them from the user's own.
static void write_settings(moe_buffer *text, const moe_layout *layout) {
    const char *separator = "";
    moe_buffer_text(text, ",\n\"files\": [");
    for (const moe_output_file *file = layout->files; file < layout->files + layout->file_count;
         file++)
        if (file->kind == MOE_OUTPUT_SETTING) {
            moe_buffer_printf(text, "%s{\"name\": \"%s\", \"checksum\": \"%016" PRIx64 "\"}",
                              separator, file->name, file->checksum);
            separator = ", ";
        }
    moe_buffer_text(text, "]");
}

bool moe_journal_save(const moe_journal *journal, moe_error *error) {
    const moe_job *job = journal->job;
    const moe_layout *layout = journal->layout;
    moe_buffer text = {0};
    moe_buffer_text(&text, "{\n");
    moe_write_layers(&text, layout->part.layers);
    moe_buffer_printf(&text,
                      "\"whole\": %s,\n\"command\": ", layout->part.whole ? "true" : "false");
    write_command(&text, job, &layout->part);
    moe_buffer_text(&text, ",\n\"origin\": ");
    moe_write_quoted(&text, job->origin);
    if (job->pinned) {
        moe_buffer_text(&text, ",\n\"pinned\": ");
        moe_write_quoted(&text, job->pinned);
    }
    moe_buffer_printf(&text, ",\n\"bits\": %zu,\n\"fingerprint\": \"%016" PRIx64 "\"", layout->bits,
                      fingerprint_of(journal));
    write_settings(&text, layout);
    write_position(&text, &journal->position, layout->checksum_count);
    moe_buffer_text(&text, "\n}\n");
    bool ok = moe_folder_put(journal->folder, MOE_PACKED_JOURNAL, &text, error);
    moe_buffer_free(&text);
    return ok;
}

static bool read_words(const json_object *record, const char *key, uint64_t *words, size_t count) {
    const json_object *listed = moe_json_get(record, key);
    bool ok = moe_json_length(listed) == count;
    for (size_t i = 0; ok && i < count; i++)
        ok = moe_checksum_parse(json_object_array_get_idx(listed, i), &words[i]);
    return ok;
}

static bool read_position(moe_journal *journal, const json_object *record) {
    moe_scatter_position *position = &journal->position;
    const moe_checkpoint *checkpoint = journal->layout->model->checkpoint;
    size_t count = journal->layout->checksum_count;
    int64_t done, offset;
    if (!moe_json_integer(moe_json_get(record, "shards_done"), &done) ||
        (uint64_t)done > checkpoint->file_count ||
        !read_words(record, "checksums", position->checksums, count))
        return false;
    position->shards_done = (size_t)done;
    uint64_t digest[DIGEST_WORDS] = {0};
    position->hashed = read_words(record, "digest", digest, DIGEST_WORDS);
    memcpy(&position->digest, digest, sizeof position->digest);
    if (position->shards_done < checkpoint->file_count &&
        moe_json_integer(moe_json_get(record, "offset"), &offset) &&
        (uint64_t)offset <= checkpoint->files[done].source_file->size &&
        position->digest.sha256.num < SHA256_CBLOCK &&
        read_words(record, "shard_checksums", position->shard_checksums, count) &&
        read_words(record, "written", position->written, MOE_PLANES))
        position->offset = (uint64_t)offset;
    return true;
}

static bool remove_unedited_settings(const moe_folder *folder, const json_object *record,
                                     moe_error *error) {
    moe_source *source = moe_source_open_folder(folder->path, error);
    const json_object *files = moe_json_get(record, "files");
    for (size_t i = 0; i < moe_json_length(files) && !moe_failed(error); i++) {
        const json_object *entry = json_object_array_get_idx(files, i);
        const char *name = moe_json_text(entry, "name");
        bool unedited;
        if (name && moe_source_find(source, name) &&
            moe_checksum_matches(source, entry, &unedited, error) && unedited)
            moe_folder_remove(folder, name, error);
    }
    if (source)
        source->close(source);
    return !moe_failed(error);
}

bool moe_journal_resume(moe_journal *journal, moe_error *error) {
    const moe_layout *layout = journal->layout;
    json_object *record = moe_folder_peek(journal->folder->path, MOE_PACKED_JOURNAL);
    const char *command = moe_json_text(record, "command");
    uint64_t fingerprint;
    bool usable = moe_checksum_parse(moe_json_get(record, "fingerprint"), &fingerprint) &&
                  fingerprint == fingerprint_of(journal) &&
                  moe_writer_files_exist(layout, journal->folder->path) &&
                  read_position(journal, record);
    // A source that has changed may have another number of layers.
    bool both_whole = layout->part.whole && json_object_get_boolean(moe_json_get(record, "whole"));
    bool ours = !command || (is_same_job(record, journal->job) &&
                             (both_whole || moe_record_fits(record, journal->job, layout)));
    if (!usable)
        memset(journal->position.checksums, 0, layout->checksum_count * sizeof(uint64_t));
    bool ok = usable ||
              (ours ? remove_unedited_settings(journal->folder, record, error)
                    : moe_fail(error, MOE_ERROR_ARGUMENT,
                               "%s holds the unfinished work of `%s`; complete that, remove the "
                               "folder, or choose another with -o",
                               journal->folder->path, command));
    json_object_put(record);
    return ok;
}
