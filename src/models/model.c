#include "models/model.h"

#include <stdlib.h>
#include <string.h>

#include "models/range.h"

static const moe_family *const FAMILIES[] = {
    &moe_deepseek_v2, &moe_deepseek_v3, &moe_deepseek_v41, &moe_granitemoe,
    &moe_llama,       &moe_olmoe,       &moe_qwen3,        &moe_qwen3_moe,
    &moe_qwen3_5,     &moe_qwen3_5_moe, &moe_qwen4_exp,
};

// Text-only checkpoints, multimodal ones, MLX's conversions of those, and DeepSeek's own naming.
static const char *const TRUNK_SCOPES[] = {"model.", "model.language_model.",
                                           "language_model.model.", "", "language_model."};

static const moe_names EMBEDDING = {"embed_tokens|embed", "token_embd"};

static const moe_family *find_family(const moe_checkpoint *checkpoint, moe_fault *fault) {
    const char *type = moe_json_text(checkpoint->config, "model_type");
    moe_buffer known = {0};
    const moe_family *found = NULL;
    for (size_t i = 0; i < MOE_COUNT(FAMILIES); i++) {
        const char *name = FAMILIES[i]->model_type;
        size_t length = strlen(name);
        if (type && strncmp(type, name, length) == 0 &&
            (!type[length] || strcmp(type + length, "_text") == 0))
            found = FAMILIES[i];
        moe_buffer_printf(&known, "%s%s", i ? ", " : "", name);
    }
    if (!found)
        moe_fail(fault, MOE_FAULT_UNSUPPORTED, "%s: model_type is %s; moestream runs %s",
                 checkpoint->name, type ? type : "missing", known.failed ? "others" : known.data);
    moe_buffer_free(&known);
    return found;
}

bool moe_layer_in_name(const moe_checkpoint *checkpoint, const char *trunk, const char *name,
                       size_t *layer) {
    const char *folder = moe_layer_folder(checkpoint);
    if (!moe_name_starts(name, trunk) || !moe_name_starts(name += strlen(trunk), folder))
        return false;
    name += strlen(folder);
    moe_layer_range named;
    if (*name++ != '.' || !moe_range_read(&name, &named) || *name != '.')
        return false;
    *layer = named.first;
    return true;
}

// A packed part may lack the embedding.
static bool is_trunk(moe_binder *binder, const char *scope) {
    const moe_checkpoint *checkpoint = binder->checkpoint;
    for (size_t i = 0, layer; checkpoint->part.end && i < checkpoint->tensor_count; i++)
        if (moe_layer_in_name(checkpoint, scope, checkpoint->tensors[i].name, &layer))
            return true;
    moe_binder_enter(binder, "%s", scope);
    return moe_binder_has(binder, EMBEDDING);
}

static const char *find_trunk(moe_binder *binder) {
    if (binder->checkpoint->gguf_tensors)
        return "";
    for (size_t i = 0; i < MOE_COUNT(TRUNK_SCOPES); i++)
        if (is_trunk(binder, TRUNK_SCOPES[i]))
            return TRUNK_SCOPES[i];
    return TRUNK_SCOPES[0];
}

void moe_model_bind_layer(moe_bound_model *model, moe_binder *binder, size_t layer) {
    binder->layer = layer;
    binder->state = &model->states[layer];
    for (size_t p = 0; layer && p < MOE_PRECISIONS; p++)
        binder->state->page_start[p] =
            model->states[layer - 1].page_start[p] + model->states[layer - 1].page_bytes[p];
    binder->locations = &model->expert_locations[layer];
    binder->lookup = &model->lookups[layer];
    model->weights[layer] = model->family->bind_layer(binder);
}

static void bind_layers(moe_bound_model *model, moe_binder *binder, const char *trunk) {
    for (size_t i = model->layers.first; i < model->layers.end && !moe_failed(binder->fault); i++) {
        moe_binder_enter(binder, "%s%s.%zu.", trunk, moe_layer_folder(binder->checkpoint), i);
        moe_model_bind_layer(model, binder, i);
    }
}

// Running only the first layers would give fluent nonsense. DeepSeek's draft layer is no such case.
static void refuse_further_layers(moe_binder *binder, const char *trunk) {
    size_t layers = binder->architecture->layers;
    moe_binder_enter(binder, "%slayers.%zu.", trunk, layers);
    if (moe_binder_has(binder, MOE_NAMES("input_layernorm|attn_norm", "")) &&
        !moe_binder_has(binder, MOE_NAMES("eh_proj|enorm", "")))
        moe_fail(binder->fault, MOE_FAULT_INPUT,
                 "%s has tensors in %s*, but num_hidden_layers in the config is %zu; use the "
                 "config that came with these weights",
                 binder->checkpoint->name, binder->scope, layers);
}

static void bind_ends(moe_bound_model *model, moe_binder *binder, const char *trunk) {
    const moe_architecture *shape = &model->architecture;
    binder->layer = shape->layers;
    moe_binder_enter(binder, "%s", "");
    moe_names divisors = {"", "rope_freqs"},
              head = {"lm_head|language_model.lm_head|head|language_model.head", "output"};
    if (moe_binder_has(binder, divisors))
        moe_binder_locate(binder, divisors, 1, 1, shape->rope.width / 2, &model->rope_divisors);

    moe_binder_enter(binder, "%s", trunk);
    if (!model->layers.first)
        moe_binder_locate(binder, EMBEDDING, 1, shape->vocabulary, shape->hidden,
                          &model->embedding);
    if (!moe_model_has_end(model))
        return;
    if (model->family->bind_end)
        model->end = model->family->bind_end(binder);
    else
        moe_bind_norm(binder, &model->final_norm, MOE_NAMES("norm", "output_norm"), shape->hidden);

    moe_binder_enter(binder, "%s", "");
    if (shape->tied_lm_head && !moe_binder_has(binder, head)) {
        moe_binder_enter(binder, "%s", trunk);
        head = EMBEDDING;
    }
    moe_bind_sensitive(binder, &model->lm_head, head, shape->vocabulary, shape->hidden);
}

static bool choose_layers(moe_bound_model *model, moe_fault *fault) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    moe_architecture *shape = &model->architecture;
    if (checkpoint->part.end)
        shape->norms_add_one = checkpoint->part.norms_add_one;
    if (!model->layers.end)
        model->layers.end = shape->layers;
    if (model->layers.end > shape->layers)
        return moe_fail(fault, MOE_FAULT_INPUT,
                        "%s holds layers %s, but num_hidden_layers in the config is %zu; use the "
                        "config that came with these weights",
                        checkpoint->name, moe_range_format(model->layers).text, shape->layers);
    if (!moe_model_is_part(model))
        shape->handover = 0;
    shape->handover_at = moe_hidden_states_width(shape);
    shape->carried += shape->handover;
    return true;
}

static bool bind(moe_bound_model *model, moe_fault *fault) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    json_object *values = moe_config_complete(checkpoint, model->family->defaults, fault);
    if (!values)
        return false;
    model->family->read_config(&(moe_config){checkpoint, values, fault}, &model->architecture);
    json_object_put(values);
    if (moe_failed(fault) || !choose_layers(model, fault))
        return false;

    size_t layers = model->architecture.layers + MOE_MAX_DRAFT_LAYERS;
    model->weights = moe_arena_alloc(&model->arena, layers, sizeof(void *));
    model->states = moe_arena_alloc(&model->arena, layers, sizeof(moe_layer_state));
    model->expert_locations = moe_arena_alloc(&model->arena, layers, sizeof(moe_expert_locations));
    model->lookups = moe_arena_alloc(&model->arena, layers, sizeof(moe_lookup));
    if (!model->weights || !model->states || !model->expert_locations || !model->lookups)
        return moe_fail_memory(fault);

    moe_binder binder = {.checkpoint = checkpoint,
                         .architecture = &model->architecture,
                         .arena = &model->arena,
                         .fault = fault,
                         .layers_bound = model->weights};
    const char *trunk = model->trunk = find_trunk(&binder);
    bind_layers(model, &binder, trunk);
    refuse_further_layers(&binder, trunk);
    bind_ends(model, &binder, trunk);
    model->residents = binder.residents;
    model->resident_count = binder.resident_count;
    model->limits = binder.limits;
    return !moe_failed(fault);
}

// No `layers` stands for all.
static moe_bound_model *bind_anew(const moe_checkpoint *checkpoint, moe_layer_range layers,
                                  moe_fault *fault) {
    const moe_family *family = find_family(checkpoint, fault);
    if (!family)
        return NULL;
    moe_bound_model *model = calloc(1, sizeof *model);
    if (!model) {
        moe_fail_memory(fault);
        return NULL;
    }
    model->checkpoint = checkpoint;
    model->family = family;
    model->layers = layers;
    if (bind(model, fault))
        return model;
    moe_model_unbind(model);
    return NULL;
}

moe_bound_model *moe_model_bind(const moe_checkpoint *checkpoint, moe_fault *fault) {
    return bind_anew(checkpoint, (moe_layer_range){checkpoint->part.first, checkpoint->part.end},
                     fault);
}

bool moe_model_holds(const moe_bound_model *model, moe_layer_range layers, moe_fault *fault) {
    return (layers.first >= model->layers.first && layers.end <= model->layers.end) ||
           moe_fail(fault, MOE_FAULT_ARGUMENT,
                    "%s has only layers %s, not %s; ask for some of those", model->checkpoint->name,
                    moe_range_format(model->layers).text, moe_range_format(layers).text);
}

moe_bound_model *moe_model_bind_part(const moe_bound_model *model, moe_layer_range layers,
                                     moe_fault *fault) {
    return moe_model_holds(model, layers, fault) ? bind_anew(model->checkpoint, layers, fault)
                                                 : NULL;
}

void moe_model_unbind(moe_bound_model *model) {
    if (!model)
        return;
    moe_arena_free(&model->draft.arena);
    free(model->residents);
    moe_arena_free(&model->arena);
    free(model);
}
