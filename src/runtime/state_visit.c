// A sequence's state as one run of bytes, for hashing.
#include "cluster/leader.h"

typedef struct {
    moe_backend *backend;
    moe_sink *sink;
    void *context;
    moe_error *error;
} visit;

static void visit_bytes(const visit *self, const char *memory, size_t bytes) {
    char part[MOE_STATE_PIECE];
    for (size_t done = 0; done < bytes && !moe_failed(self->error); done += sizeof part) {
        size_t length = moe_min(bytes - done, sizeof part);
        self->backend->ops->read(self->backend, part, memory + done, length);
        self->sink(self->context, part, length, self->error);
    }
}

static void visit_cache(const visit *self, const moe_sequence_state *sequence_state,
                        const moe_layer_kv *cache, size_t offset, size_t length) {
    moe_kv_type type = moe_kv_type_of(self->backend);
    size_t head_bytes = moe_layer_kv_head_bytes(cache, type), ratio = cache->ratio;
    size_t row = cache->width * (cache->quantized ? 1 : moe_kv_value_bytes(type));
    for (size_t first = 0; first < length; first += MOE_PAGE_POSITIONS) {
        char *rows = (char *)sequence_state->pages[first / MOE_PAGE_POSITIONS] + offset;
        size_t written = moe_min(length, first + MOE_PAGE_POSITIONS) / ratio - first / ratio;
        for (size_t head = 0; head < cache->heads; head++, rows += head_bytes) {
            visit_bytes(self, rows, written * row);
            if (!cache->quantized && moe_kv_is_scaled(type))
                visit_bytes(self, (char *)moe_kv_head_row(rows, type, cache->width, 0).scale,
                            written * sizeof(float));
        }
    }
}

static void visit_block(const visit *self, const moe_sequence_state *sequence_state,
                        size_t layer_offset, moe_recurrent block) {
    visit_bytes(self, (const char *)sequence_state->recurrent + layer_offset + block.offset,
                block.bytes);
}

static void visit_stage(const visit *self, const moe_sequence *sequence, moe_tier tier) {
    moe_layer_range layers = sequence->engine->plan.stage[tier].layers;
    const moe_sequence_state *sequence_state = &sequence->sequence_state[tier];
    moe_kv_type type = moe_kv_type_of(self->backend);
    moe_state_offset offset = {0};
    for (size_t layer = layers.first; layer < layers.end; layer++) {
        const moe_layer_state *state = &sequence->engine->model->states[layer];
        for (size_t i = 0; i < state->cache_count; i++) {
            const moe_layer_kv *cache = &state->caches[i];
            if (cache->window)
                visit_block(self, sequence_state, offset.recurrent, moe_kv_ring(cache, type));
            else if (!cache->borrowed)
                visit_cache(self, sequence_state, cache,
                            offset.page + cache->offset[type] - state->page_start[type],
                            sequence->length);
        }
        for (size_t i = 0; i < state->block_count; i++)
            visit_block(self, sequence_state, offset.recurrent, state->blocks[i]);
        moe_state_advance(&offset, state, type);
    }
}

bool moe_sequence_visit_state(const moe_sequence *sequence, moe_sink *sink, void *context,
                              moe_error *error) {
    for (moe_tier tier = MOE_TIERS; sequence->length && tier--;) {
        moe_backend *backend = sequence->engine->stage[tier].backend;
        if (!backend)
            continue;
        visit_stage(&(visit){backend, sink, context, error}, sequence, tier);
        backend->ops->join(backend, error);
    }
    moe_leader *leader = sequence->engine->leader;
    return !moe_failed(error) &&
           (!leader || moe_leader_visit(leader, sequence, sink, context, error));
}
