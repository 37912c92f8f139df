// Times the CPU's matrix kernels on cold weights, beside the machine's memory and int8 rates.
//
//     kernel_bench ISA THREADS ENCODINGS WORK...
//     kernel_bench avx2 2 Q4_0,affine4/64 1408x2048:1 experts:48 128x512x16T:1
//
// ISA may be "best", and ENCODINGS may be "all". Each WORK is one of:
//
//     ROWSxCOLS:TOKENS          `matmul`
//     ROWSxCOLSxHEADS:TOKENS    `matmul_heads`, transposed if a T follows HEADS
//     experts:TOKENS            six of DeepSeek-V2-Lite's experts, each with so many tokens
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "ops/view.h"
#include "support/random_matrix.h"
#include "support/testing.h"

enum { JOBS = 6, MOST_TOKENS = 512, MOST_COLS = 20480, TRIALS = 9, NAME_BYTES = 32 };

static const size_t STORE_BYTES = 768 * MOE_MIB, ACTIVATIONS = 16 * MOE_MIB;
static const double TRIAL_SECONDS = 0.008;

typedef struct {
    size_t rows, cols, heads, tokens; // no heads: `matmul`
    bool transposed, experts;
} work;

typedef struct {
    moe_backend *backend;
    uint8_t *store; // copies of the weights, far more than any cache holds
    size_t stride, copies, next;
    float *in, *out;
    uint32_t selected[JOBS][MOST_TOKENS];
} bench;

static bool parse_work(const char *text, work *w) {
    *w = (work){1408, 2048, .experts = !strncmp(text, "experts:", 8)};
    char *end = strchr(text, ':');
    if (!w->experts) {
        w->rows = strtoul(text, &end, 10);
        w->cols = *end == 'x' ? strtoul(end + 1, &end, 10) : 0;
        w->heads = *end == 'x' ? strtoul(end + 1, &end, 10) : 0;
        w->transposed = *end == 'T';
        end += w->transposed;
    }
    w->tokens = *end == ':' ? strtoul(end + 1, &end, 10) : 0;
    size_t widest = moe_max(w->rows, w->cols + 256) * moe_max(w->heads, 1);
    return !*end && w->rows && w->cols && w->cols <= MOST_COLS && w->tokens &&
           w->tokens <= MOST_TOKENS && widest * w->tokens <= ACTIVATIONS &&
           w->rows * w->cols * moe_max(w->heads, 1) <= STORE_BYTES / 3;
}

static void name_form(const moe_matrix *matrix, char name[NAME_BYTES]) {
    const char *encoding = moe_quant_name(matrix->encoding);
    if (matrix->encoding == MOE_AFFINE)
        snprintf(name, NAME_BYTES, "%s%zu/%zu", encoding, matrix->bits, matrix->group);
    else if (matrix->group)
        snprintf(name, NAME_BYTES, "%s/%zu", encoding, matrix->group);
    else
        snprintf(name, NAME_BYTES, "%s%s", encoding, matrix->has_factor ? "/factor" : "");
}

static bool is_listed(const char *list, const char *name) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && !strncmp(list, name, length))
            return true;
    }
    return false;
}

static moe_matrix copy_at(const bench *b, moe_matrix shape, size_t copy) {
    const uint8_t *at = b->store + copy * b->stride;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        shape.plane[plane] = at;
        at += moe_plane_bytes(&shape, plane);
    }
    return shape;
}

static void fill_store(bench *b, moe_matrix shape) {
    uint64_t seed = 1;
    moe_matrix source = random_matrix(shape, 0, &seed);
    b->stride = moe_round_up(moe_matrix_bytes(&shape), MOE_DIRECT_ALIGNMENT);
    b->copies = STORE_BYTES / b->stride;
    for (size_t copy = 0; copy < b->copies; copy++)
        for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
            if (source.plane[plane])
                memcpy((void *)copy_at(b, shape, copy).plane[plane], source.plane[plane],
                       moe_plane_bytes(&shape, plane));
    free_matrix(&source);
}

static moe_matrix next_copy(bench *b, moe_matrix shape) {
    return copy_at(b, shape, b->next++ % b->copies);
}

static void run_experts(bench *b, moe_matrix shape, size_t tokens) {
    moe_matrix down = shape;
    down.rows = shape.cols;
    down.cols = shape.rows;
    moe_expert_job jobs[JOBS];
    for (size_t j = 0; j < JOBS; j++)
        jobs[j] =
            (moe_expert_job){{next_copy(b, shape), next_copy(b, shape), .down = next_copy(b, down)},
                             b->selected[j],
                             tokens};
    moe_view out = moe_view_heads(moe_view_of(b->out, tokens, JOBS * shape.cols), JOBS);
    b->backend->ops->experts(b->backend, out, moe_view_of(b->in, tokens, shape.cols), jobs, JOBS,
                             moe_activation_of(MOE_ACT_SILU));
}

static void run(bench *b, moe_matrix shape, work w) {
    if (w.experts) {
        run_experts(b, shape, w.tokens);
        return;
    }
    moe_matrix weights = next_copy(b, shape);
    size_t heads = moe_max(w.heads, 1), rows = shape.rows, cols = shape.cols * heads;
    moe_view in = moe_view_heads(moe_view_of(b->in, w.tokens, w.transposed ? rows : cols), heads);
    moe_view out = moe_view_heads(moe_view_of(b->out, w.tokens, w.transposed ? cols : rows), heads);
    if (w.heads)
        b->backend->ops->matmul_heads(b->backend, out, in,
                                      &(moe_head_weights){&weights, 0, w.rows, w.transposed});
    else
        b->backend->ops->matmul(b->backend, in, &(moe_product){out, &weights}, 1);
}

// The best of several trials, since noise only ever slows one.
static double matrices_a_second(bench *b, moe_matrix shape, work w) {
    double best = 0;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        size_t first = b->next;
        double start = moe_now(), seconds;
        do
            run(b, shape, w);
        while ((seconds = moe_now() - start) < TRIAL_SECONDS);
        double rate = (double)(b->next - first) / seconds;
        best = rate > best ? rate : best;
    }
    return best;
}

// Where an expert's intermediate size does not suit the encoding, it is rounded up.
static moe_matrix shape_for(size_t form, work w) {
    size_t rows = w.experts ? matrix_form(form, 1, w.rows).cols : w.rows * moe_max(w.heads, 1);
    return matrix_form(form, rows, w.cols);
}

static void time_form(bench *b, size_t form, char **works, size_t count) {
    moe_matrix filled = {0};
    for (size_t i = 0; i < count; i++) {
        work w;
        parse_work(works[i], &w);
        moe_matrix shape = shape_for(form, w);
        if (moe_matrix_bytes(&shape) > STORE_BYTES) {
            printf(" %16s", "too large");
            continue;
        }
        if (shape.rows != filled.rows || shape.cols != filled.cols)
            fill_store(b, filled = shape);
        double rate = matrices_a_second(b, shape, w) / 1e9;
        printf(" %8.1f %7.1f", rate * (double)moe_matrix_bytes(&shape),
               rate * (double)(shape.rows * shape.cols * w.tokens));
    }
    printf("\n");
    fflush(stdout);
}

static bool set_up(bench *b) {
    const moe_limits limits = {.rows = MOST_TOKENS,
                               .spans = 1,
                               .positions = 1,
                               .input_width = MOST_COLS,
                               .experts = JOBS,
                               .top_k = JOBS,
                               .expert_input = 2048,
                               .expert_intermediate_size = 2048};
    void *workspace = moe_map_pages(b->backend->ops->workspace_bytes(b->backend, &limits));
    b->store = moe_map_pages(STORE_BYTES);
    b->in = moe_map_pages(ACTIVATIONS * sizeof(float));
    b->out = moe_map_pages(ACTIVATIONS * sizeof(float));
    if (!workspace || !b->store || !b->in || !b->out)
        return false;
    b->backend->ops->use_workspace(b->backend, &limits, workspace);
    memset(b->store, 1, STORE_BYTES);
    uint64_t seed = 1;
    for (size_t i = 0; i < ACTIVATIONS; i++)
        b->in[i] = random_float(&seed);
    for (uint32_t pick = 0; pick < JOBS * MOST_TOKENS; pick++)
        b->selected[pick % JOBS][pick / JOBS] = pick;
    return true;
}

int main(int argc, char **argv) {
    size_t threads = argc > 4 ? strtoul(argv[2], NULL, 10) : 0;
    work w;
    for (int i = 4; i < argc; i++)
        threads = parse_work(argv[i], &w) ? threads : 0;
    if (!threads) {
        fprintf(stderr, "usage: kernel_bench ISA THREADS ENCODINGS WORK...; see bench/kernels.c\n");
        return 2;
    }
    static bench b;
    moe_error error = {0};
    moe_pool *pool = moe_pool_create(threads, &error);
    const char *isa = strcmp(argv[1], "best") == 0 ? NULL : argv[1];
    b.backend = pool ? moe_cpu_create(pool, MOE_PRECISION_FAST, isa, &error) : NULL;
    if (!b.backend || !set_up(&b)) {
        fprintf(stderr, "kernel_bench: %s\n", moe_failed(&error) ? error.message : "out of memory");
        return 1;
    }
    printf("%s, %zu threads: memory %.1f GB/s, int8 %.0f G/s. Below, GB/s and G/s.\n%-12s",
           b.backend->name, threads, moe_cpu_memory_rate(b.backend, b.store, STORE_BYTES) / 1e9,
           moe_cpu_int8_rate(b.backend) / 1e9, "");
    for (int i = 4; i < argc; i++)
        printf(" %16s", argv[i]);
    printf("\n");
    for (size_t form = 0; form < matrix_forms(); form++) {
        char name[NAME_BYTES];
        moe_matrix shape = matrix_form(form, 1, 2048);
        name_form(&shape, name);
        if (strcmp(argv[3], "all") != 0 && !is_listed(argv[3], name))
            continue;
        printf("%-12s", name);
        time_form(&b, form, argv + 4, (size_t)argc - 4);
    }
    return 0;
}
