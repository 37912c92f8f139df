#include "pack/repair.h"

#include <string.h>

#include "format/packed.h"
#include "pack/damage.h"
#include "pack/header.h"
#include "pack/scatter.h"

typedef enum { LEFT_ALONE, LISTED, ADDED } file_status;

typedef struct {
    const moe_folder *folder;
    json_object *manifest;
    const moe_layout *layout;
    const moe_watcher *progress;
    file_status *status; // by file
    bool *opened;        // by file: those to write to
    uint64_t *expected;  // by checksum, as the manifest has them
    bool *wanted;        // by checksum
    moe_arena arena;
} repair;

// Whether the manifest lists that file as the layout would write it, going by its header.
static bool lists(const json_object *manifest, const moe_output_file *file) {
    const json_object *entry = moe_packed_entry(manifest, file->name);
    uint64_t checksum;
    int64_t bytes;
    return moe_json_integer(moe_json_get(entry, "bytes"), &bytes) &&
           (uint64_t)bytes == file->bytes &&
           moe_checksum_parse(moe_json_get(entry, "checksum"), &checksum) &&
           (file->kind == MOE_OUTPUT_COPY || checksum == file->checksum);
}

static bool read_expected(const repair *r, const moe_output_file *file) {
    const json_object *entry = moe_packed_entry(r->manifest, file->name);
    const json_object *listed = moe_json_get(entry, "checksums");
    uint64_t *expected = r->expected + file->first_checksum;
    if (file->kind == MOE_OUTPUT_COPY)
        return moe_checksum_parse(moe_json_get(entry, "checksum"), expected);
    bool ok = moe_json_length(listed) == file->checksum_count;
    for (size_t i = 0; ok && i < file->checksum_count; i++)
        ok = moe_checksum_parse(json_object_array_get_idx(listed, i), &expected[i]);
    return ok;
}

// Marks as `opened` the weight files that are missing, or have the wrong size or header.
static bool classify(const repair *r, moe_source *found, size_t index, moe_error *error) {
    const moe_output_file *file = &r->layout->files[index];
    const json_object *entry = moe_packed_entry(r->manifest, file->name);
    const moe_source_file *present = moe_source_find(found, file->name);
    bool sized = present && present->size == file->bytes, matches = true;
    if (entry && lists(r->manifest, file) && read_expected(r, file))
        r->status[index] = LISTED;
    else if (!entry && (!present || sized)) // one of another size is the user's
        r->status[index] = ADDED;
    if (r->status[index] == LEFT_ALONE || file->kind == MOE_OUTPUT_SETTING)
        return true;
    if (entry && sized && file->kind == MOE_OUTPUT_TENSORS &&
        !moe_checksum_matches(found, entry, &matches, error))
        return false;
    r->opened[index] = !entry || !sized || !matches;
    return true;
}

static bool restore_files(repair *r, moe_error *error) {
    const moe_layout *layout = r->layout;
    moe_source *found = moe_source_open_folder(r->folder->path, error);
    bool ok = found;
    for (size_t i = 0; ok && i < layout->file_count; i++) {
        const moe_output_file *file = &layout->files[i];
        ok = classify(r, found, i, error) &&
             (file->kind != MOE_OUTPUT_SETTING || r->status[i] == LEFT_ALONE ||
              moe_folder_add_setting(r->folder, file->name, &file->header, error));
    }
    if (found)
        found->close(found);
    uint64_t needed = moe_writer_space_needed(layout, r->opened, r->folder->path);
    moe_writer *writer = ok && moe_folder_check_space(r->folder, needed, error)
                             ? moe_writer_open(layout, r->opened, r->folder->path, error)
                             : NULL;
    ok = writer && moe_writer_sync(writer, error);
    moe_writer_close(writer);
    return ok;
}

// The file's checksums as a reader of the folder would have them.
static bool describe(repair *r, size_t index, moe_checksums *checksums) {
    const moe_layout *layout = r->layout;
    const moe_output_file *file = &layout->files[index];
    const moe_tensor_place *first = layout->placements + file->first_placement;
    size_t most = file->placement_count * MOE_PLANES;
    moe_tensor *tensors = moe_arena_alloc(&r->arena, most, sizeof *tensors);
    *checksums = (moe_checksums){.header_bytes = file->header.length,
                                 .record_bytes = file->record_bytes,
                                 .expected = r->expected + file->first_checksum,
                                 .count = file->checksum_count,
                                 .tensors = moe_arena_alloc(&r->arena, most, sizeof(moe_tensor *))};
    if (!tensors || !checksums->tensors)
        return false;
    for (const moe_tensor_place *place = first; place < first + file->placement_count; place++)
        for (size_t i = 0; i < place->outputs && place->to[i].bytes; i++) {
            *tensors = place->to[i];
            tensors->offset += file->header.length;
            if (!tensors->stride)
                tensors->stride = tensors->bytes / (tensors->rank ? tensors->shape[0] : 1);
            checksums->tensors[checksums->tensor_count++] = tensors++;
        }
    return true;
}

static bool find_wanted(repair *r, moe_error *error) {
    const moe_layout *layout = r->layout;
    moe_source *found = moe_source_open_folder(r->folder->path, error);
    moe_scan_meter meter = {.progress = r->progress};
    for (size_t i = 0; i < layout->file_count; i++)
        meter.total +=
            r->status[i] == LISTED && layout->files[i].checksum_count ? layout->files[i].bytes : 0;
    for (size_t i = 0; i < layout->file_count && !moe_failed(error); i++) {
        const moe_output_file *file = &layout->files[i];
        const moe_source_file *present = moe_source_find(found, file->name);
        bool *wanted = r->wanted + file->first_checksum;
        moe_checksums checksums;
        if (r->status[i] == ADDED)
            memset(wanted, true, file->checksum_count);
        else if (r->status[i] == LISTED && file->checksum_count && present &&
                 (describe(r, i, &checksums) || moe_fail_memory(error)))
            moe_find_damage(found, present, &checksums, wanted, &meter, error);
        r->opened[i] = memchr(wanted, true, file->checksum_count);
    }
    if (found)
        found->close(found);
    return !moe_failed(error);
}

// It may be the padding that is damaged.
static bool clear_records(const repair *r, moe_writer *writer, moe_error *error) {
    static const char ZEROS[MOE_PACKED_RECORD_ALIGNMENT];
    for (size_t i = 0; i < r->layout->file_count; i++) {
        const moe_output_file *file = &r->layout->files[i];
        for (uint64_t at = 0; at < file->checksum_count * file->record_bytes; at += sizeof ZEROS)
            if (r->wanted[file->first_checksum + at / file->record_bytes] &&
                !moe_writer_write(writer, i, file->header.length + at, ZEROS, sizeof ZEROS, error))
                return false;
    }
    return true;
}

static bool check_result(const repair *r, const uint64_t *checksums, moe_error *error) {
    for (size_t i = 0; i < r->layout->file_count; i++) {
        const moe_output_file *file = &r->layout->files[i];
        for (size_t c = file->first_checksum; c < file->first_checksum + file->checksum_count; c++)
            if (r->status[i] == LISTED && r->wanted[c] && checksums[c] != r->expected[c])
                return moe_fail(
                    error, MOE_ERROR_INPUT,
                    "%s/%s is damaged, and %s does not give the bytes that "
                    "its manifest lists; try once more, or else remove the folder first",
                    r->folder->path, file->name, r->layout->model->checkpoint->name);
    }
    return true;
}

static bool list_added(const repair *r, const uint64_t *checksums, moe_error *error) {
    json_object *files = moe_json_get(r->manifest, "files");
    size_t before = moe_json_length(files);
    json_object *whole = moe_manifest_make(r->layout, NULL, checksums, error);
    for (size_t i = 0; whole && i < r->layout->file_count && !moe_failed(error); i++) {
        json_object *entry = json_object_array_get_idx(moe_json_get(whole, "files"), i);
        if (r->status[i] == ADDED && json_object_array_add(files, json_object_get(entry)) != 0) {
            json_object_put(entry);
            moe_fail_memory(error);
        }
    }
    json_object_put(whole);
    if (moe_failed(error) || moe_json_length(files) == before)
        return !moe_failed(error);
    moe_buffer text = {0};
    const char *json = json_object_to_json_string_ext(r->manifest, JSON_C_TO_STRING_NOSLASHESCAPE);
    moe_buffer_text(&text, json ? json : "");
    text.failed |= !json;
    bool ok = moe_folder_put(r->folder, MOE_PACKED_MANIFEST, &text, error);
    moe_buffer_free(&text);
    return ok;
}

static bool adds_weights(const repair *r) {
    for (size_t i = 0; i < r->layout->file_count; i++)
        if (r->status[i] == ADDED && r->layout->files[i].checksum_count)
            return true;
    return false;
}

static bool rewrite(const repair *r, moe_error *error) {
    moe_scatter_position position;
    moe_scatter_task task = {.layout = r->layout,
                             .wanted = r->wanted,
                             .compared = !adds_weights(r),
                             .progress = r->progress};
    bool ok = moe_scatter_position_init(&position, r->layout, error) &&
              (task.writer = moe_writer_open(r->layout, r->opened, r->folder->path, error)) &&
              clear_records(r, task.writer, error) && moe_scatter(&task, &position, error) &&
              moe_writer_sync(task.writer, error) && check_result(r, position.checksums, error) &&
              list_added(r, position.checksums, error);
    moe_writer_close(task.writer);
    moe_scatter_position_free(&position);
    return ok;
}

static bool is_covered(const repair *r, const char *name) {
    for (size_t i = 0; name && i < r->layout->file_count; i++)
        if (r->status[i] != LEFT_ALONE && strcmp(r->layout->files[i].name, name) == 0)
            return true;
    return false;
}

static bool check_left_alone(const repair *r, moe_error *error) {
    const json_object *files = moe_json_get(r->manifest, "files");
    bool all_covered = true;
    for (size_t i = 0; i < moe_json_length(files); i++)
        all_covered &= is_covered(r, moe_json_text(json_object_array_get_idx(files, i), "name"));
    if (all_covered)
        return true;
    moe_error found = {0};
    moe_checkpoint *packed = moe_checkpoint_open_path(r->folder->path, &found);
    bool ok = packed && moe_checkpoint_add_projector(packed, &found);
    for (size_t i = 0; ok && i < packed->file_count; i++) {
        const moe_source_file *file = packed->files[i].source_file;
        ok = is_covered(r, file->name) ||
             moe_check_weight_file(packed, i, &(bool){0},
                                   &(moe_scan_meter){r->progress, 0, file->size}, &found);
    }
    moe_checkpoint_close(packed);
    if (found.status == MOE_ERROR_INPUT)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s is damaged in a file that %s would not give as it was; remove the "
                        "folder first",
                        r->folder->path, r->layout->model->checkpoint->name);
    return ok || moe_fail(error, found.status, "%s", found.message);
}

bool moe_repair(const moe_folder *folder, json_object *manifest, const moe_layout *layout,
                const moe_watcher *progress, moe_error *error) {
    repair r = {folder, manifest, layout, .progress = progress};
    bool ok = ((r.status = moe_arena_alloc(&r.arena, layout->file_count, sizeof *r.status)) &&
               (r.opened = moe_arena_alloc(&r.arena, layout->file_count, sizeof *r.opened)) &&
               (r.expected = moe_arena_alloc(&r.arena, layout->checksum_count, sizeof(uint64_t))) &&
               (r.wanted = moe_arena_alloc(&r.arena, layout->checksum_count, sizeof *r.wanted))) ||
              moe_fail_memory(error);
    ok = ok && restore_files(&r, error) && find_wanted(&r, error) && rewrite(&r, error) &&
         check_left_alone(&r, error);
    moe_arena_free(&r.arena);
    return ok;
}
