// A repository as a source of files that are read without being stored.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "hub/choice.h"
#include "hub/remote.h"

typedef struct {
    moe_source source; // its files parallel the remote's chosen ones
    moe_hub_remote remote;
} hub_source;

static const moe_hub_remote *remote_of(const moe_source *source) {
    return &((const hub_source *)source)->remote;
}

static const moe_hub_file *listed(const moe_source *source, const moe_source_file *file) {
    return &remote_of(source)->chosen.files[file - source->files];
}

typedef struct {
    moe_sink *sink;
    void *context;
    bool refused;
} relay;

static bool pass_on(void *context, const void *bytes, size_t length, moe_error *error) {
    relay *to = context;
    to->refused = !to->sink(to->context, bytes, length, error);
    return !to->refused;
}

static bool stream(moe_source *source, const moe_source_file *file, uint64_t offset,
                   uint64_t length, moe_sink *sink, void *context, moe_error *error) {
    if (offset > file->size || length > file->size - offset)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s: %s is cut short before byte %" PRIu64 "; choose another revision",
                        source->location, file->name, offset + length);
    const moe_hub_file *entry = listed(source, file);
    relay to = {.sink = sink, .context = context};
    bool ok = moe_hub_remote_read(&((hub_source *)source)->remote, entry, offset, length, pass_on,
                                  &to, error);
    if (!ok && !to.refused) {
        moe_hub_blame(error, file->name);
        moe_hub_blame(error, source->location);
    }
    return ok;
}

static void close_source(moe_source *source) {
    moe_hub_remote_close(&((hub_source *)source)->remote);
    free(source);
}

static bool describe(hub_source *hub, const char *id, moe_error *error) {
    moe_hub_listing *chosen = &hub->remote.chosen;
    moe_source_file *files = moe_arena_alloc(&chosen->arena, chosen->count, sizeof *files);
    const char *location = moe_arena_text(&chosen->arena, id, strlen(id));
    if (!files || !location)
        return moe_fail_memory(error);
    for (size_t i = 0; i < chosen->count; i++)
        files[i] = (moe_source_file){.name = chosen->files[i].name,
                                     .size = chosen->files[i].size,
                                     .hash = chosen->files[i].hash};
    hub->source = (moe_source){.location = location,
                               .remote = true,
                               .files = files,
                               .file_count = chosen->count,
                               .stream = stream,
                               .close = close_source};
    return true;
}

moe_source *moe_hub_open(const char *id, const char *commit, moe_hub_scope scope,
                         const moe_watcher *progress, moe_error *error) {
    moe_hub_id parsed;
    if (!moe_hub_id_parse(id, &parsed, error))
        return NULL;
    hub_source *hub = calloc(1, sizeof *hub);
    if (!hub) {
        (void)moe_fail_memory(error);
        return NULL;
    }
    if (moe_hub_remote_open(&hub->remote, &parsed, commit, scope, progress, error) &&
        describe(hub, id, error))
        return &hub->source;
    moe_hub_blame(error, id);
    close_source(&hub->source);
    return NULL;
}

const char *moe_hub_commit(const moe_source *source) {
    return remote_of(source)->commit;
}

const char *moe_hub_gguf_name(const moe_source *source) {
    return moe_hub_chosen_gguf(&remote_of(source)->chosen);
}
