#include "runtime/step/layer_major.h"

#include "cluster/leader.h"
#include "models/range.h"
#include "nn/mrope.h"
#include "runtime/room.h"
#include "runtime/step/stage.h"
#include "runtime/step/tiles.h"
#include "runtime/vision/prompt_images.h"
#include "speculative/mtp_feed.h"

static moe_tier tier_of(const moe_engine *engine, size_t layer) {
    return layer < engine->plan.stage[MOE_TIER_DEVICE].layers.end ? MOE_TIER_DEVICE : MOE_TIER_HOST;
}

static size_t outputs_of(const moe_layer_major *span, const moe_prefill_tile *tile) {
    size_t later = span->count - tile->first - tile->rows;
    return moe_min(tile->rows, span->outputs - moe_min(span->outputs, later));
}

// A stage's first layer takes the embeddings, or what the stage before it left.
static void enter_stage(const moe_layer_major *span, const moe_prefill_tile *tile, moe_step *step,
                        moe_view hidden_states) {
    moe_engine *engine = span->sequence->engine;
    size_t bytes = tile->rows * hidden_states.width * sizeof(float);
    if (step->layer) {
        moe_backend *device = engine->stage[MOE_TIER_DEVICE].backend;
        device->ops->read(device, hidden_states.data, tile->kept[MOE_TIER_DEVICE], bytes);
        device->ops->join(device, step->error);
        return;
    }
    size_t position = span->sequence->length + tile->first;
    if (moe_embed_tokens(engine, span->sequence->images, span->sequence->tokens + position,
                         position, tile->rows, engine->residual, step->error))
        moe_enter_stage(engine, step, hidden_states);
}

static void run_layer(const moe_layer_major *span, moe_tile_run run, moe_error *error) {
    const moe_prefill_tile *tile = &span->tiles[run.tile];
    moe_sequence *sequence = span->sequence;
    moe_engine *engine = sequence->engine;
    moe_tier tier = tier_of(engine, run.layer);
    const moe_stage *stage = &engine->stage[tier];
    moe_sequence_state *state = &sequence->sequence_state[tier];
    state->block_distance = 0; // tiles write to the spare block, and may never be committed
    moe_span rows = {.rows = tile->rows,
                     .position = sequence->length + tile->first,
                     .pages = state->pages,
                     .recurrent = tile->first ? tile[-1].recurrent[tier] : state->recurrent,
                     .next_recurrent = tile->recurrent[tier]};
    if (engine->model->lookups[run.layer].shard_count) {
        moe_lookups_add(engine->lookups, sequence->tokens, rows.position, rows.rows);
        moe_lookups_start_layer(engine->lookups, run.layer);
    }
    moe_step step = moe_stage_step(engine, tier, tile->rows, error);
    step.unread_rows = moe_engine_has_draft_head(engine) ? 0 : tile->rows - outputs_of(span, tile);
    moe_mrope_span after_image;
    moe_mrope_add_span(&step, &after_image, &rows, sequence->tokens, SIZE_MAX);
    MOE_OP(&step, begin, &rows, 1);
    moe_view hidden_states = moe_pass_resume(&step, engine->model, (const float *)stage->block,
                                             run.layer, tile->kept[tier]);
    step.iteration = run.iteration;
    bool received = run.layer && run.layer == engine->model->layers.first;
    if (run.layer == stage->plan->layers.first && !run.iteration && !received)
        enter_stage(span, tile, &step, hidden_states);
    moe_stage_layer(engine, &step, stage->plan->layers, hidden_states);
    moe_check_layers(engine, &step);
    MOE_OP(&step, join, error);
    moe_lookups_settle(engine->lookups);
    engine->times.experts += step.expert_seconds;
}

static size_t hidden_bytes(const moe_engine *engine, const moe_prefill_tile *tile) {
    return tile->rows * moe_hidden_states_width(&engine->model->architecture) * sizeof(float);
}

static void receive(moe_engine *engine, const moe_prefill_tile *tile, moe_error *error) {
    moe_tier tier = tier_of(engine, engine->model->layers.first);
    moe_backend *backend = engine->stage[tier].backend;
    backend->ops->write(backend, tile->kept[tier], engine->residual, hidden_bytes(engine, tile));
    backend->ops->join(backend, error);
}

static size_t hand_over(moe_engine *engine, const moe_prefill_tile *tile, moe_error *error) {
    moe_tier tier = tier_of(engine, engine->model->layers.end - 1);
    moe_backend *backend = engine->stage[tier].backend;
    backend->ops->read(backend, engine->residual, tile->kept[tier], hidden_bytes(engine, tile));
    return backend->ops->join(backend, error) ? hidden_bytes(engine, tile) : 0;
}

// The reads for the next layer stay under way from tile to tile.
bool moe_run_tile(moe_engine *engine, moe_tile_run run, size_t *bytes, moe_error *error) {
    moe_layer_major *span = engine->layer_major;
    moe_layer_range held = engine->model->layers;
    if (*bytes)
        receive(engine, &span->tiles[run.tile], error);
    *bytes = 0;
    if (!moe_range_has(held, run.layer))
        return !moe_failed(error);
    double start = moe_now();
    moe_room_note_use(engine);
    moe_expert_cache_keep_layer(engine->expert_cache, run.layer);
    moe_ring_note_progress(engine->ring, true);
    moe_pool_take_turn(engine->machine.pool);
    run_layer(span, run, error);
    moe_pool_end_turn(engine->machine.pool);
    moe_ring_note_progress(engine->ring, false);
    size_t following = moe_loop_next(engine->model->architecture.loop, run.layer, run.iteration);
    if (following == held.end && !moe_model_has_end(engine->model) && !moe_failed(error))
        *bytes = hand_over(engine, &span->tiles[run.tile], error);
    engine->times.all += moe_now() - start;
    return !moe_failed(error);
}

// Rank 0 waits for each tile wherever it runs, so that a cancel and the other replies get their
// turns just as on one machine.
bool moe_layer_major_advance(moe_engine *engine, moe_error *error) {
    moe_layer_major *span = engine->layer_major;
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_SPAN_TILE, span->sequence);
    moe_tile_run *next = &span->next;
    message.span_tile = *next;
    if (moe_run_tile(engine, *next, message.payload_bytes, error) &&
        (message.payload_bytes[0] || next->layer >= engine->model->layers.end))
        moe_leader_ask(engine->leader, &message, engine->residual, error);
    next->tile = (next->tile + 1) % span->tile_count;
    if (!next->tile)
        moe_loop_advance(engine->model->architecture.loop, &next->layer, &next->iteration);
    if (moe_failed(error))
        moe_layer_major_drop(span->sequence);
    return !moe_failed(error);
}

size_t moe_layer_major_progress(const moe_engine *engine) {
    const moe_layer_major *span = engine->layer_major;
    const moe_architecture *shape = &engine->model->architecture;
    size_t depth = moe_loop_depth(shape->loop, span->next.layer, span->next.iteration);
    return (depth * span->count + span->tiles[span->next.tile].first) / moe_depth(shape);
}

static void give_outputs(const moe_step_job *job, const moe_prefill_tile *tile) {
    moe_engine *engine = job->engine;
    const moe_sequence *sequence = job->parts->sequence;
    const moe_architecture *shape = &engine->model->architecture;
    moe_tier last = tier_of(engine, shape->layers - 1);
    double start = moe_now();
    moe_step step = moe_stage_step(engine, last, tile->rows, job->error);
    moe_span rows =
        moe_sequence_state_span(&sequence->sequence_state[last], 0, tile->rows, sequence->length);
    moe_pool_take_turn(engine->machine.pool);
    MOE_OP(&step, begin, &rows, 1);
    moe_leave_stage(job, &step, last,
                    moe_view_of(tile->kept[last], tile->rows, moe_hidden_states_width(shape)));
    moe_pool_end_turn(engine->machine.pool);
    engine->times.all += moe_now() - start;
}

// The tile's recurrent block stands in for the sequence's spare one, though only a checkpoint's and
// the last tile's still hold the trunk's state at their end.
bool moe_finish_tile(const moe_step_part *part, const moe_step_hooks *hooks, moe_error *error) {
    moe_sequence *sequence = part->sequence;
    moe_engine *engine = sequence->engine;
    moe_layer_major *span = engine->layer_major;
    const moe_prefill_tile *tile = &span->tiles[span->finished];
    moe_step_job job = {engine, part, 1, hooks, error};
    moe_settle_reads(engine);
    if (moe_model_has_end(engine->model))
        give_outputs(&job, tile);
    if (moe_failed(error))
        return false;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        sequence->sequence_state[tier].next_recurrent = tile->recurrent[tier];
    moe_commit_step(&job);
    span->finished++;
    return true;
}

// The other ranks see a step that brings no hidden states.
static bool finish_on_every_rank(const moe_step_part *part, const moe_step_hooks *hooks,
                                 moe_error *error) {
    moe_engine *engine = part->sequence->engine;
    if (!moe_finish_tile(part, hooks, error) || !engine->leader)
        return !moe_failed(error);
    moe_microbatch microbatch = {.parts = {*part}, .count = 1, .hooks = *hooks};
    moe_leader_step(engine->leader, &microbatch);
    moe_pipeline_await(engine, &microbatch);
    *error = microbatch.error;
    return !moe_failed(error);
}

bool moe_layer_major_finish(const moe_step_part *part, const moe_step_hooks *hooks,
                            moe_error *error) {
    moe_sequence *sequence = part->sequence;
    moe_engine *engine = sequence->engine;
    const moe_layer_major *span = engine->layer_major;
    for (const moe_prefill_tile *tile = span->tiles; tile < span->tiles + span->tile_count;
         tile++) {
        size_t end = tile->first + tile->rows;
        moe_step_part piece = {.sequence = sequence,
                               .tokens = part->tokens + tile->first,
                               .count = tile->rows,
                               .outputs = outputs_of(span, tile),
                               .choosing = end == span->count ? part->choosing : NULL,
                               .following =
                                   end < span->count ? part->tokens[end] : part->following};
        if (!finish_on_every_rank(&piece, hooks, error))
            break;
        moe_mtp_feed_step(&piece, 0);
        if (tile->checkpoint || (end == span->count && !part->choosing))
            moe_sequence_save(sequence, true);
    }
    moe_layer_major_drop(sequence);
    if (moe_failed(error) && (engine->traits.recurrent || engine->leader))
        moe_sequence_clear(sequence);
    return !moe_failed(error);
}
