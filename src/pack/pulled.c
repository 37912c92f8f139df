#include "pack/pulled.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/platform.h"
#include "format/packed.h"
#include "hub/id.h"
#include "pack/folder.h"

static char *models_folder(moe_error *error) {
    char *folder = moe_user_cache_path("moestream/models");
    if (!folder)
        moe_fail(error, MOE_ERROR_ARGUMENT,
                 "there is no home folder for pulled models; set HOME or XDG_CACHE_HOME");
    return folder;
}

char *moe_pulled_path(const char *id, moe_error *error) {
    moe_hub_id parsed;
    char *models = moe_hub_id_parse(id, &parsed, error) ? models_folder(error) : NULL;
    if (!models)
        return NULL;
    moe_buffer path = {0};
    moe_buffer_printf(&path, "%s/%s", models, parsed.repository);
    size_t suffix = path.length;
    if (*parsed.tag)
        moe_buffer_printf(&path, ":%s", parsed.tag);
    if (strcmp(parsed.revision, "main") != 0)
        moe_buffer_printf(&path, "@%s", parsed.revision);
    for (; suffix < path.length; suffix++) // as in refs/pr/1
        if (path.data[suffix] == '/')
            path.data[suffix] = '+';
    free(models);
    if (!path.failed)
        return path.data;
    moe_buffer_free(&path);
    moe_fail_memory(error);
    return NULL;
}

// False if there is no packed folder at the model's path.
static bool inspect(moe_download *model) {
    moe_source *source = moe_source_open_folder(model->path, &(moe_error){0});
    if (!source)
        return false;
    bool packed = moe_packed_claims(source);
    model->finished = !moe_source_find(source, MOE_PACKED_JOURNAL);
    for (size_t i = 0; i < source->file_count; i++)
        model->bytes += source->files[i].size;
    source->close(source);
    return packed;
}

char *moe_pulled_find(const char *id, bool *finished) {
    char *path = moe_pulled_path(id, &(moe_error){0});
    moe_download model = {.path = path};
    if (path && inspect(&model)) {
        *finished = model.finished;
        return path;
    }
    free(path);
    return NULL;
}

bool moe_pulled_scan(moe_download_visitor *visit, void *context, moe_error *error) {
    char *folder = models_folder(&(moe_error){0});
    glob_t found = {0};
    bool ok = !folder || moe_glob(folder, "*/*", &found, error);
    for (size_t i = 0; folder && ok && i < found.gl_pathc; i++) {
        moe_download model = {found.gl_pathv[i] + strlen(folder) + 1, .path = found.gl_pathv[i]};
        ok = !inspect(&model) || visit(context, &model, error);
    }
    globfree(&found);
    free(folder);
    return ok;
}

// The manifest goes last, so that a removal that is cut off can be run again.
bool moe_pulled_remove(const char *id, uint64_t *bytes, moe_error *error) {
    char *path = moe_pulled_path(id, &(moe_error){0});
    moe_download model = {.path = path};
    moe_folder folder = {0};
    bool ok = path && inspect(&model) && moe_folder_open(&folder, path, error) &&
              moe_folder_clear(&folder, true, error) &&
              moe_folder_remove(&folder, MOE_PACKED_JOURNAL, error) &&
              moe_folder_remove(&folder, MOE_PACKED_MANIFEST, error);
    if (ok && rmdir(path) == 0) { // files that the user put there keep it
        *strrchr(path, '/') = '\0';
        rmdir(path);
    }
    *bytes += ok ? model.bytes : 0;
    moe_folder_close(&folder);
    free(path);
    return ok;
}
