// Finding a tower's weights and settings, in any container.
#include "models/vision/tower.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "format/gguf_projector.h"
#include "quant/dtype.h"

// llama.cpp's follow "clip.vision.", and Ollama's its architecture and ".vision.".
static const struct {
    const char *gguf, *config;
} GGUF_KEYS[] = {
    {"block_count", "depth"},
    {"embedding_length", "hidden_size"},
    {"attention.head_count", "num_heads"},
    {"patch_size", "patch_size"},
    {"spatial_merge_size", "spatial_merge_size"},
    {"temporal_patch_size", "temporal_patch_size"},
    {"rope.freq_base", "rope_theta"},
    {"image_mean", "image_mean"},
    {"image_std", "image_std"},
    {"image_min_pixels", "min_pixels"},
    {"image_max_pixels", "max_pixels"},
    {"shortest_edge", "min_pixels"},
    {"longest_edge", "max_pixels"},
};

static json_object *translate_gguf(const moe_checkpoint *checkpoint, moe_error *error) {
    static const char INFIX[] = ".vision.";
    json_object *settings = json_object_new_object();
    bool ok = settings;
    json_object_object_foreach(checkpoint->gguf_numbers, key, value) {
        const char *infix = strstr(key, INFIX);
        for (size_t i = 0; ok && infix && i < MOE_COUNT(GGUF_KEYS); i++)
            if (strcmp(infix + strlen(INFIX), GGUF_KEYS[i].gguf) == 0 &&
                (ok = json_object_object_add(settings, GGUF_KEYS[i].config, value) == 0))
                json_object_get(value);
    }
    if (!ok)
        moe_fail_memory(error);
    return settings;
}

// transformers prefers the processor's own file, where that holds the image processor too.
static json_object *read_processor(moe_source *source, moe_error *error) {
    const moe_source_file *file = moe_source_find(source, "processor_config.json");
    json_object *whole = file ? moe_source_json(source, file, error) : NULL;
    json_object *part = json_object_get(moe_json_get(whole, "image_processor"));
    json_object_put(whole);
    file = moe_source_find(source, "preprocessor_config.json");
    return part || !file || moe_failed(error) ? part : moe_source_json(source, file, error);
}

static void refuse_packed(const moe_checkpoint *checkpoint, moe_error *error) {
    moe_fail(error, MOE_ERROR_UNSUPPORTED,
             "%s was packed without the vision tower that images need; add it with the `moestream "
             "pull HUB_ID -o %s` or `moestream pack MODEL -o %s` that made the folder",
             checkpoint->name, checkpoint->name, checkpoint->name);
}

static void refuse_absent(const moe_checkpoint *checkpoint, moe_error *error) {
    if (checkpoint->container == MOE_PACKED)
        refuse_packed(checkpoint, error);
    else
        moe_fail(error, MOE_ERROR_UNSUPPORTED, "%s lacks the vision tower that images need; %s",
                 checkpoint->name,
                 checkpoint->gguf_tensors
                     ? "put the model's mmproj file beside it, or get both with `moestream pull`"
                     : "use a copy of the model that has it");
}

static moe_checkpoint *open_projector(const moe_tower_kind *kind, const moe_checkpoint *checkpoint,
                                      moe_error *error) {
    const moe_source_file *file = moe_find_projector(checkpoint);
    if (!file)
        refuse_absent(checkpoint, error);
    return file ? moe_projector_open(checkpoint->source, file, kind->projector_type, error) : NULL;
}

static moe_tower *bind(const moe_tower_kind *kind, const moe_checkpoint *checkpoint,
                       const json_object *config, size_t hidden, moe_error *error) {
    bool gguf = checkpoint->gguf_tensors;
    json_object *processor =
        gguf ? translate_gguf(checkpoint, error) : read_processor(checkpoint->source, error);
    moe_tower_config settings = {
        {checkpoint, config, gguf ? processor : moe_json_get(config, "vision_config"), error},
        {checkpoint, config, processor, error}};
    moe_arena arena = {0};
    moe_architecture *shape = moe_arena_alloc(&arena, 1, sizeof *shape);
    moe_layer_state state = {0};
    moe_binder binder = {.checkpoint = checkpoint,
                         .architecture = shape,
                         .used =
                             moe_arena_alloc(&arena, checkpoint->tensor_count + 1, sizeof(bool)),
                         .arena = &arena,
                         .state = &state,
                         .error = error};
    moe_tower *tower = NULL;
    if (shape && binder.used) {
        shape->hidden = hidden;
        tower = kind->bind(&binder, &settings);
    }
    json_object_put(processor);
    if (!tower || moe_failed(error)) {
        moe_fail_memory(error);
        free(binder.residents);
        moe_arena_free(&arena);
        return NULL;
    }
    // A dry run needs the matrices' shapes.
    for (size_t i = 0; i < binder.resident_count; i++)
        if (binder.residents[i].matrix)
            *binder.residents[i].matrix = binder.residents[i].stored.matrix;
    tower->state = state;
    tower->keys.layer = tower->values.layer = &tower->state;
    tower->kind = kind;
    tower->checkpoint = checkpoint;
    tower->residents = binder.residents;
    tower->resident_count = binder.resident_count;
    tower->limits = binder.limits;
    tower->arena = arena;
    return tower;
}

moe_tower *moe_tower_open(const moe_tower_kind *kind, const moe_checkpoint *checkpoint,
                          const json_object *config, size_t hidden, moe_error *error) {
    if (kind->is_in(checkpoint))
        return bind(kind, checkpoint, config, hidden, error);
    moe_checkpoint *projector = open_projector(kind, checkpoint, error);
    moe_tower *tower = projector ? bind(kind, projector, config, hidden, error) : NULL;
    if (!tower) {
        moe_checkpoint_close(projector);
        return NULL;
    }
    moe_file_stamp stamp = projector->files->source_file->stamp;
    tower->projector = projector;
    tower->fingerprint =
        XXH3_64bits_withSeed((uint64_t[]){stamp.size, stamp.modified, stamp.changed},
                             3 * sizeof(uint64_t), tower->fingerprint);
    return tower;
}

void moe_tower_close(moe_tower *tower) {
    if (!tower)
        return;
    moe_arena arena = tower->arena;
    moe_checkpoint_close(tower->projector);
    free(tower->residents);
    moe_arena_free(&arena);
}

void moe_bind_flattened(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                        size_t cols) {
    const moe_tensor *tensor = moe_binder_find(binder, names);
    moe_quant_type type = tensor ? moe_dtype_named(tensor->dtype).encoding : MOE_QUANT_TYPES;
    moe_matrix shape = {.rows = rows, .cols = cols, .encoding = type, .tile_rows = 1};
    if (!tensor || !moe_is_wide_float(type) || tensor->bytes != moe_matrix_bytes(&shape)) {
        moe_bind_matrix(binder, matrix, names, rows, cols);
        return;
    }
    moe_stored stored = {.matrix = shape, .stack = 1, .tensor = {tensor}};
    stored.extent[MOE_CODES] = (moe_extent){tensor->file, tensor->offset, tensor->bytes};
    moe_bind_located(binder, matrix, &stored);
}
