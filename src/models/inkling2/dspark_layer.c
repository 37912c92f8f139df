#include "models/inkling2/dspark_layer.h"

#include <math.h>

#include "models/rope_config.h"
#include "nn/mlp.h"
#include "nn/ring_buffer.h"

enum {
    MAX_WINDOW = 16384,
    MAX_RING_PAGES = (MAX_WINDOW + MOE_MAX_DRAFTS + MOE_PAGE_POSITIONS - 1) / MOE_PAGE_POSITIONS,
};

typedef struct {
    moe_matrix key, value;
    const float *key_norm;
} kv_weights;

typedef struct {
    moe_layer base;
    size_t heads;
    size_t window; // of context positions; 0 for all
    float epsilon;
    moe_rope rope;
    const float *attention_norm, *query_norm, *mlp_norm;
    moe_matrix query, output;
    kv_weights of_context, of_block;
    moe_layer_kv keys, values;
    moe_mlp mlp;
} dspark_layer;

typedef struct {
    moe_view keys, values;
} kv_rows;

// The ops have no bidirectional attention within a window. But once keys are rotated their order
// does not matter, so a window is kept as a ring that the ops are shown as a short sequence of its
// own: context position p lies at p % window, and the block's rows follow the context's.
typedef struct {
    moe_span span;
    void *pages[MAX_RING_PAGES];
} ring_span;

static moe_attention caches_of(const moe_step *step, const dspark_layer *layer) {
    moe_attention attention = {moe_step_kv(step, layer->keys), moe_step_kv(step, layer->values),
                               1 / sqrtf((float)layer->keys.width), .whole_span = true};
    if (layer->window) {
        attention.keys.offset = moe_kv_ring(&layer->keys, step->kv_type).offset;
        attention.values.offset = moe_kv_ring(&layer->values, step->kv_type).offset;
    }
    return attention;
}

static void enter_ring(moe_step *step, const dspark_layer *layer, ring_span *ring, size_t place,
                       size_t rows) {
    if (!layer->window || !step->backend)
        return;
    size_t page_bytes = layer->keys.heads * moe_kv_head_bytes(step->kv_type, layer->keys.width);
    for (size_t i = 0; i * MOE_PAGE_POSITIONS < place + rows; i++)
        ring->pages[i] = (char *)step->span->recurrent + step->state.recurrent + i * page_bytes;
    ring->span = (moe_span){.rows = rows, .position = place, .pages = ring->pages};
    MOE_OP(step, begin, &ring->span, 1);
}

static void leave_ring(moe_step *step, const dspark_layer *layer) {
    if (!layer->window || !step->backend)
        return;
    MOE_OP(step, join, step->error); // until which the ring's span must last
    MOE_OP(step, begin, step->span, 1);
}

static moe_view prepare(moe_step *step, const dspark_layer *layer, moe_view flat,
                        const float *norm) {
    moe_view x = moe_view_heads(flat, flat.width / layer->keys.width);
    moe_step_norm(step, x, x, norm, layer->epsilon);
    moe_rope_apply(step, layer->rope, x);
    return x;
}

static kv_rows project_kv(moe_step *step, const dspark_layer *layer, const kv_weights *weights,
                          moe_view in) {
    moe_view keys = moe_step_scratch(step, layer->keys.heads * layer->keys.width);
    moe_view values = moe_step_scratch(step, keys.width);
    moe_product products[] = {{keys, &weights->key}, {values, &weights->value}};
    MOE_OP(step, matmul, in, products, MOE_COUNT(products));
    return (kv_rows){prepare(step, layer, keys, weights->key_norm),
                     moe_view_heads(values, layer->keys.heads)};
}

static void store_rows(moe_step *step, const dspark_layer *layer, kv_rows rows, size_t first,
                       size_t count) {
    moe_attention caches = caches_of(step, layer);
    MOE_OP(step, kv_store, caches.keys, moe_view_rows(rows.keys, first, count));
    MOE_OP(step, kv_store, caches.values, moe_view_rows(rows.values, first, count));
}

static void store(moe_step *step, const moe_layer *base, moe_view context) {
    const dspark_layer *layer = (const dspark_layer *)base;
    kv_rows rows = project_kv(step, layer, &layer->of_context, context);
    size_t window = layer->window ? layer->window : SIZE_MAX;
    moe_ring_piece piece = {0};
    while (moe_next_ring_piece(&piece, step->span->position, step->rows, window)) {
        ring_span ring;
        enter_ring(step, layer, &ring, piece.place, piece.count);
        store_rows(step, layer, rows, piece.row, piece.count);
        leave_ring(step, layer);
    }
}

static void attend(moe_step *step, const dspark_layer *layer, moe_view out, moe_view in) {
    moe_view queries = moe_step_scratch(step, layer->heads * layer->keys.width);
    moe_view mixed = moe_step_scratch(step, queries.width);
    moe_step_project(step, queries, in, &layer->query);
    queries = prepare(step, layer, queries, layer->query_norm);
    kv_rows block = project_kv(step, layer, &layer->of_block, in);
    moe_attention attention = caches_of(step, layer);
    ring_span ring;
    enter_ring(step, layer, &ring, moe_min(step->span->position, layer->window), step->rows);
    store_rows(step, layer, block, 0, step->rows);
    MOE_OP(step, attention, moe_view_heads(mixed, layer->heads), queries, &attention);
    leave_ring(step, layer);
    moe_step_project(step, out, mixed, &layer->output);
}

static void run(moe_step *step, const moe_layer *base, const moe_layer *next,
                moe_view hidden_states) {
    (void)next;
    const dspark_layer *layer = (const dspark_layer *)base;
    moe_view residual = moe_view_part(hidden_states, 0, step->architecture->hidden);
    moe_view in = moe_step_scratch(step, residual.width);
    moe_view update = moe_step_scratch(step, residual.width);
    moe_step_norm(step, in, residual, layer->attention_norm, layer->epsilon);
    attend(step, layer, update, in);
    MOE_OP(step, add, residual, update, 1);
    moe_step_norm(step, in, residual, layer->mlp_norm, layer->epsilon);
    moe_mlp_run(step, &layer->mlp, update, in);
    MOE_OP(step, add, residual, update, 1);
}

static void bind_kv(moe_binder *binder, const dspark_layer *layer, kv_weights *weights,
                    const char *const names[3]) {
    size_t hidden = binder->architecture->hidden, width = layer->keys.heads * layer->keys.width;
    moe_bind_matrix(binder, &weights->key, MOE_NAMES(names[0], ""), width, hidden);
    moe_bind_matrix(binder, &weights->value, MOE_NAMES(names[1], ""), width, hidden);
    moe_bind_norm(binder, &weights->key_norm, MOE_NAMES(names[2], ""), layer->keys.width);
}

static void bind_attention(moe_binder *binder, dspark_layer *layer, const moe_config *config) {
    static const char *const OF_BLOCK[] = {"self_attn.k_proj", "self_attn.v_proj",
                                           "self_attn.k_norm"};
    static const char *const OF_CONTEXT[] = {"self_attn.k_proj_ctx", "self_attn.v_proj_ctx",
                                             "self_attn.k_norm_ctx"};
    const moe_architecture *shape = binder->architecture;
    size_t kv_heads = moe_config_size(config, "num_key_value_heads");
    size_t head_dim = moe_config_size(config, "head_dim"), width = layer->heads * head_dim;
    size_t ring = layer->window ? layer->window + shape->draft.block : 0;
    moe_config_require(config, layer->heads % kv_heads == 0,
                       "num_key_value_heads must divide num_attention_heads");
    moe_rope_config rope = moe_config_rope(config, head_dim, MOE_WHOLE_HEADS);
    layer->rope = moe_bind_rope(binder, &rope);
    layer->keys = moe_bind_window_kv(binder, kv_heads, head_dim, ring);
    layer->values = moe_bind_window_kv(binder, kv_heads, head_dim, ring);
    moe_bind_matrix(binder, &layer->query, MOE_NAMES("self_attn.q_proj", ""), width, shape->hidden);
    moe_bind_norm(binder, &layer->query_norm, MOE_NAMES("self_attn.q_norm", ""), head_dim);
    bind_kv(binder, layer, &layer->of_block, OF_BLOCK);
    bind_kv(binder, layer, &layer->of_context, OF_CONTEXT);
    moe_bind_matrix(binder, &layer->output, MOE_NAMES("self_attn.o_proj", ""), shape->hidden,
                    width);
    moe_bind_attention(binder, layer->heads, head_dim, head_dim);
}

const moe_layer *moe_dspark_layer_bind(moe_binder *binder, const moe_config *config) {
    const moe_architecture *shape = binder->architecture;
    dspark_layer *layer = moe_binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    *layer = (dspark_layer){.base = {.run = run, .store = store},
                            .heads = moe_config_size(config, "num_attention_heads"),
                            .epsilon = (float)moe_config_number(config, "rms_norm_eps", 1e-6)};
    if (moe_config_lists(config, "local_layer_ids", binder->layer - shape->layers))
        layer->window = moe_config_size_up_to(config, "sliding_window_size", MAX_WINDOW);
    moe_bind_norm(binder, &layer->attention_norm, MOE_NAMES("input_layernorm", ""), shape->hidden);
    bind_attention(binder, layer, config);
    moe_bind_norm(binder, &layer->mlp_norm, MOE_NAMES("post_attention_layernorm", ""),
                  shape->hidden);
    moe_mlp_config mlp = {.intermediate_size = moe_config_size(config, "intermediate_size")};
    moe_mlp_bind(binder, &layer->mlp, &mlp, MOE_DENSE_MLP_NAMES);
    return moe_failed(binder->error) ? NULL : &layer->base;
}

float moe_dspark_layer_epsilon(const moe_layer *layer) {
    return ((const dspark_layer *)layer)->epsilon;
}
