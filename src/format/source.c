#include "format/source.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "format/ollama.h"
#include "format/packed.h"
#include "format/text_files.h"

enum { READ_BYTES = 8 << 20 };

typedef struct {
    moe_source source;
    moe_source_file *files;
    size_t capacity;
    moe_arena arena;
} folder_source;

bool moe_name_starts(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool moe_name_ends(const char *name, const char *suffix) {
    size_t length = strlen(name), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(name + length - suffix_length, suffix) == 0;
}

char *moe_source_path(const moe_source *source, const moe_source_file *file) {
    return file->path ? strdup(file->path) : moe_path_join(source->location, file->name);
}

// Reads whole aligned blocks, as direct reads must, and passes on the part that was asked for.
static bool stream_blocks(int fd, const moe_source_file *file, const char *path, char *block,
                          size_t block_bytes, uint64_t offset, uint64_t end, moe_sink *sink,
                          void *context, moe_error *error) {
    bool direct = moe_set_direct(fd, true);
    moe_disable_readahead(fd);
    while (offset < end) {
        size_t skip = direct ? offset % MOE_DIRECT_ALIGNMENT : 0;
        uint64_t start = offset - skip;
        size_t wanted = moe_min(block_bytes, moe_round_up(end - start, MOE_DIRECT_ALIGNMENT));
        ssize_t count = pread(fd, block, wanted, (off_t)start);
        if (count < 0 && errno == EINVAL && direct) { // the flag was taken, but the read is not
            moe_set_direct(fd, false);
            direct = false;
            continue;
        }
        if (count < 0 && errno == EINTR)
            continue;
        struct stat status;
        if (count < 0 || fstat(fd, &status) != 0)
            return moe_fail_errno(error, "read", path);
        if (!moe_source_file_unchanged(file, moe_stamp_of(&status), path, error))
            return false;
        if ((size_t)count <= skip)
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s is cut short before byte %" PRIu64 "; copy it again", path, end);
        if (!direct)
            moe_drop_cached(fd, start, wanted);
        size_t length = moe_min((size_t)count - skip, end - offset);
        if (!sink(context, block + skip, length, error))
            return false;
        offset += length;
    }
    return true;
}

bool moe_source_file_unchanged(const moe_source_file *file, moe_file_stamp found, const char *path,
                               moe_error *error) {
    return moe_same_stamp(file->stamp, found) ||
           moe_fail(error, MOE_ERROR_IO,
                    "%s was changed while in use; try again when nothing is writing it", path);
}

static bool stream_folder(moe_source *source, const moe_source_file *file, uint64_t offset,
                          uint64_t length, moe_sink *sink, void *context, moe_error *error) {
    size_t block_bytes =
        moe_round_up(moe_min(length, READ_BYTES) + MOE_DIRECT_ALIGNMENT, MOE_DIRECT_ALIGNMENT);
    char *path = moe_source_path(source, file);
    char *block = aligned_alloc(MOE_DIRECT_ALIGNMENT, block_bytes);
    int fd = path && block ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool ok = ((path && block) || moe_fail_memory(error)) &&
              (fd >= 0 || moe_fail_errno(error, "open", path)) &&
              stream_blocks(fd, file, path, block, block_bytes, offset, offset + length, sink,
                            context, error);
    if (fd >= 0)
        close(fd);
    free(block);
    free(path);
    return ok;
}

static void close_folder(moe_source *source) {
    folder_source *folder = (folder_source *)source;
    free(folder->files);
    moe_arena_free(&folder->arena);
    free(folder);
}

static int compare_files(const void *a, const void *b) {
    return strcmp(((const moe_source_file *)a)->name, ((const moe_source_file *)b)->name);
}

static bool add_file(folder_source *folder, const char *prefix, const char *name,
                     const struct stat *status) {
    const char *path = moe_arena_printf(&folder->arena, "%s%s", prefix, name);
    if (!path || !moe_reserve(&folder->files, &folder->capacity, folder->source.file_count + 1,
                              sizeof *folder->files))
        return false;
    folder->files[folder->source.file_count++] = (moe_source_file){
        .name = path, .size = (uint64_t)status->st_size, .stamp = moe_stamp_of(status)};
    return true;
}

static bool list_subfolder(folder_source *folder, const char *name, moe_error *error);

// `prefix` is empty, or a subfolder and a slash.
static bool list_entries(folder_source *folder, DIR *listing, const char *prefix,
                         moe_error *error) {
    bool ok = true;
    const char *path = folder->source.location;
    for (const char *name; ok && (name = moe_folder_next(listing, path, error));) {
        struct stat status;
        if (fstatat(dirfd(listing), name, &status, 0) != 0) // a link may lead nowhere
            ok = (errno != EIO && errno != ENOMEM) || moe_fail_errno(error, "list", path);
        else if (S_ISREG(status.st_mode) &&
                 (!*prefix || moe_name_ends(name, ".safetensors") ||
                  moe_name_ends(name, ".jinja") || strcmp(prefix, MOE_POOLING_FOLDER "/") == 0))
            ok = add_file(folder, prefix, name, &status);
        else if (S_ISDIR(status.st_mode) && !*prefix &&
                 (strcasestr(name, "mtp") || strcmp(name, MOE_TEMPLATES_FOLDER) == 0 ||
                  strcmp(name, MOE_POOLING_FOLDER) == 0))
            ok = list_subfolder(folder, name, error);
    }
    return ok && !moe_failed(error);
}

// One that cannot be opened is passed over.
static bool list_subfolder(folder_source *folder, const char *name, moe_error *error) {
    const char *prefix = moe_arena_printf(&folder->arena, "%s/", name);
    const char *path = moe_arena_printf(&folder->arena, "%s/%s", folder->source.location, name);
    DIR *listing = prefix && path ? opendir(path) : NULL;
    if (!listing)
        return prefix && path;
    bool ok = list_entries(folder, listing, prefix, error);
    closedir(listing);
    return ok;
}

static folder_source *new_folder(const char *location) {
    size_t length = strlen(location);
    while (length > 1 && location[length - 1] == '/')
        length--;
    folder_source *folder = calloc(1, sizeof *folder);
    if (folder)
        folder->source = (moe_source){.location = moe_arena_text(&folder->arena, location, length),
                                      .stream = stream_folder,
                                      .close = close_folder};
    if (!folder || folder->source.location)
        return folder;
    close_folder(&folder->source);
    return NULL;
}

// A failure that has left no error is a lack of memory.
static moe_source *finish_folder(folder_source *folder, bool listed, moe_error *error) {
    if (!listed) {
        if (folder)
            close_folder(&folder->source);
        moe_fail_memory(error);
        return NULL;
    }
    if (folder->source.file_count)
        qsort(folder->files, folder->source.file_count, sizeof *folder->files, compare_files);
    folder->source.files = folder->files;
    return &folder->source;
}

moe_source *moe_source_open_folder(const char *path, moe_error *error) {
    DIR *listing = opendir(path);
    if (!listing) {
        moe_error_errno(error, "open the folder", path);
        return NULL;
    }
    folder_source *folder = new_folder(path);
    bool listed = folder && list_entries(folder, listing, "", error);
    closedir(listing);
    return finish_folder(folder, listed, error);
}

moe_source *moe_source_open_files(const char *location, const moe_source_file *files, size_t count,
                                  moe_error *error) {
    folder_source *folder = new_folder(location);
    bool listed = folder;
    for (size_t i = 0; listed && i < count; i++) {
        struct stat status;
        listed =
            (stat(files[i].path, &status) == 0 || moe_fail_errno(error, "open", files[i].path)) &&
            add_file(folder, "", files[i].name, &status) &&
            (folder->files[i].path = moe_arena_printf(&folder->arena, "%s", files[i].path));
    }
    return finish_folder(folder, listed, error);
}

moe_source *moe_source_open_beside(const char *path, const char **name, moe_error *error) {
    if (access(path, R_OK) != 0) {
        moe_error_errno(error, "open", path);
        return NULL;
    }
    if (moe_is_ollama_manifest(path)) {
        *name = MOE_OLLAMA_MODEL;
        return moe_ollama_open(path, error);
    }
    *name = moe_base_name(path);
    char *folder = *name > path ? strndup(path, (size_t)(*name - path)) : strdup(".");
    moe_source *source = folder ? moe_source_open_folder(folder, error) : NULL;
    if (!folder)
        moe_fail_memory(error);
    free(folder);
    return source;
}

const moe_source_file *moe_source_find(const moe_source *source, const char *name) {
    moe_source_file key = {.name = name};
    return source->file_count
               ? bsearch(&key, source->files, source->file_count, sizeof key, compare_files)
               : NULL;
}

const moe_source_file *moe_source_optional(const moe_source *source, const char *name,
                                           moe_error *error) {
    const moe_source_file *file = moe_source_find(source, name);
    moe_arena path = {0};
    if (!file && !source->remote) // the listing leaves such links out
        moe_optional_file(&path, source->location, name, error);
    moe_arena_free(&path);
    return file;
}

static bool append(void *context, const void *bytes, size_t length, moe_error *error) {
    moe_buffer *buffer = context;
    moe_buffer_append(buffer, bytes, length);
    return !buffer->failed || moe_fail_memory(error);
}

bool moe_source_read(moe_source *source, const moe_source_file *file, uint64_t offset,
                     size_t length, moe_buffer *bytes, moe_error *error) {
    size_t start = bytes->length;
    if (!append(bytes, "", 0, error) ||
        (length && !source->stream(source, file, offset, length, append, bytes, error)))
        return false;
    if (!file->hash || length != file->size)
        return true;
    moe_digest digest = moe_digest_start(file->hash, length);
    moe_digest_add(&digest, bytes->data + start, length);
    return moe_source_check_digest(source, file, &digest, error);
}

bool moe_source_check_digest(const moe_source *source, const moe_source_file *file,
                             moe_digest *digest, moe_error *error) {
    if (moe_digest_check(digest, error))
        return true;
    moe_error_prefix(error, "%s: %s", source->location, file->name);
    return false;
}

const char *moe_source_remedy(const moe_source *source) {
    return source->remote ? "it is published that way, so name another repository or revision"
           : moe_packed_claims(source)                ? "run the pull or pack that made it again"
           : moe_is_ollama_manifest(source->location) ? "get it again with `ollama pull`"
                                                      : "download or copy it again";
}

json_object *moe_source_json(moe_source *source, const moe_source_file *file, moe_error *error) {
    char *path = moe_source_path(source, file);
    moe_buffer text = {0};
    json_object *root = NULL;
    if (!path)
        moe_fail_memory(error);
    else if (file->size > MOE_JSON_MAX_BYTES)
        moe_fail_too_large(error, path, MOE_JSON_MAX_BYTES);
    else if (moe_source_read(source, file, 0, file->size, &text, error))
        root = (source->remote ? moe_json_parse : moe_json_parse_file)(text.data, text.length, path,
                                                                       error);
    moe_buffer_free(&text);
    free(path);
    return root;
}
