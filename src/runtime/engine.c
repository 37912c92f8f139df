#include "runtime/engine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "nn/dispatch.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/integrity.h"
#include "runtime/mirrors.h"
#include "runtime/room.h"
#include "runtime/runtime.h"
#include "runtime/step/batch_sampler.h"
#include "runtime/step/streamed_layers.h"
#include "runtime/weights.h"

static moe_reader *open_weight_files(const moe_checkpoint *checkpoint, moe_io_method method,
                                     moe_error *error) {
    const char **paths = calloc(checkpoint->file_count, sizeof *paths);
    if (!paths) {
        moe_fail_memory(error);
        return NULL;
    }
    for (size_t i = 0; i < checkpoint->file_count; i++)
        paths[i] = checkpoint->files[i].path;
    moe_reader *reader =
        moe_reader_open(&moe_process_runtime()->io, paths, checkpoint->file_count, method, error);
    free(paths);
    return reader;
}

// The files that are open must be those whose headers were read.
static bool guard_weight_files(moe_engine *engine, moe_error *error) {
    const moe_checkpoint *checkpoint = engine->model->checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (!moe_source_file_unchanged(checkpoint->files[i].source_file,
                                       moe_reader_stamp(engine->reader, i),
                                       checkpoint->files[i].path, error))
            return false;
    return (engine->integrity = moe_integrity_open(checkpoint, engine->reader, error));
}

// Where blocks have segments, the scratch and the workspace start one, by being a block apart.
static size_t bytes_apart(const moe_stage_plan *plan) {
    return plan->segment_bytes ? plan->scratch + plan->workspace : 0;
}

static bool allocate_block(moe_stage *stage, moe_error *error) {
    size_t apart = bytes_apart(stage->plan), bytes = moe_stage_block_bytes(stage->plan) - apart;
    if (!(stage->block = moe_stage_allocate(stage, bytes, error)))
        return false;
    stage->scratch = (float *)(apart ? moe_stage_allocate(stage, apart, error)
                                     : stage->block + stage->plan->weights);
    return stage->scratch;
}

static void release_block(const moe_stage *stage) {
    moe_backend *backend = stage->backend;
    size_t apart = bytes_apart(stage->plan);
    backend->ops->release(backend, stage->block, moe_stage_block_bytes(stage->plan) - apart);
    if (apart && stage->scratch)
        backend->ops->release(backend, stage->scratch, apart);
}

static bool start_stage(moe_engine *engine, moe_tier tier, const moe_watcher *progress,
                        moe_error *error) {
    moe_stage *stage = &engine->stage[tier];
    const moe_stage_plan *plan = stage->plan = &engine->plan.stage[tier];
    moe_backend *backend = stage->backend = engine->machine.backend[tier];
    if (!backend)
        return true;
    if (!allocate_block(stage, error) || !moe_room_create(engine, tier, error))
        return false;
    if (!moe_stage_runs(plan))
        return true;
    backend->ops->use_workspace(backend, &plan->limits, moe_stage_workspace(stage));
    return moe_weights_load(engine->model,
                            (moe_share){plan->layers, plan->streamed, plan->segment_bytes}, backend,
                            stage->block, engine->reader, engine->machine.pool, progress, error);
}

// Named after the model's path, in the user's cache: the model's own folder may be read-only.
static char *usage_path(const moe_bound_model *bound) {
    char *folder = moe_user_cache_path("moestream/usage"), *path = NULL;
    char *model = realpath(bound->checkpoint->name, NULL);
    uint64_t part =
        moe_model_is_part(bound) ? bound->layers.first * MOE_MAX_LAYERS + bound->layers.end : 0;
    if (folder && model &&
        asprintf(&path, "%s/%016" PRIx64, folder,
                 (uint64_t)XXH3_64bits_withSeed(model, strlen(model), part)) < 0)
        path = NULL;
    free(model);
    free(folder);
    return path;
}

static bool start_expert_cache(moe_engine *engine, const moe_settings *settings, moe_error *error) {
    moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    moe_expert_cache_setup setup = {engine->reader, engine->model->expert_locations,
                                    .device = device, .loop = engine->model->architecture.loop};
    setup.cpu_experts = engine->plan.has_cpu_offload ? settings->cpu_experts : MOE_CPU_EXPERTS_OFF;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        setup.plan[tier] = engine->plan.stage[tier].slots;
        setup.memory[tier] = engine->stage[tier].room;
    }
    if (!(engine->expert_cache = moe_expert_cache_create(&setup, error)) ||
        !moe_room_open(engine, error))
        return false;
    size_t slot_bytes = moe_slots_count(&setup.plan[MOE_TIER_HOST]).bytes;
    // A model of a few megabytes is read again sooner than its history is.
    if (slot_bytes >= 16 * MOE_MIB && (engine->usage_path = usage_path(engine->model)))
        moe_usage_load(moe_expert_cache_usage(engine->expert_cache), engine->usage_path);
    if (settings->no_trace) {
        free(engine->usage_path);
        engine->usage_path = NULL;
    }
    return true;
}

static bool start_step_memory(moe_engine *engine, const moe_settings *settings, moe_error *error) {
    const moe_architecture *shape = &engine->model->architecture;
    const moe_limits *limits = &engine->plan.stage[MOE_TIER_HOST].limits;
    size_t residual_bytes = moe_round_up(
        limits->rows * moe_hidden_states_width(shape) * sizeof(float), MOE_DIRECT_ALIGNMENT);
    engine->residual = aligned_alloc(MOE_DIRECT_ALIGNMENT, residual_bytes);
    size_t logit_bytes = moe_round_up(shape->vocabulary * sizeof(float), MOE_DIRECT_ALIGNMENT);
    engine->logits = aligned_alloc(MOE_DIRECT_ALIGNMENT, logit_bytes);
    engine->hidden = calloc(shape->hidden, sizeof(float));
    engine->spans = calloc(limits->spans, sizeof(moe_span));
    if (!engine->residual || !engine->logits || !engine->hidden || !engine->spans)
        return moe_fail_memory(error);
    moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    // That only makes them quicker to send and to fetch.
    engine->residual_pinned =
        device && device->io->pin(device, engine->residual, residual_bytes, &(moe_error){0});
    engine->logits_pinned =
        device && device->io->pin(device, engine->logits, logit_bytes, &(moe_error){0});
    const moe_stage *host = &engine->stage[MOE_TIER_HOST];
    engine->streamed = moe_streamed_open(
        engine->model, host->plan->streamed,
        host->block + host->plan->weights - host->plan->stream_buffers, engine->reader, error);
    if (!engine->model->layers.first)
        engine->embedding = moe_table_open(engine->reader, &engine->model->embedding, error);
    if (engine->embedding && engine->plan.holds_embedding)
        moe_table_hold(engine->embedding, engine->machine.pool, error);
    if (moe_engine_has_draft_head(engine) && engine->model->draft.links.stack)
        engine->draft_links = moe_table_open(engine->reader, &engine->model->draft.links, error);
    engine->lookups =
        moe_lookups_open(engine->reader, engine->machine.pool, engine->model->lookups,
                         shape->layers, moe_lookup_tokens(&engine->machine, limits->rows), error);
    if (engine->lookups)
        moe_lookups_hold(engine->lookups, engine->plan.held_lookups, error);
    engine->prompt_cache = moe_prompt_cache_open(engine, settings, error);
    moe_backend *cpu_offload = engine->plan.has_cpu_offload ? engine->machine.cpu_offload : NULL;
    engine->dispatch = moe_dispatch_create(engine->expert_cache, cpu_offload, limits,
                                           !settings->no_look_ahead, error);
    return !moe_failed(error);
}

static bool start_choosing(moe_engine *engine, const moe_settings *settings, moe_error *error) {
    const moe_architecture *shape = &engine->model->architecture;
    moe_traits *traits = &engine->traits;
    traits->streams = true;
    for (const moe_stage_plan *stage = engine->plan.stage; stage < engine->plan.stage + MOE_TIERS;
         stage++) {
        traits->recurrent |= stage->state.recurrent > 0;
        traits->streams &= !stage->slots.layers || stage->streams_from_host ||
                           !moe_slots_count(&stage->slots).complete;
    }
    if (moe_engine_has_draft_head(engine)) {
        traits->head_drafts = shape->draft.most;
        traits->head_block = shape->draft.block;
        traits->has_noise_token = shape->draft.has_noise_token;
        traits->noise_token = shape->draft.noise_token;
    }
    if (engine->plan.sampled_rows &&
        !(engine->batch_sampler = moe_batch_sampler_create(engine->machine.backend[MOE_TIER_DEVICE],
                                                           engine->machine.pool, shape->vocabulary,
                                                           engine->plan.sampled_rows, error)))
        return false;
    return (engine->sampler = moe_sampler_create(shape->vocabulary, error)) &&
           moe_speculation_open(&engine->speculation, engine->model, &engine->plan, settings,
                                error);
}

static bool preload(moe_engine *engine, const moe_watcher *progress, moe_error *error) {
    const moe_bound_model *model = engine->model;
    const size_t *bytes = engine->plan.stage[MOE_TIER_HOST].slot_bytes;
    size_t layers = moe_all_layers(&model->architecture), experts = model->limits.experts, done = 0,
           total = 0;
    uint32_t *all = calloc(experts + 1, sizeof *all);
    if (!all)
        return moe_fail_memory(error);
    for (size_t e = 0; e < experts; e++)
        all[e] = 1;
    for (size_t layer = 0; layer < layers; layer++)
        total += bytes[layer] * model->expert_locations[layer].count;
    for (size_t layer = 0; layer < layers && !moe_failed(error); layer++) {
        if (!bytes[layer])
            continue;
        moe_lease leases[MOE_MAX_LEASES];
        moe_expert_cache_request(engine->expert_cache, layer, all, 0);
        for (size_t count; (count = moe_expert_cache_take(engine->expert_cache, leases, error));)
            moe_progress_report(progress, "preloading", done += count * bytes[layer], total, error);
    }
    moe_expert_cache_verify(engine->expert_cache, error);
    moe_expert_cache_settle(engine->expert_cache);
    moe_room_end_preload(engine);
    free(all);
    return !moe_failed(error);
}

moe_engine *moe_engine_start(moe_bound_model *model, const moe_settings *settings,
                             const moe_watcher *progress, moe_error *error) {
    moe_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        moe_fail_memory(error);
        return NULL;
    }
    engine->model = model;
    engine->ring = settings->ring;
    engine->io = settings->io;
    engine->on_shortage = settings->on_shortage;
    if (moe_machine_open(&engine->machine, settings, error) &&
        moe_room_admit(engine, model, settings, error) &&
        (engine->reader = open_weight_files(model->checkpoint, settings->io, error)) &&
        moe_mirrors_add(model->checkpoint, settings, engine->reader, &engine->mirror_paths,
                        progress, error) &&
        guard_weight_files(engine, error) &&
        start_stage(engine, MOE_TIER_DEVICE, progress, error) &&
        start_stage(engine, MOE_TIER_HOST, progress, error) &&
        start_expert_cache(engine, settings, error) && start_step_memory(engine, settings, error) &&
        moe_integrity_check_rest(engine->integrity, model, progress, error) &&
        start_choosing(engine, settings, error) &&
        (!settings->preload || preload(engine, progress, error)))
        return engine;
    moe_engine_stop(engine);
    return NULL;
}

void moe_engine_stop(moe_engine *engine) {
    if (!engine)
        return;
    moe_room_close(engine);
    if (engine->usage_path && engine->times.all > 0 &&
        moe_make_parents(engine->usage_path, &(moe_error){0}))
        moe_usage_save(moe_expert_cache_usage(engine->expert_cache), engine->usage_path);
    moe_speculation_close(&engine->speculation);
    moe_sampler_destroy(engine->sampler);
    moe_batch_sampler_destroy(engine->batch_sampler);
    moe_prompt_cache_close(engine->prompt_cache);
    moe_dispatch_destroy(engine->dispatch);
    moe_expert_cache_destroy(engine->expert_cache);
    moe_lookups_close(engine->lookups);
    moe_table_close(engine->draft_links);
    moe_table_close(engine->embedding);
    moe_streamed_close(engine->streamed);
    moe_reader_close(engine->reader);
    moe_arena_free(&engine->mirror_paths);
    moe_integrity_close(engine->integrity);
    moe_backend *device = engine->machine.backend[MOE_TIER_DEVICE];
    if (engine->residual_pinned)
        device->io->unpin(device, engine->residual);
    if (engine->logits_pinned)
        device->io->unpin(device, engine->logits);
    for (moe_stage *stage = engine->stage; stage < engine->stage + MOE_TIERS; stage++)
        if (stage->block)
            release_block(stage);
    moe_room_destroy(engine);
    moe_machine_close(&engine->machine);
    free(engine->usage_path);
    free(engine->residual);
    free(engine->logits);
    free(engine->hidden);
    free(engine->spans);
    free(engine);
}
