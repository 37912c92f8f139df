#include "backends/cpu/matmul/batch.h"

#include <string.h>

#include "backends/cpu/activation.h"
#include "backends/cpu/matmul/matmul.h"

enum {
    MOST_TERMS = 64, // of a stage
    ALIGNMENT = 64,
    LEAST_TASK_COST = 1 << 17, // about 16 KB of weights for one token
    MOST_ROUNDS = 6,
    AMX_TOKENS = 11,           // with fewer, too much of a tile is empty
    STREAM_ROWS = 16,          // the fewest that a thread takes: a cache line of outputs
    FINE_TOKENS = 4,           // with more, integer weights are taken in whole panels
    PREPARED_ALONE = 16 << 10, // fewer activations than these are not worth waking the pool
};

typedef struct {
    moe_product_term term;
    const moe_operand *in, *gate_in;
    // Tasks divide a line on which each slice of rows is as long as it is costly.
    size_t slice_rows, slice_cost, end;
} entry;

typedef struct {
    size_t entries, operands;
} stage_size;

typedef struct {
    const moe_cpu *cpu;
    stage_size size;
    entry entries[MOST_TERMS];
    moe_operand operands[MOST_TERMS];
    size_t threads, rounds; // a round has a task for each thread
} stage;

struct moe_product_batch {
    stage stages[MOE_STAGES];
    moe_cpu *cpu;
    size_t used; // of the workspace, which begins with the threads' scratch
};

static size_t widest_input(const moe_limits *limits) {
    size_t dense = limits->matrix_cols ? limits->matrix_cols : limits->input_width;
    return moe_max(dense, moe_max(limits->expert_input, limits->expert_intermediate_size));
}

static size_t scratch_before(const moe_cpu *cpu, const moe_limits *limits, size_t thread) {
    return thread *
           (cpu->integers_only ? MOE_CODES_SCRATCH : moe_scratch_bytes(widest_input(limits)));
}

void *moe_product_batch_scratch(const moe_cpu *cpu, size_t thread) {
    return (char *)cpu->workspace + scratch_before(cpu, &cpu->limits, thread);
}

bool moe_product_batch_has_scratch(moe_cpu *cpu, const char *op) {
    return moe_cpu_workspace_holds(
        cpu, scratch_before(cpu, &cpu->limits, moe_pool_threads(cpu->pool)), op);
}

size_t moe_cpu_matmul_workspace(const moe_backend *backend, const moe_limits *limits) {
    const moe_cpu *cpu = (const moe_cpu *)backend;
    size_t threads = moe_pool_threads(cpu->pool);
    // The costliest token meets floats and three kinds of codes, or passes through an expert.
    size_t width = widest_input(limits);
    size_t token = moe_token_bytes(width, false) + 3 * moe_token_bytes(width, true) +
                   3 * moe_token_bytes(limits->expert_intermediate_size, false) +
                   (size_t)8 * ALIGNMENT;
    // More room means fewer waits for the slowest thread, until the caches overflow.
    size_t wanted =
        moe_min(moe_round_up(limits->rows, MOE_TOKEN_GROUP) * moe_max(limits->top_k, 1) * token,
                4 * MOE_MIB + threads * MOE_MIB / 2);
    return scratch_before(cpu, limits, threads) + moe_max(wanted, MOE_TOKEN_GROUP * token);
}

static void *take(moe_product_batch *batch, size_t bytes) {
    size_t start = batch->used, end = start + moe_round_up(bytes, ALIGNMENT);
    if (end > batch->cpu->workspace_bytes)
        return NULL;
    batch->used = end;
    return (char *)batch->cpu->workspace + start;
}

float **moe_product_batch_tokens(moe_product_batch *batch, size_t count, size_t width) {
    size_t stride = moe_round_up(width, ALIGNMENT / sizeof(float));
    float **tokens = take(batch, count * sizeof *tokens);
    float *room = take(batch, count * stride * sizeof *room);
    if (!tokens || !room)
        return NULL;
    for (size_t i = 0; i < count; i++)
        tokens[i] = room + i * stride;
    return tokens;
}

// In decoding, all experts have the same token.
static bool has_tokens_of(const moe_operand *operand, const moe_product_term *term) {
    return operand->count == term->tokens &&
           !memcmp(operand->tokens, term->in, term->tokens * sizeof *term->in);
}

static const moe_operand *operand_for(moe_product_batch *batch, stage *s,
                                      const moe_product_term *term, const moe_matrix *weights) {
    bool fast = batch->cpu->base.precision == MOE_PRECISION_FAST;
    moe_block_form form = fast ? moe_block_form_of(weights) : (moe_block_form){0};
    for (size_t i = s->size.operands; i-- > 0 && has_tokens_of(&s->operands[i], term);)
        if (!memcmp(&s->operands[i].form, &form, sizeof form))
            return &s->operands[i];
    moe_operand operand = {term->in, term->tokens, weights->cols, .form = form};
    operand.panels = !form.parts && term->tokens > MOE_STREAM_TOKENS;
    operand.amx = batch->cpu->amx && form.parts && !form.codes.halved && term->tokens >= AMX_TOKENS;
    operand.prepared = take(batch, moe_prepared_bytes(&operand));
    if (!operand.prepared || s->size.operands == MOST_TERMS ||
        operand.cols > widest_input(&batch->cpu->limits))
        return NULL;
    s->operands[s->size.operands] = operand;
    return &s->operands[s->size.operands++];
}

bool moe_product_batch_add(moe_product_batch *batch, size_t stage_index,
                           const moe_product_term *term) {
    stage *s = &batch->stages[stage_index];
    entry e = {.term = *term, .in = operand_for(batch, s, term, term->weights)};
    e.gate_in = term->gate ? operand_for(batch, s, term, term->gate) : NULL;
    if (!e.in || (term->gate && !e.gate_in) || s->size.entries == MOST_TERMS)
        return false;
    bool panels = e.in->form.parts ? term->tokens > FINE_TOKENS : e.in->panels;
    e.slice_rows = panels ? MOE_PANEL_ROWS : STREAM_ROWS;
    // Reading the weights costs about as much as four tokens.
    e.slice_cost = e.slice_rows * e.in->cols * (term->tokens + 4) * (term->gate ? 2 : 1);
    e.end = (s->size.entries ? s->entries[s->size.entries - 1].end : 0) +
            moe_ceil_div(term->rows, e.slice_rows) * e.slice_cost;
    s->entries[s->size.entries++] = e;
    return true;
}

static size_t tokens_at_once(const moe_operand *operand) {
    return operand->panels ? MOE_TOKEN_GROUP : operand->count > MOE_TOKEN_GROUP ? 4 : 1;
}

static size_t preparations(const moe_operand *operand) {
    return moe_ceil_div(operand->count, tokens_at_once(operand));
}

// AMX folds the tokens that fill up the last tile too, where stale subnormals would be slow.
static void clear_padding(const moe_operand *operand) {
    size_t used = operand->count * MOE_PREPARED_SUPERBLOCK;
    size_t stride = moe_prepared_count(operand) * MOE_PREPARED_SUPERBLOCK;
    for (size_t at = 0; at < moe_prepared_bytes(operand); at += stride)
        memset((char *)operand->prepared + at + used, 0, stride - used);
}

static void prepare_task(void *context, size_t index, size_t thread) {
    static moe_prepare_kernel *const arrange[] = MOE_ISA_TABLE(moe_arrange_floats);
    static moe_prepare_kernel *const quantize[] = MOE_ISA_TABLE(moe_quantize_token);
    (void)thread;
    const stage *s = context;
    const moe_operand *operand = s->operands;
    for (; index >= preparations(operand); operand++)
        index -= preparations(operand);
    size_t first = index * tokens_at_once(operand);
    if (!operand->form.parts) {
        arrange[s->cpu->isa](operand, first);
        return;
    }
    for (size_t t = first; t < moe_min(first + tokens_at_once(operand), operand->count); t++)
        quantize[s->cpu->isa](operand, t);
    if (!first && operand->amx)
        clear_padding(operand);
}

static void multiply_tile(const moe_cpu *cpu, const moe_tile *tile, size_t thread) {
    static moe_tile_kernel *const panels[] = MOE_ISA_TABLE(moe_multiply_panels);
    static moe_tile_kernel *const codes[] = MOE_ISA_TABLE(moe_multiply_codes);
    static moe_tile_kernel *const floats[] = MOE_ISA_TABLE(moe_stream_floats);
    moe_tile_kernel *const *kernels = tile->in->form.parts ? codes
                                      : tile->in->panels   ? panels
                                                           : floats;
    kernels[cpu->isa](tile, moe_product_batch_scratch(cpu, thread));
}

// Slices have an even number of rows, so none parts a gate from its value.
static void finish_token(moe_cpu_isa isa, const moe_product_term *term, size_t token, size_t first,
                         size_t rows) {
    static moe_bias_kernel *const add_bias[] = MOE_ISA_TABLE(moe_add_stored_bias);
    static moe_gate_kernel *const gate[] = MOE_ISA_TABLE(moe_gate_values);
    static moe_pair_gate_kernel *const gate_pairs[] = MOE_ISA_TABLE(moe_gate_pairs);
    float *out = term->out[token] + first;
    if (term->bias.data)
        add_bias[isa](out, term->bias, first, rows);
    if (term->gate_bias.data)
        add_bias[isa](term->gate_out[token] + first, term->gate_bias, first, rows);
    if (!term->activation)
        return;
    if (term->pair_out)
        gate_pairs[isa](term->pair_out[token] + first / 2, out, rows / 2, *term->activation);
    else if (term->gate)
        gate[isa](out, out, term->gate_out[token] + first, rows, *term->activation);
    else
        gate[isa](out, NULL, out, rows, *term->activation);
}

// `next` is the entry that this thread goes on to, or NULL.
static void multiply_rows(const moe_cpu *cpu, const entry *e, size_t first, size_t rows,
                          const entry *next, size_t thread) {
    const moe_product_term *term = &e->term;
    size_t row = term->first_row + first;
    moe_tile last = {term->weights,
                     row,
                     rows,
                     e->in,
                     term->out,
                     first,
                     next ? next->term.weights : NULL,
                     next ? next->term.first_row : 0};
    if (term->gate) {
        moe_tile tile = last;
        tile.next_weights = last.weights = term->gate;
        tile.next_row = row;
        last.in = e->gate_in;
        last.out = term->gate_out;
        multiply_tile(cpu, &tile, thread);
    }
    multiply_tile(cpu, &last, thread);
    for (size_t t = 0; (term->activation || term->bias.data) && t < term->tokens; t++)
        finish_token(cpu->isa, term, t, first, rows);
}

static size_t total_cost(const stage *s) {
    return s->entries[s->size.entries - 1].end;
}

// Each round has a task for every thread, and takes two thirds of what is left, or at last all of
// it. Long tasks keep the prefetchers going, and short ones let the threads end together.
static size_t count_rounds(const stage *s) {
    size_t threads = s->threads, rounds = 1;
    for (size_t left = total_cost(s) / threads / 3;
         threads > 1 && rounds < MOST_ROUNDS && left >= LEAST_TASK_COST; left /= 3)
        rounds++;
    return rounds;
}

static size_t task_start(const stage *s, size_t index) {
    size_t threads = s->threads, left = total_cost(s);
    for (size_t round = 1; round < s->rounds; round++, index -= threads, left /= 3)
        if (index < threads)
            return total_cost(s) - left + (left - left / 3) * index / threads;
    return total_cost(s) - left + left * index / threads;
}

// A slice belongs to the task in which its middle lies.
static size_t rows_before(const entry *e, size_t place) {
    size_t slices = moe_ceil_div(e->term.rows, e->slice_rows);
    size_t after = (e->end - moe_min(place, e->end) + e->slice_cost / 2) / e->slice_cost;
    return moe_min((slices - moe_min(after, slices)) * e->slice_rows, e->term.rows);
}

static void multiply_task(void *context, size_t index, size_t thread) {
    const stage *s = context;
    size_t start = task_start(s, index), end = task_start(s, index + 1);
    for (const entry *e = s->entries; start < end; e++) {
        if (e->end <= start)
            continue;
        size_t first = rows_before(e, start), rows = rows_before(e, end) - first;
        if (rows)
            multiply_rows(s->cpu, e, first, rows, e->end < end ? e + 1 : NULL, thread);
        start = e->end;
    }
}

static void run_stage(stage *s) {
    size_t tasks = 0, activations = 0;
    for (size_t i = 0; i < s->size.operands; i++) {
        tasks += preparations(&s->operands[i]);
        activations += s->operands[i].count * s->operands[i].cols;
    }
    if (activations >= PREPARED_ALONE)
        moe_pool_run(s->cpu->pool, tasks, prepare_task, s);
    else
        for (size_t i = 0; i < tasks; i++)
            prepare_task(s, i, 0);
    s->threads = moe_pool_active(s->cpu->pool);
    s->rounds = count_rounds(s);
    moe_pool_run(s->cpu->pool, s->rounds * s->threads, multiply_task, s);
}

static void clear(moe_product_batch *batch) {
    batch->used =
        scratch_before(batch->cpu, &batch->cpu->limits, moe_pool_threads(batch->cpu->pool));
    for (size_t i = 0; i < MOE_STAGES; i++) {
        batch->stages[i].cpu = batch->cpu;
        batch->stages[i].size = (stage_size){0, 0};
    }
}

static void flush(moe_product_batch *batch) {
    for (size_t i = 0; i < MOE_STAGES && batch->stages[i].size.entries; i++)
        run_stage(&batch->stages[i]);
    clear(batch);
}

// Adds as many of `count` tokens as the workspace can hold, and returns their number.
static size_t add_some(moe_product_batch *batch, moe_slice_adder *add_piece, const void *context,
                       size_t item, size_t first, size_t count) {
    for (;;) {
        stage_size before[MOE_STAGES];
        for (size_t i = 0; i < MOE_STAGES; i++)
            before[i] = batch->stages[i].size;
        if (add_piece(batch, context, item, first, count))
            return count;
        for (size_t i = 0; i < MOE_STAGES; i++)
            batch->stages[i].size = before[i];
        flush(batch);
        if (before[0].entries)
            continue;
        if (count <= MOE_TOKEN_GROUP)
            return 0;
        count = moe_round_up(count / 2, MOE_TOKEN_GROUP);
    }
}

void moe_product_batch_run(moe_cpu *cpu, size_t items, size_t most_tokens,
                           moe_token_counter *count_tokens, moe_slice_adder *add_piece,
                           const void *context) {
    moe_product_batch batch;
    batch.cpu = cpu;
    clear(&batch);
    for (size_t item = 0; item < items; item++) {
        size_t tokens = count_tokens(context, item);
        for (size_t first = 0, added; first < tokens; first += added) {
            // Even pieces, since a last one of a few tokens would not repay decoding the weights.
            size_t left = tokens - first;
            size_t even =
                moe_round_up(moe_ceil_div(left, moe_ceil_div(left, most_tokens)), MOE_TOKEN_GROUP);
            added = add_some(&batch, add_piece, context, item, first, moe_min(left, even));
            if (!added) {
                moe_fail(&cpu->error, MOE_ERROR_MEMORY,
                         "a matrix product is beyond the limits that the workspace was sized for");
                return;
            }
        }
    }
    flush(&batch);
}
