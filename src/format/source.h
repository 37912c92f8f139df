// A model source, from which its files come: a folder, Ollama's blobs, or a repository on the hub.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file_stamp.h"
#include "base/json.h"
#include "format/digest.h"

typedef struct {
    const char *name; // relative to the source
    uint64_t size;
    moe_file_stamp stamp; // when it was listed; zero where the source cannot change
    const char *path;     // where it lies, if not under its name in the source's folder
    const char *hash; // the published one, for a moe_digest; NULL in a source that is not remote
} moe_source_file;

// Receives consecutive pieces of a range. Returning false, with the error set, ends the transfer.
typedef bool moe_sink(void *context, const void *bytes, size_t length, moe_error *error);

typedef struct moe_source moe_source;
struct moe_source {
    const char *location; // the folder's or the Ollama manifest's path, or the hub id
    bool remote;
    const moe_source_file *files; // sorted by name
    size_t file_count;

    // Delivers exactly the range, in order, in bounded memory and leaving no page cache behind.
    // A file that has changed since it was listed is a failure.
    bool (*stream)(moe_source *source, const moe_source_file *file, uint64_t offset,
                   uint64_t length, moe_sink *sink, void *context, moe_error *error);
    void (*close)(moe_source *source);
};

// The regular files directly in `folder`, symbolic links followed, with its further templates, its
// pooling and the weights in any subfolder with "mtp" in its name, a draft head's:
// "mtp/model.safetensors".
moe_source *moe_source_open_folder(const char *folder, moe_error *error);

// Files that lie anywhere; only their names and paths are read, and copied.
moe_source *moe_source_open_files(const char *location, const moe_source_file *files, size_t count,
                                  moe_error *error);

// What holds the GGUF file, or the Ollama model, at `path`. `name` receives that file's name in it.
moe_source *moe_source_open_beside(const char *path, const char **name, moe_error *error);

// A heap string, or NULL when memory runs out. For a remote source it serves only in messages.
char *moe_source_path(const moe_source *source, const moe_source_file *file);

// Fails unless `found`, taken from a descriptor of the file at `path`, is the stamp that was
// listed.
bool moe_source_file_unchanged(const moe_source_file *file, moe_file_stamp found, const char *path,
                               moe_error *error);

const moe_source_file *moe_source_find(const moe_source *source, const char *name);

// The same for a file that a model may lack. A link that leads nowhere is a failure.
const moe_source_file *moe_source_optional(const moe_source *source, const char *name,
                                           moe_error *error);

// Appends a range to `bytes`. A whole file is checked against its published hash.
bool moe_source_read(moe_source *source, const moe_source_file *file, uint64_t offset,
                     size_t length, moe_buffer *bytes, moe_error *error);

// Ends the digest of a whole file, and names the file if it does not match.
bool moe_source_check_digest(const moe_source *source, const moe_source_file *file,
                             moe_digest *digest, moe_error *error);

// A JSON object to release with json_object_put, or NULL.
json_object *moe_source_json(moe_source *source, const moe_source_file *file, moe_error *error);

// The end of a message about a file that is missing, cut short or damaged: what can mend that.
const char *moe_source_remedy(const moe_source *source);
// And about one that arrived whole, but was written wrongly.
#define MOE_MALFORMED_REMEDY "use another conversion of the model"

bool moe_name_starts(const char *name, const char *prefix);
bool moe_name_ends(const char *name, const char *suffix);
