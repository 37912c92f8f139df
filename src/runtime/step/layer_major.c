#include "runtime/step/layer_major.h"

#include "runtime/room.h"
#include "runtime/step/stage.h"
#include "runtime/step/streamed_layers.h"
#include "runtime/step/tiles.h"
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
    const int32_t *tokens = span->sequence->tokens + span->sequence->length + tile->first;
    if (!moe_table_read(engine->embedding, tokens, tile->rows, engine->residual, step->error))
        return;
    moe_pass_enter(engine->model, engine->residual, tile->rows);
    moe_enter_stage(engine, step, hidden_states);
}

static void run_tile(const moe_layer_major *span, const moe_prefill_tile *tile, moe_error *error) {
    moe_sequence *sequence = span->sequence;
    moe_engine *engine = sequence->engine;
    moe_tier tier = tier_of(engine, span->layer);
    const moe_stage *stage = &engine->stage[tier];
    moe_sequence_state *state = &sequence->sequence_state[tier];
    state->block_distance = 0; // tiles write to the spare block, and may never be committed
    moe_span rows = {.rows = tile->rows,
                     .position = sequence->length + tile->first,
                     .pages = state->pages,
                     .recurrent = tile->first ? tile[-1].recurrent[tier] : state->recurrent,
                     .next_recurrent = tile->recurrent[tier]};
    if (engine->model->lookups[span->layer].shard_count) {
        moe_lookups_add(engine->lookups, sequence->tokens, rows.position, rows.rows);
        moe_lookups_start_layer(engine->lookups, span->layer);
    }
    moe_step step = moe_stage_step(engine, tier, tile->rows, error);
    step.unread_rows = moe_engine_has_draft_head(engine) ? 0 : tile->rows - outputs_of(span, tile);
    MOE_OP(&step, begin, &rows, 1);
    moe_view hidden_states = moe_pass_resume(&step, engine->model, (const float *)stage->block,
                                             span->layer, tile->kept[tier]);
    step.iteration = span->iteration;
    if (span->layer == stage->plan->layers.first && !span->iteration)
        enter_stage(span, tile, &step, hidden_states);
    engine->times.streamed_wait += moe_streamed_await(engine->streamed, span->layer, error);
    if (!moe_failed(error))
        moe_pass_layer(&step, engine->model, stage->plan->layers, hidden_states);
    moe_check_layers(engine, &step);
    MOE_OP(&step, join, error);
    moe_lookups_settle(engine->lookups);
    engine->times.experts += step.expert_seconds;
}

// The reads for the next layer stay under way from tile to tile.
bool moe_layer_major_advance(moe_engine *engine, moe_error *error) {
    moe_layer_major *span = engine->layer_major;
    double start = moe_now();
    moe_room_note_use(engine);
    moe_expert_cache_keep_layer(engine->expert_cache, span->layer);
    moe_pool_take_turn(engine->machine.pool);
    run_tile(span, &span->tiles[span->tile], error);
    moe_pool_end_turn(engine->machine.pool);
    span->tile = (span->tile + 1) % span->tile_count;
    if (!span->tile)
        moe_loop_advance(engine->model->architecture.loop, &span->layer, &span->iteration);
    engine->times.all += moe_now() - start;
    if (moe_failed(error))
        moe_layer_major_drop(span->sequence);
    return !moe_failed(error);
}

size_t moe_layer_major_progress(const moe_engine *engine) {
    const moe_layer_major *span = engine->layer_major;
    const moe_architecture *shape = &engine->model->architecture;
    size_t depth = moe_loop_depth(shape->loop, span->layer, span->iteration);
    return (depth * span->count + span->tiles[span->tile].first) / moe_depth(shape);
}

// What a step does after its layers. The tile's recurrent block stands in for the sequence's spare
// one, though only a checkpoint's and the last tile's still hold the trunk's state at their end.
static bool finish_tile(const moe_prefill_tile *tile, const moe_step_part *part,
                        const moe_step_hooks *hooks, moe_error *error) {
    moe_sequence *sequence = part->sequence;
    moe_engine *engine = sequence->engine;
    const moe_architecture *shape = &engine->model->architecture;
    moe_tier last = tier_of(engine, shape->layers - 1);
    moe_step_job job = {engine, part, 1, hooks, error};
    double start = moe_now();
    moe_step step = moe_stage_step(engine, last, tile->rows, error);
    moe_span rows =
        moe_sequence_state_span(&sequence->sequence_state[last], 0, tile->rows, sequence->length);
    moe_pool_take_turn(engine->machine.pool);
    MOE_OP(&step, begin, &rows, 1);
    moe_leave_stage(&job, &step, last,
                    moe_view_of(tile->kept[last], tile->rows, moe_hidden_states_width(shape)));
    moe_pool_end_turn(engine->machine.pool);
    engine->times.all += moe_now() - start;
    if (moe_failed(error))
        return false;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        sequence->sequence_state[tier].next_recurrent = tile->recurrent[tier];
    moe_commit_step(&job);
    moe_mtp_feed_step(part, 0);
    return true;
}

bool moe_layer_major_finish(const moe_step_part *part, const moe_step_hooks *hooks,
                            moe_error *error) {
    moe_sequence *sequence = part->sequence;
    moe_engine *engine = sequence->engine;
    const moe_layer_major *span = engine->layer_major;
    moe_sequence_state own[MOE_TIERS];
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        own[tier] = sequence->sequence_state[tier];
    moe_settle_reads(engine);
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
        if (!finish_tile(tile, &piece, hooks, error))
            break;
        if (tile->checkpoint || (end == span->count && !part->choosing))
            moe_sequence_save(sequence, true);
    }
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_sequence_state *state = &sequence->sequence_state[tier];
        state->recurrent = own[tier].next_recurrent;
        state->next_recurrent = own[tier].recurrent;
        state->block_distance = 0;
    }
    moe_layer_major_drop(sequence);
    if (moe_failed(error) && engine->traits.recurrent)
        moe_sequence_clear(sequence);
    return !moe_failed(error);
}
