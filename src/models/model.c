#include "models/model.h"

#include <stdlib.h>
#include <string.h>

#include "format/pooling.h"
#include "models/range.h"
#include "models/unused_tensors.h"
#include "models/vision/tower.h"
#include "models/yarn.h"

// Text-only checkpoints, multimodal ones, MLX's conversions of those, no prefix, state space
// models, and `llm` for the text model.
static const char *const TRUNK_SCOPES[] = {
    "model.",    "model.language_model.", "language_model.model.",
    "",          "language_model.",       "backbone.",
    "model.llm."};

static const moe_names EMBEDDING = {"embed_tokens", "token_embd"};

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

moe_binder moe_model_binder(moe_bound_model *model, moe_arena *arena, moe_error *error) {
    return (moe_binder){.checkpoint = model->checkpoint,
                        .architecture = &model->architecture,
                        .renames = model->family->tensors,
                        .norms_add_one = model->architecture.norms_add_one,
                        .ropes = &model->ropes,
                        .used = model->used,
                        .arena = arena,
                        .error = error,
                        .trunk = model->trunk,
                        .residents = model->residents,
                        .resident_count = model->resident_count,
                        .resident_capacity = model->resident_count,
                        .limits = model->limits};
}

moe_config moe_model_config(const moe_bound_model *model, moe_error *error) {
    return (moe_config){model->checkpoint, model->config, model->text_config, error};
}

void moe_model_enter_layer(const moe_bound_model *model, moe_binder *binder, size_t layer) {
    moe_binder_enter(binder, "%s%s.%zu.", model->trunk, moe_layer_folder(model->checkpoint), layer);
}

void moe_model_bind_layer(moe_bound_model *model, moe_binder *binder, const moe_config *config,
                          size_t layer) {
    binder->layer = layer;
    binder->state = &model->states[layer];
    for (size_t type = 0; layer && type < MOE_KV_TYPES; type++)
        binder->state->page_start[type] =
            model->states[layer - 1].page_start[type] + model->states[layer - 1].page_bytes[type];
    binder->locations = &model->expert_locations[layer];
    binder->lookup = &model->lookups[layer];
    binder->previous = layer ? model->layer[layer - 1] : NULL;
    model->layer[layer] = model->family->bind_layer(binder, config);
}

static void bind_ends(moe_bound_model *model, moe_binder *binder, const moe_config *config) {
    const char *trunk = model->trunk;
    const moe_architecture *shape = &model->architecture;
    size_t rows = shape->vocabulary + shape->padding_rows;
    binder->layer = shape->layers;
    moe_binder_enter(binder, "%s", "");
    moe_names divisors = {"", "rope_freqs"}, lm_head = {"lm_head|language_model.lm_head", "output"};
    size_t first, divided = moe_rope_divided(&model->ropes, &first);
    if (divided && moe_binder_has(binder, divisors))
        moe_binder_locate(binder, divisors, 1, 1, divided, &model->rope_divisors);

    moe_binder_enter(binder, "%s", trunk);
    if (!model->layers.first)
        moe_binder_locate(binder, EMBEDDING, 1, rows, shape->hidden, &model->embedding);
    if (!moe_model_has_end(model))
        return;
    if (model->family->bind_end)
        model->end = model->family->bind_end(binder, config);
    else
        moe_bind_norm(binder, &model->final_norm, MOE_NAMES("norm", "output_norm"), shape->hidden);

    moe_binder_enter(binder, "%s", "");
    // An embedding model needs no LM head, and may have none.
    if ((shape->tied_lm_head || moe_names_pooling(model->checkpoint)) &&
        !moe_binder_has(binder, lm_head)) {
        moe_binder_enter(binder, "%s", trunk);
        lm_head = EMBEDDING;
    }
    moe_bind_sensitive_part(binder, &model->lm_head, lm_head, rows, shape->vocabulary,
                            shape->hidden);
}

static bool keeps_loop_whole(const moe_bound_model *model, moe_layer_range layers,
                             moe_error *error) {
    moe_layer_loop loop = model->architecture.loop;
    return (!moe_loop_spans(loop, layers.first) && !moe_loop_spans(loop, layers.end)) ||
           moe_fail(error, MOE_ERROR_ARGUMENT,
                    "%s runs layers %s in a loop, which the range %s would divide; keep those "
                    "layers together",
                    model->checkpoint->name,
                    moe_range_format((moe_layer_range){loop.first, loop.end}).text,
                    moe_range_format(layers).text);
}

static bool choose_layers(moe_bound_model *model, moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    moe_architecture *shape = &model->architecture;
    if (model->overrides.norms)
        shape->norms_add_one = model->overrides.norms == MOE_NORMS_UNSHIFTED;
    if (checkpoint->part.end) {
        shape->norms_add_one = checkpoint->part.norms_add_one;
        shape->norms_ground = shape->norms_ground ? MOE_NORMS_BY_PACKING : MOE_NORMS_PLAIN;
    }
    if (!model->layers.end)
        model->layers.end = shape->layers;
    if (model->layers.end > shape->layers)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s holds layers %s, but num_hidden_layers in the config is %zu; use the "
                        "config that came with these weights",
                        checkpoint->name, moe_range_format(model->layers).text, shape->layers);
    if (!moe_model_is_part(model))
        shape->handover = 0;
    shape->handover_at = moe_hidden_states_width(shape);
    shape->carried += shape->handover;
    return keeps_loop_whole(model, model->layers, error);
}

static bool allocate(moe_bound_model *model, moe_error *error) {
    moe_arena *arena = &model->arena;
    size_t layers = model->architecture.layers + MOE_MAX_DRAFT_LAYERS;
    model->layer = moe_arena_alloc(arena, layers, sizeof(moe_layer *));
    model->states = moe_arena_alloc(arena, layers, sizeof *model->states);
    model->expert_locations = moe_arena_alloc(arena, layers, sizeof *model->expert_locations);
    model->lookups = moe_arena_alloc(arena, layers, sizeof *model->lookups);
    model->used = moe_arena_alloc(arena, model->checkpoint->tensor_count + 1, sizeof *model->used);
    return (model->layer && model->states && model->expert_locations && model->lookups &&
            model->used) ||
           moe_fail_memory(error);
}

static bool add_yarn(moe_bound_model *model, moe_error *error) {
    moe_config config = moe_model_config(model, error);
    json_object *extended = moe_config_with_yarn(&config, model->overrides.yarn);
    json_object_put(model->text_config);
    return (model->text_config = extended);
}

static bool read_shape(moe_bound_model *model, moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    if (!(model->family = moe_family_of(checkpoint, &model->config, error)))
        return false;
    // A GGUF file's silence has meanings of its own.
    const moe_default *defaults = checkpoint->gguf_tensors ? NULL : model->family->defaults;
    if (!(model->text_config =
              moe_config_complete(model->config, model->family->aliases, defaults, error)) ||
        (model->overrides.yarn && !add_yarn(model, error)))
        return false;
    moe_config config = moe_model_config(model, error);
    moe_config_shape(&config, &model->architecture);
    // Those who add YaRN to a config seldom raise its max_position_embeddings.
    model->architecture.context = moe_max(model->architecture.context, moe_yarn_context(&config));
    model->yarn_base = moe_yarn_base(&config);
    if (model->family->read_shape)
        model->family->read_shape(&config, &model->architecture);
    if (model->family->tower)
        model->family->tower->read_shape(&config, &model->architecture);
    return !moe_failed(error);
}

// Only the layers tell whether there is a RoPE at all.
static void check_yarn(moe_bound_model *model, moe_error *error) {
    if (model->ropes.count || moe_model_is_part(model))
        return;
    model->yarn_base = 0;
    if (model->overrides.yarn)
        moe_fail(error, MOE_ERROR_UNSUPPORTED,
                 "%s has no RoPE to scale; leave out moe_options.yarn", model->checkpoint->name);
}

static bool bind(moe_bound_model *model, moe_error *error) {
    if (!read_shape(model, error) || !choose_layers(model, error) || !allocate(model, error))
        return false;
    moe_config config = moe_model_config(model, error);
    moe_binder binder = moe_model_binder(model, &model->arena, error);
    model->trunk = binder.trunk = find_trunk(&binder);
    for (size_t i = model->layers.first; i < model->layers.end && !moe_failed(error); i++) {
        moe_model_enter_layer(model, &binder, i);
        moe_model_bind_layer(model, &binder, &config, i);
    }
    bind_ends(model, &binder, &config);
    check_yarn(model, error);
    moe_refuse_unused_tensors(model, &binder);
    model->residents = binder.residents;
    model->resident_count = binder.resident_count;
    model->limits = binder.limits;
    return !moe_failed(error);
}

// No `layers` stands for all.
static moe_bound_model *bind_anew(const moe_checkpoint *checkpoint, moe_layer_range layers,
                                  moe_overrides overrides, moe_error *error) {
    moe_bound_model *model = calloc(1, sizeof *model);
    if (!model) {
        moe_fail_memory(error);
        return NULL;
    }
    model->checkpoint = checkpoint;
    model->overrides = overrides;
    model->layers = layers;
    if (bind(model, error))
        return model;
    moe_model_unbind(model);
    return NULL;
}

moe_bound_model *moe_model_bind_with(const moe_checkpoint *checkpoint, moe_overrides overrides,
                                     moe_error *error) {
    return bind_anew(checkpoint, (moe_layer_range){checkpoint->part.first, checkpoint->part.end},
                     overrides, error);
}

moe_bound_model *moe_model_bind(const moe_checkpoint *checkpoint, moe_error *error) {
    return moe_model_bind_with(checkpoint, (moe_overrides){0}, error);
}

bool moe_model_holds(const moe_bound_model *model, moe_layer_range layers, moe_error *error) {
    if (layers.first < model->layers.first || layers.end > model->layers.end)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "%s has only layers %s, not %s; ask for some of those",
                        model->checkpoint->name, moe_range_format(model->layers).text,
                        moe_range_format(layers).text);
    return keeps_loop_whole(model, layers, error);
}

moe_bound_model *moe_model_bind_part(const moe_bound_model *model, moe_layer_range layers,
                                     moe_error *error) {
    return moe_model_holds(model, layers, error)
               ? bind_anew(model->checkpoint, layers, model->overrides, error)
               : NULL;
}

void moe_model_unbind(moe_bound_model *model) {
    if (!model)
        return;
    moe_arena_free(&model->draft.arena);
    free(model->residents);
    json_object_put(model->config);
    json_object_put(model->text_config);
    moe_arena_free(&model->arena);
    free(model);
}
