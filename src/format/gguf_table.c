// The per-layer embedding (PLE) table, which llama.cpp's converter can write as a GGUF file of its
// own: ple-NAME.gguf, beside no-ple-NAME.gguf.
#include <stdio.h>

#include "format/container.h"
#include "format/gguf.h"
#include "format/gguf_names.h"

bool moe_gguf_add_table(moe_checkpoint *checkpoint, const char *name, moe_error *error) {
    moe_source *source = checkpoint->source;
    char key[128];
    snprintf(key, sizeof key, "%s.ple.layers", checkpoint->gguf_architecture);
    if (!moe_json_length(moe_json_get(checkpoint->gguf_numbers, key)) ||
        moe_checkpoint_find(checkpoint, "per_layer_token_embd.weight"))
        return true;
    const moe_source_file *best = NULL;
    for (size_t i = 0, best_rank = MOE_UNSUITED, rank; i < source->file_count; i++)
        if ((rank = moe_gguf_table_rank(source->files[i].name, name)) < best_rank) {
            best_rank = rank;
            best = &source->files[i];
        }
    if (!best)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s lacks its table per_layer_token_embd; put the GGUF file that holds it "
                        "in the same folder, under a name that begins with ple-",
                        checkpoint->name);
    moe_gguf table;
    bool ok = moe_gguf_read(&table, source, best, error) &&
              moe_gguf_add_tensors(checkpoint, &table, error) &&
              moe_checkpoint_sort(checkpoint, NULL, checkpoint->file_count, error);
    moe_gguf_free(&table);
    return ok;
}
