// What checkpoint.c and the readers of its containers offer each other.
#pragma once

#include "format/checkpoint.h"

// Appends `file` to the checkpoint's files. Returns its path for messages, or NULL.
const char *moe_checkpoint_add_file(moe_checkpoint *checkpoint, const moe_source_file *file,
                                    moe_error *error);

// Appends a tensor of the file added last; its name and dtype must last as long as the checkpoint.
// A stride of 0 stands for no gaps.
bool moe_checkpoint_add_tensor(moe_checkpoint *checkpoint, moe_tensor tensor, moe_error *error);

// Fails if two of the tensors from `first` on, which are of one file, share bytes. Reorders them.
bool moe_checkpoint_refuse_overlap(moe_checkpoint *checkpoint, size_t first, moe_error *error);

// Sorts the tensors by name. Of two with one name, the one in the file that `weight_map` (or NULL)
// gives stays; failing that, one in the first `required_files` wins over one in a later file.
bool moe_checkpoint_sort(moe_checkpoint *checkpoint, const json_object *weight_map,
                         size_t required_files, moe_error *error);

// Refuses a file that starts with `bytes`, for not being a `kind` file.
#define moe_fail_not_weights(...) (moe_error_not_weights(__VA_ARGS__), moe_false())
void moe_error_not_weights(const moe_source *source, const char *path, const char *kind,
                           const moe_buffer *bytes, moe_error *error);

// In a name like model-00002-of-00005.safetensors, the 2 and the 5.
typedef struct {
    size_t index, count;
    size_t start, digits; // where the index is written
} moe_shard_name;

bool moe_shard_name_parse(const char *name, const char *extension, moe_shard_name *shard);

// Shard `index` of the set that `name` belongs to, or NULL and a failure that names it.
const moe_source_file *moe_shard_find(const moe_source *source, const char *name,
                                      const moe_shard_name *shard, size_t index, moe_error *error);

// Adds a file and its tensors. `magic` is what precedes the header's length: "" in safetensors.
bool moe_safetensors_add(moe_checkpoint *checkpoint, const moe_source_file *file, const char *magic,
                         moe_error *error);

// Each fills in the files and the sorted tensors.
bool moe_safetensors_open(moe_checkpoint *checkpoint, moe_error *error);
bool moe_gguf_open(moe_checkpoint *checkpoint, const char *name, moe_error *error);
bool moe_packed_open(moe_checkpoint *checkpoint, moe_error *error);

// Beside it, transformers reads no shards.
#define MOE_SINGLE_WEIGHTS "model.safetensors"

// A safetensors file that starts with `prefix`, and is neither hidden nor in a subfolder.
bool moe_is_weights_name(const char *name, const char *prefix);

// Draft heads and lookup tables often come apart from the shards, and the index omits them.
bool moe_is_companion_name(const char *name);
// Adds those of them that can be read.
bool moe_companions_add(moe_checkpoint *checkpoint, moe_error *error);

// A head's file that cannot be read must not stop a model that runs without it. Notes the reason,
// and fails only if that is the network or the memory.
bool moe_pass_over_head(moe_checkpoint *checkpoint, const moe_error *reason, moe_error *error);

// transformers would apply a PEFT adapter that lies beside the weights.
#define MOE_ADAPTER_CONFIG "adapter_config.json"
bool moe_refuse_adapter(const moe_source *source, moe_error *error);
