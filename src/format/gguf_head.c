#include "format/gguf_head.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "format/container.h"
#include "format/gguf.h"
#include "format/gguf_config.h"
#include "format/gguf_names.h"

static const char MTP_MARK[] = "nextn.hnorm.weight";
// An MTP head may have a last mix of its own, under the names of the trunk's.
static const char LAST_MIX[] = "output_hc_";

// What a DSpark file states that its model's does not.
static const moe_gguf_key DSPARK_SETTINGS[] = {
    {"dflash.block_size", "dspark_block_size"},
    {"dflash.target_layers", "dspark_target_layer_ids"},
    {"dflash.expert_count", "dspark_n_routed_experts"},
    {"dflash.expert_used_count", "dspark_num_experts_per_tok"},
    {"tokenizer.ggml.mask_token_id", "dspark_noise_token_id"},
};

static uint64_t size_in_config(const moe_checkpoint *checkpoint, const char *key) {
    int64_t size = 0;
    moe_json_integer(moe_json_get(checkpoint->config, key), &size);
    return (uint64_t)size;
}

// Below, the head's tensors are the checkpoint's last, from `first` on.

// The outermost dimension of one of them, or 0 if it is absent.
static uint64_t rows_of(const moe_checkpoint *checkpoint, size_t first, const char *scope,
                        const char *name) {
    for (const moe_tensor *tensor = checkpoint->tensors + first;
         tensor < checkpoint->tensors + checkpoint->tensor_count; tensor++)
        if (moe_name_starts(tensor->name, scope) && strcmp(tensor->name + strlen(scope), name) == 0)
            return tensor->shape[0];
    return 0;
}

static bool move_into(moe_checkpoint *checkpoint, moe_tensor *tensor, const char *scope,
                      moe_error *error) {
    return (tensor->name = moe_arena_printf(&checkpoint->arena, "%s%s", scope, tensor->name)) ||
           moe_fail_memory(error);
}

// The file repeats the embedding and the output; only the layer after the trunk's is taken.
static bool take_mtp(moe_checkpoint *checkpoint, size_t first, const char *scope,
                     moe_error *error) {
    size_t end = first;
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        moe_tensor tensor = checkpoint->tensors[i];
        if (moe_name_starts(tensor.name, LAST_MIX) && !move_into(checkpoint, &tensor, scope, error))
            return false;
        if (moe_name_starts(tensor.name, scope))
            checkpoint->tensors[end++] = tensor;
    }
    checkpoint->tensor_count = end;
    return true;
}

// Its settings become tensors, which lie where its metadata does. So a packed folder keeps them,
// though it keeps only the model's metadata.
static bool take_dspark(moe_checkpoint *checkpoint, size_t first, const moe_gguf *head,
                        moe_error *error) {
    for (size_t i = 0; i < MOE_COUNT(DSPARK_SETTINGS); i++) {
        const moe_gguf_value *value = moe_gguf_find(head, DSPARK_SETTINGS[i].gguf_key);
        if (!value || (value->type != MOE_GGUF_U32 && value->type != MOE_GGUF_I32))
            continue;
        moe_tensor setting = {DSPARK_SETTINGS[i].key, "I32",
                              .rank = value->array,   .shape = {value->count},
                              .offset = value->first, .bytes = value->count * sizeof(int32_t)};
        if (!moe_checkpoint_add_tensor(checkpoint, setting, error))
            return false;
    }
    for (size_t i = first; i < checkpoint->tensor_count; i++)
        if (!move_into(checkpoint, &checkpoint->tensors[i], MOE_GGUF_DSPARK_SCOPE, error))
            return false;
    return true;
}

static bool take_head(moe_checkpoint *checkpoint, size_t first, const moe_gguf *head,
                      const char *mtp_scope, moe_error *error) {
    uint64_t hidden = size_in_config(checkpoint, "hidden_size");
    if (rows_of(checkpoint, first, mtp_scope, MTP_MARK) == hidden)
        return take_mtp(checkpoint, first, mtp_scope, error);
    // Many drafters share the architecture dflash. Only the one with hyper-connections runs here.
    if (rows_of(checkpoint, first, "blk.0.", "hc_attn_fn.weight") &&
        rows_of(checkpoint, first, "", "fc.weight") == hidden &&
        rows_of(checkpoint, first, "", "markov_w1.weight") ==
            size_in_config(checkpoint, "vocab_size"))
        return take_dspark(checkpoint, first, head, error);
    return moe_fail(error, MOE_ERROR_INPUT,
                    "%s is no draft head that moestream runs with this model; put the model's own "
                    "mtp-*.gguf beside it, or use moe_options.draft = lookup",
                    head->path);
}

// A failure leaves the checkpoint as it was.
static bool add_head(moe_checkpoint *checkpoint, const moe_source_file *file, const char *mtp_scope,
                     moe_error *error) {
    size_t files = checkpoint->file_count, first = checkpoint->tensor_count;
    moe_gguf head;
    bool added = moe_gguf_read(&head, checkpoint->source, file, error) &&
                 moe_gguf_add_tensors(checkpoint, &head, error) &&
                 take_head(checkpoint, first, &head, mtp_scope, error);
    moe_gguf_free(&head);
    if (!added) {
        checkpoint->file_count = files;
        checkpoint->tensor_count = first;
    }
    return added;
}

bool moe_gguf_add_head(moe_checkpoint *checkpoint, const char *name, moe_error *error) {
    const moe_source *source = checkpoint->source;
    char scope[32], mark[64];
    snprintf(scope, sizeof scope, "blk.%" PRIu64 ".",
             size_in_config(checkpoint, "num_hidden_layers"));
    snprintf(mark, sizeof mark, "%s%s", scope, MTP_MARK);
    size_t required = checkpoint->file_count;
    if (moe_checkpoint_find(checkpoint, mark))
        return true;
    for (unsigned rank = 0, next = MOE_UNSUITED; rank < MOE_UNSUITED;
         rank = next, next = MOE_UNSUITED)
        for (const moe_source_file *file = source->files; file < source->files + source->file_count;
             file++) {
            moe_error stray = {0};
            unsigned own = moe_gguf_drafter_rank(file->name, name);
            next = own > rank && own < next ? own : next;
            if (own != rank)
                continue;
            if (add_head(checkpoint, file, scope, &stray))
                return moe_checkpoint_sort(checkpoint, NULL, required, error);
            if (!moe_pass_over_head(checkpoint, &stray, error))
                return false;
        }
    return true;
}

// A number, or for a tensor with an axis a list of them.
static void put_setting(moe_gguf_translator *t, const char *key, const moe_tensor *tensor,
                        const moe_buffer *bytes) {
    json_object *list =
        tensor->rank ? moe_gguf_put(t, t->config, key, json_object_new_array()) : NULL;
    for (size_t at = 0; at + sizeof(int32_t) <= bytes->length; at += sizeof(int32_t)) {
        int32_t number;
        memcpy(&number, bytes->data + at, sizeof number);
        moe_gguf_put_number(t, list ? list : t->config, list ? NULL : key, number);
    }
}

bool moe_gguf_read_dspark_settings(const moe_checkpoint *checkpoint, json_object *config,
                                   moe_error *error) {
    enum { MOST_BYTES = 4096 };
    moe_gguf_translator t = {.checkpoint = checkpoint, .config = config};
    for (size_t i = 0; i < MOE_COUNT(DSPARK_SETTINGS) && !moe_failed(error); i++) {
        char name[64];
        snprintf(name, sizeof name, MOE_GGUF_DSPARK_SCOPE "%s", DSPARK_SETTINGS[i].key);
        const moe_tensor *tensor = moe_checkpoint_find(checkpoint, name);
        moe_buffer bytes = {0};
        if (tensor &&
            moe_source_read(checkpoint->source, checkpoint->files[tensor->file].source_file,
                            tensor->offset, moe_min(tensor->bytes, MOST_BYTES), &bytes, error))
            put_setting(&t, DSPARK_SETTINGS[i].key, tensor, &bytes);
        moe_buffer_free(&bytes);
    }
    return t.failed ? moe_fail_memory(error) : !moe_failed(error);
}
