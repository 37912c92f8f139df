// Ops at the sizes of real models, on dense, aligned rows. They reach the code that the small,
// misaligned cases of the conformance suite do not: wide loads, rounds, and a full GPU.
#pragma once

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/random_matrix.h"

enum { EXPERTS = 256, TOP_K = 8, MOST_MATRICES = 3 * EXPERTS };

typedef struct work work;

typedef struct {
    const char *name;
    void (*prepare)(work *w);
    void (*issue)(work *w, size_t turn);
    size_t rows, position;
    size_t inputs, outputs; // widths
    moe_quant_type encoding;
    size_t heads, cache_heads;
} workload;

struct work {
    op_rig rig;
    const workload *load;
    size_t cold_bytes; // turns go through at least this many bytes of weights
    moe_view in, out;
    const moe_matrix *matrices[MOST_MATRICES];
    size_t matrix_count;
    moe_kv keys, values;
    moe_attention windowed;
    moe_view fresh;
    const float *numbers;
    uint32_t *selected;
    double bytes, operations; // of one turn
};

static moe_view dense(op_rig *rig, size_t heads, size_t width) {
    float *data = rig_numbers(rig, rig->rows * heads * width, -1, 1);
    return moe_view_heads(moe_view_of(data, rig->rows, heads * width), heads);
}

static moe_view blank(op_rig *rig, size_t heads, size_t width) {
    float *data = rig_memory(rig, rig->rows * heads * width * sizeof(float));
    return moe_view_heads(moe_view_of(data, rig->rows, heads * width), heads);
}

// The first form of an encoding, which for MLX's is 4 bits in groups of 64.
static const moe_matrix *add_matrix(work *w, size_t rows, size_t cols) {
    for (size_t form = 0;; form++) {
        moe_matrix shape = matrix_form(form, rows, cols);
        if (shape.encoding == w->load->encoding &&
            (shape.encoding != MOE_AFFINE || shape.bits == 4))
            return w->matrices[w->matrix_count++] = rig_matrix(&w->rig, shape);
    }
}

static inline void prepare_matmul(work *w) {
    const workload *load = w->load;
    rig_limit(&w->rig, (moe_limits){.input_width = load->inputs});
    w->in = dense(&w->rig, 1, load->inputs);
    w->out = blank(&w->rig, 1, load->outputs);
    size_t bytes = moe_matrix_bytes(add_matrix(w, load->outputs, load->inputs));
    while (w->matrix_count * bytes < w->cold_bytes && w->matrix_count < MOST_MATRICES)
        add_matrix(w, load->outputs, load->inputs);
    w->bytes = (double)bytes;
    w->operations = 2.0 * (double)(load->rows * load->inputs * load->outputs);
}

static inline void issue_matmul(work *w, size_t turn) {
    moe_product product = {rig_now(&w->rig, w->out), w->matrices[turn % w->matrix_count]};
    w->rig.ops->matmul(w->rig.backend, rig_now(&w->rig, w->in), &product, 1);
}

static inline void prepare_experts(work *w) {
    size_t width = w->load->inputs, intermediate_size = w->load->outputs,
           selections = w->load->rows * TOP_K;
    rig_limit(&w->rig, (moe_limits){.experts = EXPERTS,
                                    .top_k = TOP_K,
                                    .expert_input = width,
                                    .expert_intermediate_size = intermediate_size});
    w->in = dense(&w->rig, 1, width);
    w->out = blank(&w->rig, TOP_K, width);
    w->selected = rig_host(&w->rig, EXPERTS * w->load->rows, sizeof *w->selected);
    for (size_t i = 0; i < MOST_MATRICES; i++)
        add_matrix(w, i % 3 == 2 ? width : intermediate_size,
                   i % 3 == 2 ? intermediate_size : width);
    w->bytes = 3.0 * (double)(moe_matrix_bytes(w->matrices[0]) * moe_min(selections, EXPERTS));
    w->operations = 6.0 * (double)(selections * width * intermediate_size);
}

static inline void issue_experts(work *w, size_t turn) {
    op_rig *rig = &w->rig;
    size_t counts[EXPERTS] = {0}, count = 0;
    for (size_t row = rig->first_row; row < rig->end_row; row++) {
        uint64_t hash = (row + turn + 1) * 0x9E3779B97F4A7C15U;
        hash = (hash ^ hash >> 29) * 0xBF58476D1CE4E5B9U >> 32;
        for (size_t place = 0; place < TOP_K; place++) {
            size_t expert = (hash + place * (hash >> 8 | 1)) % EXPERTS;
            w->selected[expert * rig->rows + counts[expert]++] =
                (uint32_t)((row - rig->first_row) * TOP_K + place);
        }
    }
    static moe_expert_job jobs[EXPERTS];
    for (size_t expert = 0; expert < EXPERTS; expert++) {
        const moe_matrix **three = w->matrices + 3 * expert;
        if (counts[expert])
            jobs[count++] = (moe_expert_job){{*three[0], *three[1], .down = *three[2]},
                                             w->selected + expert * rig->rows,
                                             counts[expert]};
    }
    rig->ops->experts(rig->backend, rig_now(rig, w->out), rig_now(rig, w->in), jobs, count,
                      moe_activation_of(MOE_ACT_SILU));
}

// Where values are narrower than keys they are the keys' start, as in MLA.
static inline void prepare_attention(work *w) {
    const workload *load = w->load;
    op_rig *rig = &w->rig;
    bool latent = load->outputs < load->inputs;
    size_t end = load->position + load->rows, widths = load->inputs + load->outputs;
    rig_limit(rig, (moe_limits){.heads = load->heads,
                                .key_width = load->inputs,
                                .value_width = load->outputs});
    w->keys = (moe_kv){.heads = load->cache_heads, .width = load->inputs};
    w->values = latent ? w->keys : rig_cache_after(rig, w->keys, load->cache_heads, load->outputs);
    rig_pages(rig, w->values);
    rig->sequences[0].position = end; // for history up to the last row
    rig_history(rig, w->keys);
    rig_history(rig, w->values);
    rig->sequences[0].position = load->position;
    w->in = dense(rig, load->heads, load->inputs);
    w->out = blank(rig, load->heads, load->outputs);
    w->bytes = 2.0 * (double)(end * load->cache_heads * (latent ? load->inputs : widths));
    w->operations = (double)((load->position + end) * load->rows * load->heads * widths);
}

static inline void issue_attention(work *w, size_t turn) {
    (void)turn;
    w->rig.ops->attention(w->rig.backend, rig_now(&w->rig, w->out), rig_now(&w->rig, w->in),
                          &(moe_attention){w->keys, w->values, .scale = 0.25F});
}

// The workload's `outputs` is the window. A turn stores the rows too, as they are not yet cached.
static inline void prepare_window(work *w) {
    const workload *load = w->load;
    size_t width = load->inputs, window = load->outputs;
    rig_limit(&w->rig,
              (moe_limits){.heads = load->heads, .key_width = width, .value_width = width});
    give_caches(&w->rig, &w->windowed, load->cache_heads, width, width, window);
    w->windowed.scale = 0.25F;
    w->windowed.sinks =
        moe_view_repeated(rig_numbers(&w->rig, load->heads, -2, 4), load->rows, 1, load->heads);
    w->in = dense(&w->rig, load->heads, width);
    w->fresh = dense(&w->rig, load->cache_heads, width);
    w->out = blank(&w->rig, load->heads, width);
    w->bytes = 4.0 * (double)((window + load->rows) * load->cache_heads * width);
    w->operations = 4.0 * (double)(window * load->rows * load->heads * width);
}

static inline void issue_window(work *w, size_t turn) {
    (void)turn;
    op_rig *rig = &w->rig;
    rig->ops->kv_store(rig->backend, w->windowed.keys, rig_now(rig, w->fresh));
    rig->ops->kv_store(rig->backend, w->windowed.values, rig_now(rig, w->fresh));
    rig->ops->attention(rig->backend, rig_now(rig, w->out), rig_now(rig, w->in), &w->windowed);
}

static inline void prepare_delta(work *w) {
    size_t heads = w->load->heads, width = w->load->outputs, state = heads * width * width;
    rig_limit(&w->rig, (moe_limits){0});
    rig_recurrent(&w->rig, 0, state);
    w->in = dense(&w->rig, 1, 2 * heads * (width + 1));
    w->out = blank(&w->rig, heads, width);
    w->numbers = rig_numbers(&w->rig, heads, -0.3F, 0);
    w->bytes = 4.0 * (double)(2 * state + w->load->rows * 3 * heads * width);
    w->operations = 7.0 * (double)(w->load->rows * state);
}

static inline void issue_delta(work *w, size_t turn) {
    (void)turn;
    moe_view in = rig_now(&w->rig, w->in);
    size_t heads = w->load->heads, all = heads * w->load->outputs;
    moe_delta delta = {.q = moe_view_heads(moe_view_part(in, 0, all / 2), heads / 2),
                       .k = moe_view_heads(moe_view_part(in, all / 2, all / 2), heads / 2),
                       .v = moe_view_heads(moe_view_part(in, all, all), heads),
                       .a = moe_view_part(in, 2 * all, heads),
                       .b = moe_view_part(in, 2 * all + heads, heads),
                       .decay_rate = w->numbers,
                       .decay_bias = w->numbers};
    w->rig.ops->delta_rule(w->rig.backend, rig_now(&w->rig, w->out), &delta);
}

#define MATMUL(rows, inputs, outputs, encoding) \
    { "matmul", prepare_matmul, issue_matmul, rows, 0, inputs, outputs, encoding, 0, 0 }
#define EXPERT_LAYER(rows, encoding) \
    { "experts", prepare_experts, issue_experts, rows, 0, 2048, 512, encoding, 0, 0 }
#define ATTENTION(rows, position, key, value, heads, cache_heads)                             \
    {                                                                                         \
        "attention", prepare_attention, issue_attention, rows, position, key, value, MOE_F16, \
            heads, cache_heads                                                                \
    }
#define WINDOW(rows, position, window, width, heads, cache_heads)                              \
    {                                                                                          \
        "window", prepare_window, issue_window, rows, position, width, window, MOE_F16, heads, \
            cache_heads                                                                        \
    }
#define DELTA(rows) \
    { "delta_rule", prepare_delta, issue_delta, rows, 9, 128, 128, MOE_F32, 32, 0 }

static inline void open_work(work *w, const workload *load, moe_backend *backend, size_t step_rows,
                             size_t cold_bytes) {
    *w = (work){.load = load, .cold_bytes = cold_bytes};
    rig_open(&w->rig, backend, step_rows);
    rig_sequences(&w->rig, (rig_sequence[]){{load->position, load->rows}, {0, 0}});
    load->prepare(w);
}
