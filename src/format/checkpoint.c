#include "format/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/platform.h"
#include "format/container.h"
#include "format/gguf_names.h"
#include "format/gguf_projector.h"
#include "format/ollama.h"
#include "format/packed.h"
#include "quant/dtype.h"

static const char *path_in_source(moe_checkpoint *checkpoint, const char *name) {
    const char *location = checkpoint->source->location;
    return moe_arena_printf(&checkpoint->arena, "%s%s%s", location,
                            moe_name_ends(location, "/") ? "" : "/", name);
}

const char *moe_checkpoint_add_file(moe_checkpoint *checkpoint, const moe_source_file *file,
                                    moe_error *error) {
    const char *path = file->path ? file->path : path_in_source(checkpoint, file->name);
    if (!path || !moe_reserve(&checkpoint->files, &checkpoint->file_capacity,
                              checkpoint->file_count + 1, sizeof *checkpoint->files)) {
        moe_fail_memory(error);
        return NULL;
    }
    checkpoint->files[checkpoint->file_count++] =
        (moe_weight_file){.path = path, .source_file = file};
    return path;
}

static uint64_t slab_count(const moe_tensor *tensor) {
    return tensor->rank && tensor->shape[0] ? tensor->shape[0] : 1;
}

uint64_t moe_tensor_span(const moe_tensor *tensor) {
    uint64_t slabs = slab_count(tensor), slab_bytes = tensor->bytes / slabs, span;
    if (tensor->stride == slab_bytes)
        return tensor->bytes;
    bool overflow = __builtin_mul_overflow(slabs - 1, tensor->stride, &span) ||
                    __builtin_add_overflow(span, slab_bytes, &span);
    return overflow ? UINT64_MAX : span;
}

bool moe_checkpoint_add_tensor(moe_checkpoint *checkpoint, moe_tensor tensor, moe_error *error) {
    tensor.file = checkpoint->file_count - 1;
    if (!tensor.stride)
        tensor.stride = tensor.bytes / slab_count(&tensor);
    const moe_weight_file *file = &checkpoint->files[tensor.file];
    uint64_t size = file->source_file->size;
    if (tensor.offset > size || moe_tensor_span(&tensor) > size - tensor.offset)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s is cut short: its %" PRIu64 " bytes do not hold %s; %s", file->path,
                        size, tensor.name, moe_source_remedy(checkpoint->source));
    if (!moe_reserve(&checkpoint->tensors, &checkpoint->tensor_capacity,
                     checkpoint->tensor_count + 1, sizeof tensor))
        return moe_fail_memory(error);
    checkpoint->tensors[checkpoint->tensor_count++] = tensor;
    return true;
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t offset_a = ((const moe_tensor *)a)->offset, offset_b = ((const moe_tensor *)b)->offset;
    return (offset_a > offset_b) - (offset_a < offset_b);
}

// The stacks of a packed file interleave, so a stack with gaps is judged by its first slab.
static uint64_t end_of_first_run(const moe_tensor *tensor) {
    bool gaps = moe_tensor_span(tensor) != tensor->bytes;
    return tensor->offset + tensor->bytes / (gaps ? slab_count(tensor) : 1);
}

// Forks of llama.cpp have used the ids of its newest types for blocks of other sizes.
static bool has_disputed_id(const moe_tensor *tensor) {
    moe_quant_type type = moe_dtype_named(tensor->dtype).encoding;
    return type == MOE_NVFP4 || type == MOE_Q1_0 || type == MOE_Q2_0;
}

bool moe_checkpoint_refuse_overlap(moe_checkpoint *checkpoint, size_t first, moe_error *error) {
    size_t count = checkpoint->tensor_count - first;
    if (!count)
        return true;
    moe_tensor *tensors = checkpoint->tensors + first;
    qsort(tensors, count, sizeof *tensors, compare_offsets);
    const moe_tensor *before = NULL;
    for (const moe_tensor *next = tensors; next < tensors + count; next++) {
        if (!next->bytes)
            continue;
        bool overlap = before && next->offset < end_of_first_run(before);
        if (overlap && has_disputed_id(before))
            return moe_fail(
                error, MOE_ERROR_UNSUPPORTED,
                "%s in %s is too short for its type %s, as forks of llama.cpp write it; "
                "use a file made for llama.cpp itself",
                before->name, checkpoint->files[before->file].path, before->dtype);
        if (overlap)
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s is damaged: its tensors %s and %s overlap; " MOE_MALFORMED_REMEDY,
                            checkpoint->files[next->file].path, before->name, next->name);
        before = next;
    }
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const moe_tensor *)a)->name, ((const moe_tensor *)b)->name);
}

static int compare_names_then_files(const void *a, const void *b) {
    size_t file_a = ((const moe_tensor *)a)->file, file_b = ((const moe_tensor *)b)->file;
    int order = compare_names(a, b);
    return order ? order : (file_a > file_b) - (file_a < file_b);
}

bool moe_checkpoint_sort(moe_checkpoint *checkpoint, const json_object *weight_map,
                         size_t required_files, moe_error *error) {
    moe_tensor *tensors = checkpoint->tensors;
    if (!checkpoint->tensor_count)
        return true;
    qsort(tensors, checkpoint->tensor_count, sizeof *tensors, compare_names_then_files);
    moe_tensor *kept = tensors;
    for (const moe_tensor *next = kept + 1; next < tensors + checkpoint->tensor_count; next++) {
        if (compare_names(kept, next) != 0) {
            *++kept = *next;
            continue;
        }
        const moe_weight_file *first = &checkpoint->files[kept->file];
        const moe_weight_file *second = &checkpoint->files[next->file];
        const char *chosen = moe_json_text(weight_map, next->name);
        if (first == second || (!chosen && next->file < required_files))
            return moe_fail(error, MOE_ERROR_INPUT,
                            "%s is in both %s and %s; move out the one that is not this model's",
                            next->name, first->path, second->path);
        if (chosen && strcmp(chosen, second->source_file->name) == 0)
            *kept = *next;
    }
    checkpoint->tensor_count = (size_t)(kept + 1 - tensors);
    return true;
}

const moe_tensor *moe_checkpoint_find(const moe_checkpoint *checkpoint, const char *name) {
    moe_tensor key = {.name = name};
    return checkpoint->tensor_count ? bsearch(&key, checkpoint->tensors, checkpoint->tensor_count,
                                              sizeof key, compare_names)
                                    : NULL;
}

void moe_error_not_weights(const moe_source *source, const char *path, const char *kind,
                           const moe_buffer *bytes, moe_error *error) {
    if (moe_refuse_lfs_pointer(path, bytes->data, bytes->length, error))
        moe_fail(error, MOE_ERROR_INPUT, "%s is %s a %s file; %s", path,
                 bytes->length ? "not" : "empty, not", kind, moe_source_remedy(source));
}

bool moe_checkpoint_set_stop_strings(moe_checkpoint *checkpoint, json_object *stops) {
    bool alone = json_object_is_type(stops, json_type_string);
    size_t count = alone ? 1 : moe_json_length(stops);
    const char **strings = moe_arena_alloc(&checkpoint->arena, count, sizeof *strings);
    checkpoint->stop_strings = strings;
    for (size_t i = 0; strings && i < count; i++) {
        const char *stop =
            json_object_get_string(alone ? stops : json_object_array_get_idx(stops, i));
        if (stop && *stop &&
            !(strings[checkpoint->stop_string_count++] =
                  moe_arena_text(&checkpoint->arena, stop, strlen(stop))))
            return false;
    }
    return strings;
}

static bool load_configs(moe_checkpoint *checkpoint, moe_error *error) {
    moe_source *source = checkpoint->source;
    const moe_source_file *config = moe_source_find(source, "config.json");
    const moe_source_file *generation =
        moe_source_optional(source, "generation_config.json", error);
    if (!config || moe_failed(error))
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s has no config.json; download it from the model's repository",
                        checkpoint->name);
    if (!(checkpoint->config = moe_source_json(source, config, error)) ||
        (generation &&
         !(checkpoint->generation_config = moe_source_json(source, generation, error))))
        return false;
    json_object *stops = moe_json_get(checkpoint->generation_config, "stop_strings");
    return !stops || moe_checkpoint_set_stop_strings(checkpoint, stops) || moe_fail_memory(error);
}

static bool has_safetensors(const moe_source *source) {
    for (size_t i = 0; i < source->file_count; i++)
        if (moe_is_weights_name(source->files[i].name, ""))
            return true;
    return false;
}

// Two parts of one split file are one model.
static bool same_gguf_model(const char *a, const char *b) {
    moe_shard_name shard_a, shard_b;
    return moe_shard_name_parse(a, ".gguf", &shard_a) &&
           moe_shard_name_parse(b, ".gguf", &shard_b) && shard_a.start == shard_b.start &&
           shard_a.count == shard_b.count && strncmp(a, b, shard_a.start) == 0;
}

static bool find_only_gguf(const moe_source *source, const char **found, moe_error *error) {
    for (size_t i = 0; i < source->file_count; i++) {
        const char *name = source->files[i].name;
        if (!moe_is_gguf_model_name(name))
            continue;
        if (*found && !same_gguf_model(*found, name))
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "%s holds several models, such as %s and %s; name the file to use",
                            source->location, *found, name);
        *found = name;
    }
    return true;
}

static bool refuse_folder(const moe_source *source, moe_error *error) {
    for (size_t i = 0; i < source->file_count; i++) {
        const char *name = source->files[i].name;
        if (moe_name_ends(name, ".pth") ||
            (moe_name_starts(name, "pytorch_model") && moe_name_ends(name, ".bin")))
            return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                            "%s has its weights only as PyTorch pickles (%s); use a safetensors or "
                            "GGUF copy of the model",
                            source->location, name);
    }
    return moe_fail(error, MOE_ERROR_INPUT,
                    "%s holds no .safetensors or .gguf weights; name a model's folder, or complete "
                    "the download, `moestream pull` or `moestream pack` that began it",
                    source->location);
}

static bool open_container(moe_checkpoint *checkpoint, const char *gguf_name, moe_error *error) {
    const moe_source *source = checkpoint->source;
    checkpoint->name = source->location;
    if (!gguf_name && moe_packed_claims(source)) {
        checkpoint->container = MOE_PACKED;
        return moe_refuse_adapter(source, error) && moe_packed_open(checkpoint, error) &&
               (checkpoint->gguf_tensors || load_configs(checkpoint, error));
    }
    if (!gguf_name && has_safetensors(source))
        return moe_refuse_adapter(source, error) && load_configs(checkpoint, error) &&
               moe_safetensors_open(checkpoint, error);
    if (!gguf_name && !find_only_gguf(source, &gguf_name, error))
        return false;
    if (!gguf_name)
        return refuse_folder(source, error);
    checkpoint->container = MOE_GGUF;
    if (!moe_is_ollama_manifest(source->location))
        checkpoint->name = path_in_source(checkpoint, gguf_name);
    return checkpoint->name ? moe_gguf_open(checkpoint, gguf_name, error) : moe_fail_memory(error);
}

moe_checkpoint *moe_checkpoint_open(moe_source *source, const char *gguf_name, moe_error *error) {
    moe_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        source->close(source);
        moe_fail_memory(error);
        return NULL;
    }
    checkpoint->source = source;
    if (!open_container(checkpoint, gguf_name, error) ||
        (checkpoint->gguf_tensors && !moe_ollama_apply_parameters(checkpoint, error))) {
        moe_checkpoint_close(checkpoint);
        return NULL;
    }
    moe_trim_heap(); // headers and indexes were large, and are gone
    return checkpoint;
}

bool moe_checkpoint_add_projector(moe_checkpoint *checkpoint, moe_error *error) {
    const moe_source_file *best = moe_find_projector(checkpoint);
    if (best)
        checkpoint->projector = (moe_tensor){.name = best->name,
                                             .dtype = "U8",
                                             .file = checkpoint->file_count,
                                             .bytes = best->size,
                                             .stride = best->size};
    return !best || moe_checkpoint_add_file(checkpoint, best, error);
}

moe_checkpoint *moe_checkpoint_open_path(const char *path, moe_error *error) {
    if (moe_is_file(path) && !moe_is_ollama_manifest(path) &&
        (moe_name_ends(path, ".safetensors") || moe_name_ends(path, ".json"))) {
        moe_fail(error, MOE_ERROR_ARGUMENT, "%s is only a part of a model; name its folder", path);
        return NULL;
    }
    const char *gguf_name = NULL;
    moe_source *source = moe_is_folder(path) ? moe_source_open_folder(path, error)
                                             : moe_source_open_beside(path, &gguf_name, error);
    return source ? moe_checkpoint_open(source, gguf_name, error) : NULL;
}

void moe_checkpoint_close(moe_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    json_object_put(checkpoint->config);
    json_object_put(checkpoint->generation_config);
    json_object_put(checkpoint->gguf_numbers);
    if (!checkpoint->borrows_source)
        checkpoint->source->close(checkpoint->source);
    free(checkpoint->files);
    free(checkpoint->tensors);
    moe_arena_free(&checkpoint->arena);
    free(checkpoint);
}
