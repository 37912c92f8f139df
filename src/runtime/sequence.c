#include "runtime/sequence.h"

#include <stdlib.h>

static void share_room(moe_engine *engine) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        if (moe_stage_runs(engine->stage[tier].plan))
            moe_store_resize(engine->store, tier, moe_state_heap_floor(&engine->stage[tier].heap));
}

// `engine` is not written, not even with itself: an idle sequence's owner may be reading it.
void moe_sequence_clear(moe_sequence *sequence) {
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_stage *stage = &sequence->engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_holding_release(&sequence->holding[tier], &stage->heap, stage->plan->state);
    }
    share_room(sequence->engine);
    free(sequence->tokens);
    sequence->tokens = NULL;
    sequence->length = sequence->capacity = 0;
}

bool moe_sequence_reserve(moe_sequence *sequence, size_t length, moe_fault *fault) {
    moe_engine *engine = sequence->engine;
    if (length > engine->plan.context)
        return moe_fail_long_prompt(fault, length, engine->plan.context);
    if (!moe_reserve(&sequence->tokens, &sequence->capacity, length, sizeof(int32_t)))
        return moe_fail_memory(fault);
    for (moe_tier tier = 0; tier < MOE_TIERS && !moe_failed(fault); tier++) {
        moe_stage *stage = &engine->stage[tier];
        if (moe_stage_runs(stage->plan))
            moe_holding_grow(&sequence->holding[tier], &stage->heap, stage->plan->state, length,
                             fault);
    }
    // A reply that waits for room asks before every step, which must not cost the cached experts.
    if (moe_failed(fault) && !sequence->length)
        moe_sequence_clear(sequence);
    share_room(engine);
    return !moe_failed(fault);
}

void moe_sequence_keep_prefix(moe_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t common = 0;
    while (common < moe_min(count, sequence->length) && sequence->tokens[common] == tokens[common])
        common++;
    bool recurrent =
        sequence->holding[MOE_TIER_HOST].recurrent || sequence->holding[MOE_TIER_DEVICE].recurrent;
    if (common == 0 || (recurrent && common < sequence->length))
        moe_sequence_clear(sequence);
    else
        sequence->length = common;
}

typedef struct {
    moe_backend *backend;
    moe_sink *sink;
    void *context;
    moe_fault *fault;
} visit;

static void visit_bytes(const visit *self, const char *memory, size_t bytes) {
    char part[16384];
    for (size_t done = 0; done < bytes && !moe_failed(self->fault); done += sizeof part) {
        size_t length = moe_min(bytes - done, sizeof part);
        self->backend->ops->read(self->backend, part, memory + done, length);
        self->sink(self->context, part, length, self->fault);
    }
}

static void visit_cache(const visit *self, const moe_holding *holding, const moe_layer_cache *cache,
                        size_t offset, size_t length) {
    size_t row = moe_cache_row_bytes(cache, self->backend->precision), ratio = cache->ratio;
    for (size_t first = 0; first < length; first += MOE_PAGE_POSITIONS) {
        const char *rows = (const char *)holding->pages[first / MOE_PAGE_POSITIONS] + offset;
        size_t written = moe_min(length, first + MOE_PAGE_POSITIONS) / ratio - first / ratio;
        for (size_t head = 0; head < cache->heads; head++)
            visit_bytes(self, rows + head * moe_page_rows(ratio) * row, written * row);
    }
}

static void visit_stage(const visit *self, const moe_sequence *sequence, moe_tier tier) {
    moe_layer_range layers = sequence->engine->plan.stage[tier].layers;
    const moe_holding *holding = &sequence->holding[tier];
    moe_precision precision = self->backend->precision;
    moe_state_offset offset = {0};
    for (size_t layer = layers.first; layer < layers.end; layer++) {
        const moe_layer_state *state = &sequence->engine->model->states[layer];
        for (const moe_layer_cache *cache = state->caches;
             cache < state->caches + state->cache_count; cache++)
            visit_cache(self, holding, cache,
                        offset.page + cache->offset[precision] - state->page_start[precision],
                        sequence->length);
        for (const moe_recurrent *block = state->blocks; block < state->blocks + state->block_count;
             block++)
            visit_bytes(self, (const char *)holding->recurrent + offset.recurrent + block->offset,
                        block->bytes);
        moe_state_advance(&offset, state, precision);
    }
}

bool moe_sequence_visit_state(const moe_sequence *sequence, moe_sink *sink, void *context,
                              moe_fault *fault) {
    for (moe_tier tier = MOE_TIERS; sequence->length && tier--;) {
        moe_backend *backend = sequence->engine->stage[tier].backend;
        if (!backend)
            continue;
        visit_stage(&(visit){backend, sink, context, fault}, sequence, tier);
        backend->ops->join(backend, fault);
    }
    return !moe_failed(fault);
}
