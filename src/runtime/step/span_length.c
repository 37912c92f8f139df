// Beginning a layer-major prefill: how long a span fits, and which checkpoints it keeps.
#include <string.h>

#include "cluster/leader.h"
#include "prompt_cache/prompt_cache.h"
#include "runtime/step/tiles.h"

// The span in the making.
typedef struct {
    const moe_prefill_request *request;
    moe_engine *engine;
    size_t start, count;
    size_t cuts[MOE_MAX_CUTS], cut_count; // its checkpoints, within the span
} sizing;

static moe_prefill_query ask(const sizing *self, size_t rows, size_t cuts, bool ample) {
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_SPAN_QUERY, NULL);
    moe_prefill_query *query = &message.span_query;
    query->rows = rows;
    query->cuts = cuts;
    query->ample = ample;
    query->fits = cuts <= MOE_MAX_CUTS;
    moe_answer_prefill_query(self->engine, query);
    if (self->engine->leader &&
        !moe_leader_ask(self->engine->leader, &message, NULL, &(moe_error){0}))
        query->fits = query->streams = false;
    return *query;
}

static bool is_inside(const sizing *self, size_t position) {
    return position > self->start && position < self->start + self->count;
}

static void add_cut(sizing *self, size_t position) {
    size_t row = position - self->start, place = 0;
    while (place < self->cut_count && self->cuts[place] < row)
        place++;
    if (!is_inside(self, position) || (place < self->cut_count && self->cuts[place] == row))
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
    for (size_t middle = high; low < high; middle = (low + high + 1) / 2) {
        if (ask(self, middle, cuts_below(self, middle), false).fits)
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
    while (stride <= count && !ask(self, self->count, self->cut_count + count / stride, true).fits)
        stride *= 2;
    for (size_t at = self->start; (at = next_regular(self, at)) < end;)
        if (++index % stride == 0)
            add_cut(self, at);
}

static void choose_span(sizing *self, bool checkpoints) {
    const moe_prefill_request *request = self->request;
    for (size_t i = 0; checkpoints && i < request->needed.count; i++)
        add_cut(self, request->needed.positions[i]);
    choose_length(self);
    for (size_t i = 0; checkpoints && i < request->optional.count; i++) {
        if (!is_inside(self, request->optional.positions[i]))
            continue;
        if (!ask(self, self->count, self->cut_count + 1, false).fits)
            break;
        add_cut(self, request->optional.positions[i]);
    }
    add_regular_cuts(self);
}

static bool open_on_every_rank(const sizing *self) {
    const moe_prefill_request *request = self->request;
    moe_message message;
    moe_message_init(&message, MOE_MESSAGE_SPAN_OPEN, request->sequence);
    moe_prefill_shape *shape = &message.span_shape;
    shape->count = self->count;
    shape->outputs = request->outputs - moe_min(request->outputs, request->count - self->count);
    for (; shape->cut_count < self->cut_count; shape->cut_count++)
        shape->cuts[shape->cut_count] = (uint16_t)self->cuts[shape->cut_count];
    message.payload_bytes[0] = self->count * sizeof(int32_t);
    if (!moe_open_tiles(request->sequence, request->tokens, shape))
        return false;
    if (!self->engine->leader ||
        moe_leader_ask(self->engine->leader, &message, request->tokens, &(moe_error){0}))
        return true;
    moe_layer_major_drop(request->sequence);
    return false;
}

// A chunk of one token asks for the steps of decoding, and a span of one tile is an ordinary step.
bool moe_layer_major_begin(const moe_prefill_request *request) {
    moe_engine *engine = request->sequence->engine;
    sizing self = {request, engine, request->sequence->length, .count = request->count};
    size_t chunk = engine->plan.chunk;
    bool checkpoints = next_regular(&self, self.start) != SIZE_MAX;
    if (chunk == 1 || engine->layer_major || (self.count <= chunk && !checkpoints) ||
        !ask(&self, 0, 0, false).streams)
        return false;
    choose_span(&self, checkpoints);
    return (self.count > chunk || self.cut_count) && open_on_every_rank(&self);
}
