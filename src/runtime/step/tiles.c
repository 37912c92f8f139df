// The tiles of a layer-major prefill: where they end, and their memory.
#include "runtime/step/tiles.h"

#include <stdlib.h>
#include <string.h>

#include "cluster/leader.h"
#include "runtime/room.h"

enum { ALIGNMENT = 256 };

// Ranks take turns at a span, but work on ordinary steps all at once. That is worth more than the
// reads which a span saves, until a rank lacks one in so many of its experts.
enum { CLUSTER_MISSING_SHARE = 4 };

static size_t minus(size_t bytes, size_t taken) {
    return bytes - moe_min(bytes, taken);
}

static size_t largest_layer(const moe_bound_model *model, const moe_stage_plan *plan) {
    size_t most = 0;
    for (size_t layer = plan->layers.first; layer < plan->layers.end; layer++)
        most = moe_max(most, plan->slot_bytes[layer] * model->expert_locations[layer].count);
    return most;
}

static size_t recurrent_bytes(const moe_engine *engine, moe_tier tier) {
    return moe_round_up(engine->plan.stage[tier].state.recurrent, ALIGNMENT);
}

static size_t most_tiles(const moe_engine *engine, size_t rows, size_t cuts) {
    return rows / engine->plan.chunk + cuts + 1;
}

// With one more recurrent block, which alternates with the sequence's own spare one.
static size_t span_bytes(const moe_engine *engine, moe_tier tier, size_t rows, size_t cuts) {
    size_t padding = most_tiles(engine, rows, cuts) * 2 * ALIGNMENT;
    return moe_round_up(moe_pass_kept_bytes(engine->model, rows) + padding +
                            (cuts + 1) * recurrent_bytes(engine, tier),
                        engine->stage[tier].heap.unit);
}

static bool streams(const moe_stage_plan *plan, moe_slot_count cache, bool in_cluster) {
    moe_slot_plan all = plan->slots;
    all.room = all.most_slots = SIZE_MAX;
    size_t experts = moe_slots_count(&all).slots;
    size_t tolerated = in_cluster ? experts / CLUSTER_MISSING_SHARE : 0;
    return experts - cache.slots > tolerated || plan->streams_from_host ||
           plan->streamed.first < plan->streamed.end;
}

// The cache must keep a layer's experts, and a few in transit. Where it cannot, it keeps most of
// what it has, and the part of each layer that fits is still read only once.
moe_span_room moe_span_room_of(const moe_bound_model *model, const moe_stage_plan *plan,
                               size_t unused, bool in_cluster) {
    moe_slot_plan slots = plan->slots;
    slots.room = unused;
    moe_slot_count cache = moe_slots_count(&slots);
    size_t layer = largest_layer(model, plan);
    size_t beside_layer = minus(unused, moe_min(cache.bytes, layer + layer / 4));
    return (moe_span_room){.allowed = moe_min(moe_max(beside_layer, unused / 4),
                                              minus(unused, plan->least_slot_bytes)),
                           .ample = minus(unused, moe_min(cache.bytes, 2 * layer + layer / 4)) / 2,
                           .layer = layer,
                           .streams = streams(plan, cache, in_cluster)};
}

void moe_answer_prefill_query(moe_engine *engine, moe_prefill_query *query) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        const moe_stage_plan *plan = &engine->plan.stage[tier];
        if (!moe_stage_runs(plan))
            continue;
        moe_span_room room = moe_span_room_of(engine->model, plan,
                                              moe_room_beside_state(engine, tier), engine->ring);
        query->fits &= span_bytes(engine, tier, query->rows, query->cuts) <=
                       (query->ample ? room.ample : room.allowed);
        query->streams |= room.streams;
    }
}

static moe_layer_major *cut_tiles(moe_sequence *sequence, const moe_prefill_shape *shape) {
    size_t most = most_tiles(sequence->engine, shape->count, shape->cut_count), row = 0;
    moe_layer_major *span = calloc(1, sizeof *span + most * sizeof(moe_prefill_tile));
    if (!span)
        return NULL;
    span->sequence = sequence;
    span->count = shape->count;
    span->outputs = shape->outputs;
    for (size_t cut = 0; cut <= shape->cut_count; cut++) {
        bool last = cut == shape->cut_count;
        for (size_t left; (left = (last ? shape->count : shape->cuts[cut]) - row);) {
            size_t rows = moe_ceil_div(left, moe_ceil_div(left, sequence->engine->plan.chunk));
            span->tiles[span->tile_count++] =
                (moe_prefill_tile){.first = row, .rows = rows, .checkpoint = rows == left && !last};
            row += rows;
        }
    }
    return span;
}

// The last tile writes to the sequence's spare block, as a step would, and no tile to the block
// that it reads.
static void lay_out(moe_layer_major *span, moe_tier tier) {
    const moe_engine *engine = span->sequence->engine;
    char *spare = span->sequence->sequence_state[tier].next_recurrent, *other = span->block[tier];
    char *next = other + recurrent_bytes(engine, tier), *later = NULL;
    span->own_recurrent[tier] = span->sequence->sequence_state[tier].recurrent;
    span->own_spare[tier] = spare;
    for (moe_prefill_tile *tile = span->tiles + span->tile_count; tile-- > span->tiles;) {
        tile->kept[tier] = (float *)next;
        next += moe_pass_kept_bytes(engine->model, tile->rows);
        later = tile->checkpoint ? next : later == spare ? other : spare;
        tile->recurrent[tier] = spare ? later : NULL;
        next += tile->checkpoint ? recurrent_bytes(engine, tier) : 0;
    }
}

static void give_back(moe_layer_major *span) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        moe_state_heap_give(&span->sequence->engine->stage[tier].heap, span->block[tier],
                            span->block_bytes[tier]);
}

static bool take_memory(moe_layer_major *span, size_t cuts) {
    moe_engine *engine = span->sequence->engine;
    bool taken = true;
    moe_room_begin_taking(engine);
    for (moe_tier tier = 0; tier < MOE_TIERS && taken; tier++) {
        if (!moe_stage_runs(&engine->plan.stage[tier]))
            continue;
        span->block_bytes[tier] = span_bytes(engine, tier, span->count, cuts);
        span->block[tier] = moe_state_heap_take(&engine->stage[tier].heap, span->block_bytes[tier]);
        if ((taken = span->block[tier]))
            lay_out(span, tier);
    }
    if (!taken)
        give_back(span);
    moe_room_end_taking(engine);
    return taken;
}

bool moe_open_tiles(moe_sequence *sequence, const int32_t *tokens, const moe_prefill_shape *shape) {
    moe_layer_major *span = cut_tiles(sequence, shape);
    if (!span || !take_memory(span, shape->cut_count)) {
        free(span);
        return false;
    }
    // The tokens lie past the sequence's end until the span is finished.
    memmove(sequence->tokens + sequence->length, tokens, span->count * sizeof(int32_t));
    sequence->engine->layer_major = span;
    return true;
}

size_t moe_layer_major_count(const moe_sequence *sequence) {
    const moe_layer_major *span = sequence->engine->layer_major;
    return span && span->sequence == sequence ? span->count : 0;
}

// Finished tiles have put their blocks in the place of the sequence's own. The last wrote to the
// spare one, so those come back exchanged.
static void return_blocks(const moe_layer_major *span) {
    for (moe_tier tier = 0; span->finished && tier < MOE_TIERS; tier++) {
        moe_sequence_state *state = &span->sequence->sequence_state[tier];
        state->recurrent = span->own_spare[tier];
        state->next_recurrent = span->own_recurrent[tier];
        state->block_distance = 0;
    }
}

void moe_layer_major_drop(const moe_sequence *sequence) {
    moe_engine *engine = sequence->engine;
    if (!moe_layer_major_count(sequence))
        return;
    if (engine->leader) {
        moe_message message;
        moe_message_init(&message, MOE_MESSAGE_SPAN_DROP, NULL);
        moe_leader_tell(engine->leader, &message, NULL);
    }
    return_blocks(engine->layer_major);
    moe_settle_reads(engine);
    moe_expert_cache_keep_layer(engine->expert_cache, MOE_NO_LAYER);
    give_back(engine->layer_major);
    moe_room_note_freed(engine);
    free(engine->layer_major);
    engine->layer_major = NULL;
}
