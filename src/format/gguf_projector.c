#include "format/gguf_projector.h"

#include <stdlib.h>
#include <string.h>

#include "format/container.h"
#include "format/gguf.h"
#include "format/gguf_names.h"

// In a folder of several models, a projector that does not bear this one's name may be another's.
const moe_source_file *moe_find_projector(const moe_checkpoint *checkpoint) {
    const moe_source *source = checkpoint->source;
    const moe_source_file *end = source->files + source->file_count, *best = NULL;
    if (!checkpoint->gguf_tensors)
        return NULL;
    const char *model = checkpoint->gguf_metadata->name;
    bool mixed = false;
    for (const moe_source_file *file = source->files; file < end; file++)
        mixed |= moe_is_gguf_model_name(file->name) && !moe_gguf_same_base(file->name, model);
    unsigned least = MOE_UNSUITED;
    for (const moe_source_file *file = source->files; file < end; file++) {
        unsigned rank =
            (mixed ? moe_gguf_named_projector_rank : moe_gguf_projector_rank)(file->name, model);
        if (rank < least && file->size) {
            least = rank;
            best = file;
        }
    }
    return best;
}

static bool check_type(moe_checkpoint *projector, const moe_gguf *gguf, const char *wanted,
                       moe_error *error) {
    const char *type = NULL;
    if (!moe_gguf_text(gguf, "clip.vision.projector_type", &projector->arena, &type) ||
        (!type && !moe_gguf_text(gguf, "clip.projector_type", &projector->arena, &type)))
        return moe_fail_memory(error);
    return (type && strcmp(type, wanted) == 0) ||
           moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "%s is a projector of type %.40s, not %s; use this model's own mmproj file",
                    gguf->path, type ? type : "unknown", wanted);
}

moe_checkpoint *moe_projector_open(moe_source *source, const moe_source_file *file,
                                   const char *type, moe_error *error) {
    moe_checkpoint *projector = calloc(1, sizeof *projector);
    if (!projector) {
        moe_fail_memory(error);
        return NULL;
    }
    *projector = (moe_checkpoint){.container = MOE_GGUF,
                                  .source = source,
                                  .borrows_source = true,
                                  .gguf_tensors = true,
                                  .gguf_metadata = file};
    moe_gguf gguf;
    bool ok = moe_gguf_read(&gguf, projector->source, file, error) &&
              check_type(projector, &gguf, type, error) &&
              moe_gguf_add_tensors(projector, &gguf, error) &&
              moe_checkpoint_sort(projector, NULL, 1, error) &&
              (projector->gguf_numbers = moe_gguf_numbers(&gguf, error));
    moe_gguf_free(&gguf);
    if (!ok) {
        moe_checkpoint_close(projector);
        return NULL;
    }
    projector->name = projector->files->path;
    return projector;
}
