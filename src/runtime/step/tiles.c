// Sizing a layer-major prefill: how long a span fits, where its tiles end, and their memory.
#include "runtime/step/tiles.h"

#include <stdlib.h>
#include <string.h>

#include "prompt_cache/prompt_cache.h"
#include "runtime/room.h"

enum { MOST_CUTS = 128, ALIGNMENT = 256 };

// The span in the making, with what each stage can give it.
typedef struct {
    const moe_prefill_request *request;
    moe_engine *engine;
    size_t start, count;
    size_t cuts[MOST_CUTS + 1], cut_count; // its checkpoints, within the span
    size_t allowed[MOE_TIERS];
    size_t ample[MOE_TIERS]; // what also leaves room to prefetch the next layer
} sizing;

static size_t minus(size_t bytes, size_t taken) {
    return bytes - moe_min(bytes, taken);
}

static size_t largest_layer(const moe_engine *engine, const moe_stage_plan *plan) {
    size_t most = 0;
    for (size_t layer = plan->layers.first; layer < plan->layers.end; layer++)
        most =
            moe_max(most, plan->slot_bytes[layer] * engine->model->expert_locations[layer].count);
    return most;
}

// The cache must keep a layer's experts, and a few in transit. Where it cannot, it keeps most of
// what it has, and the part of each layer that fits is still read only once. False if nothing
// streams.
static bool find_memory(sizing *self) {
    bool streams = false;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        const moe_stage_plan *plan = &self->engine->plan.stage[tier];
        if (!moe_stage_runs(plan))
            continue;
        moe_slot_plan slots = plan->slots;
        size_t unused = slots.room = moe_room_beside_state(self->engine, tier);
        moe_slot_count cache = moe_slots_count(&slots);
        size_t layer = largest_layer(self->engine, plan);
        streams |= !cache.complete || plan->streamed.first < plan->streamed.end;
        self->allowed[tier] =
            moe_min(moe_max(minus(unused, moe_min(cache.bytes, layer + layer / 4)), unused / 4),
                    minus(unused, plan->least_slot_bytes));
        self->ample[tier] = minus(unused, moe_min(cache.bytes, 2 * layer + layer / 4)) / 2;
    }
    return streams;
}

static size_t recurrent_bytes(const moe_engine *engine, moe_tier tier) {
    return moe_round_up(engine->plan.stage[tier].state.recurrent, ALIGNMENT);
}

static size_t most_tiles(const sizing *self, size_t rows, size_t cuts) {
    return rows / self->engine->plan.chunk + cuts + 1;
}

// With one more recurrent block, which alternates with the sequence's own spare one.
static size_t span_bytes(const sizing *self, moe_tier tier, size_t rows, size_t cuts) {
    const moe_engine *engine = self->engine;
    size_t padding = most_tiles(self, rows, cuts) * 2 * ALIGNMENT;
    return moe_round_up(moe_pass_kept_bytes(engine->model, rows) + padding +
                            (cuts + 1) * recurrent_bytes(engine, tier),
                        engine->stage[tier].heap.unit);
}

static bool fits(const sizing *self, const size_t *bytes, size_t rows, size_t cuts) {
    bool all = cuts <= MOST_CUTS;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        all &= !moe_stage_runs(&self->engine->plan.stage[tier]) ||
               span_bytes(self, tier, rows, cuts) <= bytes[tier];
    return all;
}

static void add_cut(sizing *self, size_t position) {
    size_t row = minus(position, self->start), place = 0;
    while (place < self->cut_count && self->cuts[place] < row)
        place++;
    if (!row || row >= self->count || (place < self->cut_count && self->cuts[place] == row))
        return;
    memmove(&self->cuts[place + 1], &self->cuts[place], (self->cut_count++ - place) * sizeof row);
    self->cuts[place] = row;
}

static size_t cuts_below(const sizing *self, size_t rows) {
    size_t count = 0;
    while (count < self->cut_count && self->cuts[count] < rows)
        count++;
    return count;
}

static size_t next_regular(const sizing *self, size_t position) {
    return moe_prompt_cache_next_pause(self->engine->prompt_cache, position, NULL, 0);
}

static void choose_length(sizing *self) {
    size_t low = 0, high = moe_min(self->count, MOE_MAX_SPAN);
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        if (fits(self, self->allowed, middle, cuts_below(self, middle)))
            low = middle;
        else
            high = middle - 1;
    }
    // Spans of one length: a short last one would read most experts again for a few tokens.
    bool at_checkpoint = cuts_below(self, low + 1) > cuts_below(self, low);
    self->count =
        !low || at_checkpoint ? low : moe_ceil_div(self->count, moe_ceil_div(self->count, low));
    self->cut_count = cuts_below(self, self->count);
}

// Of the checkpoints at a fixed interval, every one, or every other, and so on.
static void add_regular_cuts(sizing *self) {
    size_t end = self->start + self->count, count = 0, stride = 1, index = 0;
    for (size_t at = self->start; (at = next_regular(self, at)) < end;)
        count++;
    while (stride <= count &&
           !fits(self, self->ample, self->count, self->cut_count + count / stride))
        stride *= 2;
    for (size_t at = self->start; (at = next_regular(self, at)) < end;)
        if (++index % stride == 0)
            add_cut(self, at);
}

static void choose_span(sizing *self) {
    const moe_prefill_request *request = self->request;
    bool checkpoints = next_regular(self, self->start) != SIZE_MAX;
    for (size_t i = 0; checkpoints && i < request->needed.count; i++)
        add_cut(self, request->needed.positions[i]);
    choose_length(self);
    for (size_t i = 0; checkpoints && i < request->optional.count &&
                       fits(self, self->allowed, self->count, self->cut_count + 1);
         i++)
        add_cut(self, request->optional.positions[i]);
    add_regular_cuts(self);
}

static moe_layer_major *cut_tiles(sizing *self) {
    size_t most = most_tiles(self, self->count, self->cut_count), row = 0;
    moe_layer_major *span = calloc(1, sizeof *span + most * sizeof(moe_prefill_tile));
    if (!span)
        return NULL;
    span->sequence = self->request->sequence;
    span->count = self->count;
    span->outputs = minus(self->request->outputs, self->request->count - self->count);
    self->cuts[self->cut_count] = self->count;
    for (size_t cut = 0; cut <= self->cut_count; cut++)
        for (size_t left; (left = self->cuts[cut] - row);) {
            size_t rows = moe_ceil_div(left, moe_ceil_div(left, self->engine->plan.chunk));
            span->tiles[span->tile_count++] = (moe_prefill_tile){
                .first = row, .rows = rows, .checkpoint = rows == left && cut < self->cut_count};
            row += rows;
        }
    return span;
}

// The last tile writes to the sequence's spare block, as a step would, and no tile to the block
// that it reads.
static void lay_out(moe_layer_major *span, moe_tier tier) {
    const moe_engine *engine = span->sequence->engine;
    char *spare = span->sequence->sequence_state[tier].next_recurrent, *other = span->block[tier];
    char *next = other + recurrent_bytes(engine, tier), *later = NULL;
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

static bool take_memory(const sizing *self, moe_layer_major *span) {
    moe_engine *engine = self->engine;
    bool taken = true;
    moe_room_begin_taking(engine);
    for (moe_tier tier = 0; tier < MOE_TIERS && taken; tier++) {
        if (!moe_stage_runs(&engine->plan.stage[tier]))
            continue;
        span->block_bytes[tier] = span_bytes(self, tier, self->count, self->cut_count);
        span->block[tier] = moe_state_heap_take(&engine->stage[tier].heap, span->block_bytes[tier]);
        if ((taken = span->block[tier]))
            lay_out(span, tier);
    }
    if (!taken)
        give_back(span);
    moe_room_end_taking(engine);
    return taken;
}

// Ranks work on different steps of a prompt at once, which one long span would keep them from. A
// chunk of one token asks for the steps of decoding.
bool moe_layer_major_begin(const moe_prefill_request *request) {
    moe_sequence *sequence = request->sequence;
    moe_engine *engine = sequence->engine;
    sizing self = {request, engine, sequence->length, .count = request->count};
    if (engine->ring || engine->plan.chunk == 1 || engine->layer_major || !find_memory(&self))
        return false;
    choose_span(&self);
    moe_layer_major *span = cut_tiles(&self);
    if (!span || span->tile_count < 2 || !take_memory(&self, span)) {
        free(span);
        return false;
    }
    // The tokens lie past the sequence's end until the span is finished.
    memmove(sequence->tokens + sequence->length, request->tokens, span->count * sizeof(int32_t));
    engine->layer_major = span;
    return true;
}

size_t moe_layer_major_count(const moe_sequence *sequence) {
    const moe_layer_major *span = sequence->engine->layer_major;
    return span && span->sequence == sequence ? span->count : 0;
}

void moe_layer_major_drop(const moe_sequence *sequence) {
    moe_engine *engine = sequence->engine;
    if (!moe_layer_major_count(sequence))
        return;
    moe_settle_reads(engine);
    moe_expert_cache_keep_layer(engine->expert_cache, MOE_NO_LAYER);
    give_back(engine->layer_major);
    moe_room_note_freed(engine);
    free(engine->layer_major);
    engine->layer_major = NULL;
}
