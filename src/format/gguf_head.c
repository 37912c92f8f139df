// The draft head that llama.cpp's converter can write as a GGUF file of its own.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/container.h"
#include "format/gguf.h"
#include "format/gguf_names.h"

static const char HEAD_MARK[] = "nextn.hnorm.weight";
// A head may have a last mix of its own, under the names of the trunk's.
static const char LAST_MIX[] = "output_hc_";

// A head's file repeats the embedding and the output; only the layer after the trunk's is taken.
static bool add_head(moe_checkpoint *checkpoint, const moe_source_file *file, const char *scope,
                     moe_error *error) {
    size_t files = checkpoint->file_count, first = checkpoint->tensor_count, end = first;
    int64_t hidden = 0;
    moe_json_integer(moe_json_get(checkpoint->config, "hidden_size"), &hidden);
    moe_gguf head;
    bool read = moe_gguf_read(&head, checkpoint->source, file, error) &&
                moe_gguf_add_tensors(checkpoint, &head, error);
    bool fits = false;
    moe_gguf_free(&head);
    for (size_t i = first; read && i < checkpoint->tensor_count; i++) {
        moe_tensor tensor = checkpoint->tensors[i];
        if (moe_name_starts(tensor.name, LAST_MIX) &&
            !(tensor.name = moe_arena_printf(&checkpoint->arena, "%s%s", scope, tensor.name)))
            read = moe_fail_memory(error);
        if (!read || !moe_name_starts(tensor.name, scope))
            continue;
        fits |= moe_name_ends(tensor.name, HEAD_MARK) && tensor.shape[0] == (uint64_t)hidden;
        checkpoint->tensors[end++] = tensor;
    }
    fits &= read;
    checkpoint->file_count = files + fits;
    checkpoint->tensor_count = fits ? end : first;
    return fits;
}

bool moe_gguf_add_head(moe_checkpoint *checkpoint, const char *name, moe_error *error) {
    const moe_source *source = checkpoint->source;
    int64_t layers = 0;
    moe_json_integer(moe_json_get(checkpoint->config, "num_hidden_layers"), &layers);
    char scope[32], mark[64];
    snprintf(scope, sizeof scope, "blk.%" PRId64 ".", layers);
    snprintf(mark, sizeof mark, "%s%s", scope, HEAD_MARK);
    size_t required = checkpoint->file_count;
    if (moe_checkpoint_find(checkpoint, mark))
        return true;
    for (unsigned rank = 0, next = MOE_UNSUITED; rank < MOE_UNSUITED;
         rank = next, next = MOE_UNSUITED)
        for (const moe_source_file *file = source->files; file < source->files + source->file_count;
             file++) {
            moe_error stray = {0};
            unsigned own = moe_gguf_head_rank(file->name, name);
            next = own > rank && own < next ? own : next;
            if (own != rank)
                continue;
            if (add_head(checkpoint, file, scope, &stray))
                return moe_checkpoint_sort(checkpoint, NULL, required, error);
            if (moe_failed(&stray) && !moe_pass_over_head(checkpoint, &stray, error))
                return false;
        }
    return true;
}
