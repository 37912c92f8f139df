#include "backends/cpu/matmul/matmul.h"

#include "backends/cpu/matmul/batch.h"
#include "ops/view.h"

// Tokens that share one decoding of the weights. More would only overflow the caches; and where
// the rows are too few to go round, the threads divide the tokens too.
enum { PIECE_TOKENS = 128, SMALL_PIECE_TOKENS = 64 };

// Processors with AMX have the cache for more.
static size_t piece_tokens(const moe_cpu *cpu) {
    return cpu->amx ? MOE_MOST_TOKENS : PIECE_TOKENS;
}

static float **tokens_of(moe_product_batch *batch, moe_view view, size_t head, size_t first,
                         size_t count) {
    float **tokens = moe_product_batch_tokens(batch, count, 0);
    for (size_t i = 0; tokens && i < count; i++)
        tokens[i] = moe_view_at(view, first + i, head);
    return tokens;
}

// What `matmul` and `matmul_heads` were asked.
typedef struct {
    moe_cpu *cpu;
    moe_view in, out;
    const moe_product *products;
    size_t count;
    const moe_head_weights *heads;
} request;

static size_t count_rows(const void *context, size_t item) {
    (void)item;
    return ((const request *)context)->in.rows;
}

static bool add_products(moe_product_batch *batch, const void *context, size_t item, size_t first,
                         size_t count) {
    (void)item;
    const request *r = context;
    moe_product_term term = {.in = (const float **)tokens_of(batch, r->in, 0, first, count),
                             .tokens = count};
    for (size_t i = 0; i < r->count; i++) {
        term.weights = r->products[i].weights;
        term.rows = term.weights->rows;
        term.out = tokens_of(batch, r->products[i].out, 0, first, count);
        if (!term.in || !term.out || !moe_product_batch_add(batch, 0, &term))
            return false;
    }
    return true;
}

void moe_cpu_matmul(moe_backend *backend, moe_view in, const moe_product *products, size_t count) {
    moe_cpu *cpu = moe_cpu_of(backend);
    size_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += products[i].weights->rows;
    bool few_rows = rows < moe_pool_threads(cpu->pool) * MOE_PANEL_ROWS;
    moe_product_batch_run(cpu, 1, few_rows ? SMALL_PIECE_TOKENS : piece_tokens(cpu), count_rows,
                          add_products, &(request){.in = in, .products = products, .count = count});
}

static bool add_head(moe_product_batch *batch, const void *context, size_t head, size_t first,
                     size_t count) {
    const request *r = context;
    moe_product_term term = {.weights = r->heads->weights,
                             .first_row = r->heads->first_row + head * r->heads->head_rows,
                             .rows = r->out.width,
                             .tokens = count};
    term.in = (const float **)tokens_of(batch, r->in, head, first, count);
    term.out = tokens_of(batch, r->out, head, first, count);
    return term.in && term.out && moe_product_batch_add(batch, 0, &term);
}

static moe_view part_of_head(moe_view view, size_t head, size_t first) {
    view.data = moe_view_at(view, first, head);
    view.rows = moe_min(view.rows - first, MOE_TRANSPOSED_TOKENS);
    view.heads = 1;
    return view;
}

static void transposed_task(void *context, size_t index, size_t thread) {
    static moe_transposed_kernel *const multiply[] = MOE_ISA_TABLE(moe_multiply_transposed);
    const request *r = context;
    size_t superblocks = moe_ceil_div(r->out.width, MOE_SUPERBLOCK);
    size_t head = index / superblocks % r->in.heads;
    size_t first = index / superblocks / r->in.heads * MOE_TRANSPOSED_TOKENS;
    moe_transposed_tile tile = {r->heads->weights, r->heads->first_row + head * r->heads->head_rows,
                                index % superblocks * MOE_SUPERBLOCK,
                                part_of_head(r->out, head, first),
                                part_of_head(r->in, head, first)};
    multiply[r->cpu->isa](&tile, moe_product_batch_scratch(r->cpu, thread));
}

void moe_cpu_matmul_heads(moe_backend *backend, moe_view out, moe_view in,
                          const moe_head_weights *weights) {
    request r = {.cpu = moe_cpu_of(backend), .in = in, .out = out, .heads = weights};
    if (!weights->transposed)
        moe_product_batch_run(r.cpu, in.heads, PIECE_TOKENS, count_rows, add_head, &r);
    else if (moe_product_batch_has_scratch(r.cpu, "matmul_heads"))
        moe_pool_run(r.cpu->pool,
                     moe_ceil_div(out.width, MOE_SUPERBLOCK) * in.heads *
                         moe_ceil_div(in.rows, MOE_TRANSPOSED_TOKENS),
                     transposed_task, &r);
}

typedef struct {
    moe_view out, in;
    const moe_expert_job *jobs;
    moe_activation activation;
} expert_request;

static size_t count_selected(const void *context, size_t job) {
    return ((const expert_request *)context)->jobs[job].count;
}

static bool add_expert(moe_product_batch *batch, const void *context, size_t job, size_t first,
                       size_t count) {
    const expert_request *r = context;
    const moe_expert *expert = &r->jobs[job].weights;
    float **in = moe_product_batch_tokens(batch, count, 0),
          **out = moe_product_batch_tokens(batch, count, 0);
    float **hidden = moe_product_batch_tokens(batch, count, expert->down.cols);
    // Room for the gate's product, or for both where they are interleaved.
    float **gates = moe_product_batch_tokens(
        batch, count, expert->interleaved ? expert->up.rows : expert->gate.rows);
    if (!in || !out || !hidden || !gates)
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t place = r->jobs[job].selected[first + i], row = place / r->out.heads;
        in[i] = moe_view_at(r->in, row, 0);
        out[i] = moe_view_at(r->out, row, place % r->out.heads);
    }
    moe_product_term up = {.weights = &expert->up,
                           .gate = expert->gate.rows ? &expert->gate : NULL,
                           .rows = expert->up.rows,
                           .in = (const float **)in,
                           .out = expert->interleaved ? gates : hidden,
                           .gate_out = gates,
                           .tokens = count,
                           .bias = expert->up_bias,
                           .gate_bias = expert->gate_bias,
                           .activation = &r->activation,
                           .pair_out = expert->interleaved ? hidden : NULL};
    moe_product_term down = {.weights = &expert->down,
                             .rows = expert->down.rows,
                             .in = (const float **)hidden,
                             .out = out,
                             .tokens = count,
                             .bias = expert->down_bias};
    return moe_product_batch_add(batch, 0, &up) && moe_product_batch_add(batch, 1, &down);
}

void moe_cpu_experts(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
                     size_t count, moe_activation activation) {
    if (count && jobs->weights.transposed)
        moe_cpu_transposed_experts(backend, out, in, jobs, count, activation);
    else
        moe_product_batch_run(moe_cpu_of(backend), count, piece_tokens(moe_cpu_of(backend)),
                              count_selected, add_expert,
                              &(expert_request){out, in, jobs, activation});
}
