// The matrix ops against float64 products of moe_dequantize_row's values, and against themselves
// with the work arranged in other ways.
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/cpu.h"
#include "base/numbers.h"
#include "ops/view.h"
#include "support/random_matrix.h"

enum { BLOCK = 32, TOP_K = 3, PAD = 3, MOST_ENGINES = 6 };

static const moe_limits LIMITS = {.rows = 300,
                                  .spans = 1,
                                  .positions = 1,
                                  .input_width = 4608,
                                  .experts = 80,
                                  .top_k = TOP_K,
                                  .expert_input = 768,
                                  .expert_intermediate_size = 512,
                                  .heads = 1,
                                  .key_width = 1,
                                  .value_width = 1};

typedef struct {
    moe_pool *pool;
    moe_backend *backend;
    void *workspace;
    size_t workspace_bytes;
} engine;

// For each precision: scalar, then the others that this processor runs, on ever more threads.
static engine engines[2][MOST_ENGINES];
static size_t engine_count;
static uint64_t seed = 1;

static bool start(engine *e, const char *isa, moe_precision precision, size_t threads,
                  const moe_limits *limits) {
    moe_error error = {0};
    e->pool = moe_pool_create(threads, &error);
    e->backend = moe_cpu_create(e->pool, precision, isa, &error);
    if (!e->backend) {
        moe_pool_destroy(e->pool);
        return false;
    }
    e->workspace_bytes = moe_round_up(e->backend->ops->workspace_bytes(e->backend, limits), 64);
    e->workspace = aligned_alloc(64, e->workspace_bytes);
    memset(e->workspace, 0xFF, e->workspace_bytes); // NaN, to show any use of what was never set
    e->backend->ops->use_workspace(e->backend, limits, e->workspace);
    return true;
}

static void stop(engine *e) {
    e->backend->ops->destroy(e->backend);
    moe_pool_destroy(e->pool);
    free(e->workspace);
}

static int start_engines(void **state) {
    (void)state;
    const char *isas[MOST_ENGINES] = {"scalar", "avx2", "avxvnni", "avx512", "amx", "neon"};
    for (size_t i = 0; i < MOST_ENGINES; i++) {
        size_t n = engine_count;
#ifdef __SANITIZE_ADDRESS__
        if (strcmp(isas[i], "avxvnni") == 0) // it touches the same memory as avx2
            continue;
#endif
        if (start(&engines[MOE_PRECISION_FAST][n], isas[i], MOE_PRECISION_FAST, n + 1, &LIMITS) &&
            start(&engines[MOE_PRECISION_F32][n], isas[i], MOE_PRECISION_F32, n + 1, &LIMITS)) {
            print_message("testing %s\n", isas[i]);
            engine_count++;
        }
    }
    return engine_count == 0;
}

static int stop_engines(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * engine_count; i++)
        stop(&engines[i % 2][i / 2]);
    return 0;
}

static void join(const engine *e) {
    moe_error error = {0};
    e->backend->ops->join(e->backend, &error);
    assert_no_error(&error);
}

// Heads are PAD floats apart, which also leaves them at every alignment.
static moe_view new_view(size_t rows, size_t heads, size_t width) {
    size_t stride = width + PAD, count = rows * heads * stride - PAD;
    float *data = malloc(count * sizeof *data);
    memset(data, 0xFF, count * sizeof *data);
    return (moe_view){data, rows, heads, width, heads * stride, stride};
}

// Blocks differ in size, and some are zero.
static moe_view random_view(size_t rows, size_t heads, size_t width) {
    moe_view view = new_view(rows, heads, width);
    float size = 0;
    for (size_t i = 0; i < rows * heads; i++)
        for (size_t col = 0; col < width; col++) {
            size = col % BLOCK ? size : (float)(random_bits(&seed) % 9) / 4;
            view.data[i * view.head_stride + col] = size * random_float(&seed);
        }
    return view;
}

// Compares the padding too.
static void assert_same_bits(moe_view got, moe_view expected) {
    assert_memory_equal(got.data, expected.data, (got.rows * got.row_stride - PAD) * sizeof(float));
}

static moe_view product(const engine *e, const moe_matrix *weights, moe_view in) {
    moe_view out = new_view(in.rows, 1, weights->rows);
    e->backend->ops->matmul(e->backend, in, &(moe_product){out, weights}, 1);
    join(e);
    return out;
}

static bool meets_int8(const moe_matrix *weights, moe_precision precision) {
    return precision == MOE_PRECISION_FAST && moe_meets_int8(weights);
}

static float largest_of_block(const float *token, size_t col, size_t cols) {
    float largest = 0;
    for (size_t i = moe_round_down(col, BLOCK); i < moe_min(col / BLOCK * BLOCK + BLOCK, cols); i++)
        largest = fmaxf(largest, fabsf(token[i]));
    return largest;
}

// Rounds a token as docs/numerics.md says, and checks that no value moves by over half a step.
static void round_to_int8(const float *token, size_t cols, double *rounded) {
    for (size_t col = 0; col < cols; col++) {
        float largest = largest_of_block(token, col, cols), step = largest / 127;
        rounded[col] = largest > 0 ? (double)step * nearbyintf(token[col] * (127 / largest)) : 0;
        assert_true(fabs(rounded[col] - token[col]) <= 0.5001 * step);
    }
}

static void assert_near(double got, double expected, double magnitude, const moe_matrix *weights) {
    if (!(fabs(got - expected) <= 1e-6 * magnitude))
        fail_msg("%s, %zu bits, %zu columns: %.9g, not %.9g", moe_quant_name(weights->encoding),
                 weights->bits, weights->cols, got, expected);
}

static void assert_product(moe_view out, const moe_matrix *weights, moe_view in,
                           moe_precision precision) {
    size_t cols = weights->cols;
    float *values = malloc(weights->rows * cols * sizeof *values);
    double *token = malloc(cols * sizeof *token);
    for (size_t row = 0; row < weights->rows; row++)
        moe_dequantize_row(weights, row, values + row * cols);
    for (size_t t = 0; t < in.rows; t++) {
        for (size_t col = 0; col < cols; col++)
            token[col] = moe_view_at(in, t, 0)[col];
        if (meets_int8(weights, precision))
            round_to_int8(moe_view_at(in, t, 0), cols, token);
        for (size_t row = 0; row < weights->rows; row++) {
            double sum = 0, magnitude = 0;
            for (size_t col = 0; col < cols; col++) {
                sum += values[row * cols + col] * token[col];
                magnitude += (fabsf(values[row * cols + col]) + 0.1) * fabs(token[col]);
            }
            assert_near(moe_view_at(out, t, 0)[row], sum, magnitude, weights);
        }
    }
    free(values);
    free(token);
}

// The scalar result is right, and every engine repeats it for every number of tokens.
static void check_product(const moe_matrix *weights, moe_view in) {
    const size_t counts[] = {1, 2, 3, 4, 5, 8, 10, 12, 13, in.rows};
    for (moe_precision precision = 0; precision < 2; precision++) {
        moe_view expected = product(&engines[precision][0], weights, in);
        assert_product(expected, weights, in, precision);
        for (size_t e = 0; e < engine_count; e++)
            for (size_t i = 0; i < (e ? MOE_COUNT(counts) : 2); i++) {
                size_t count = moe_min(counts[i], in.rows), first = in.rows - count;
                moe_view out =
                    product(&engines[precision][e], weights, moe_view_rows(in, first, count));
                assert_same_bits(out, moe_view_rows(expected, first, count));
                free(out.data);
            }
        free(expected.data);
    }
}

static moe_matrix new_matrix(size_t form, size_t rows, size_t cols) {
    return random_matrix(matrix_form(form % matrix_forms(), rows, cols), random_bits(&seed) % 64,
                         &seed);
}

static void check_every_form(size_t rows, size_t cols, size_t tokens) {
    for (size_t form = 0; form < matrix_forms(); form++) {
        moe_matrix weights = new_matrix(form, rows, cols);
        moe_view in = random_view(tokens, 1, weights.cols);
        check_product(&weights, in);
        free(in.data);
        free_matrix(&weights);
    }
}

static void products_are_right_and_the_same_however_arranged(void **state) {
    (void)state;
    const size_t shapes[][3] = {{1, 1, 13},     {67, 32, 13},  {150, 64, 13}, {99, 128, 13},
                                {35, 77, 21},   {45, 256, 13}, {37, 320, 13}, {19, 512, 22},
                                {21, 1389, 13}, {5, 4200, 13}, {3, 40, 300}};
    for (size_t i = 0; i < MOE_COUNT(shapes); i++)
        check_every_form(shapes[i][0], shapes[i][1], shapes[i][2]);
}

// One token meets these in a kernel of their own, which divides the rows among its streams.
static void mlx_weights_with_half_float_scales(void **state) {
    (void)state;
    for (size_t rows = 1; rows < 40; rows += 5) {
        moe_matrix shape = {.rows = rows,
                            .cols = 768,
                            .encoding = MOE_AFFINE,
                            .scale_type = MOE_F16,
                            .bits = 4,
                            .group = 64,
                            .tile_rows = 1};
        moe_matrix weights = random_matrix(shape, rows, &seed);
        moe_view in = random_view(13, 1, weights.cols);
        check_product(&weights, in);
        free(in.data);
        free_matrix(&weights);
    }
}

// Gives every code of a matrix the same bits. GGUF's scales, among the codes, become about 0.03.
static void fill_codes(moe_matrix *weights, int byte) {
    uint8_t *codes = (uint8_t *)weights->plane[MOE_CODES];
    size_t bytes = moe_plane_bytes(weights, MOE_CODES);
    moe_quant_type type = weights->encoding;
    memset(codes, byte, bytes);
    for (size_t at = 0; moe_block_values(type) > 1 && at < bytes; at += moe_block_bytes(type)) {
        put_block_scales(codes + at, type, (const float[]){0.0325F, 0.0325F});
        if (type == MOE_Q6_K)
            memset(codes + at + 192, 1, 16);
    }
}

static void the_largest_sums_do_not_overflow(void **state) {
    (void)state;
    const int bytes[] = {0x00, 0xFF, 0x80, 0x7F, 0x77};
    for (size_t form = 0; form < matrix_forms(); form++) {
        moe_matrix weights = new_matrix(form, 9, 512);
        moe_view in = new_view(14, 1, weights.cols);
        for (size_t i = 0; i < in.rows * in.width; i++)
            moe_view_at(in, i % in.rows, 0)[i / in.rows] = i % 2 ? 1 : -1;
        for (size_t i = 0; meets_int8(&weights, MOE_PRECISION_FAST) && i < MOE_COUNT(bytes); i++) {
            fill_codes(&weights, bytes[i]);
            check_product(&weights, in);
        }
        free(in.data);
        free_matrix(&weights);
    }
}

static void values_that_are_not_finite_spoil_their_own_row_alone(void **state) {
    (void)state;
    const float odd[] = {NAN, INFINITY, -INFINITY};
    for (size_t form = 0; form < matrix_forms(); form++) {
        moe_matrix weights = new_matrix(form, 20, 96);
        moe_view in = random_view(14, 1, weights.cols);
        for (size_t t = 0; t < MOE_COUNT(odd); t++)
            moe_view_at(in, t, 0)[t * 40] = odd[t];
        for (size_t col = 0; col < in.width; col++)
            moe_view_at(in, 3, 0)[col] *= 1e-40F;
        for (size_t i = 0; i < 4 * engine_count; i++) {
            moe_view out = product(&engines[i % 2][i / 4], &weights,
                                   moe_view_rows(in, 0, i / 2 % 2 ? 5 : in.rows));
            for (size_t j = 0; j < out.rows * out.width; j++)
                assert_int_equal(!isfinite(moe_view_at(out, j / out.width, 0)[j % out.width]),
                                 j / out.width < MOE_COUNT(odd));
            free(out.data);
        }
        free(in.data);
        free_matrix(&weights);
    }
}

static void nothing_is_read_beyond_a_plane(void **state) {
    (void)state;
    size_t room = moe_round_up(256 * MOE_KIB, (size_t)sysconf(_SC_PAGESIZE));
    size_t bytes = 2 * room * MOE_PLANES;
    uint8_t *pages = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < 2 * matrix_forms(); i++) {
        moe_matrix weights = new_matrix(i / 2, 41, i % 2 ? 33 : 530), fenced = weights;
        for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
            if (!weights.plane[plane])
                continue;
            uint8_t *first = pages + 2 * room * plane;
            size_t size = moe_plane_bytes(&weights, plane);
            assert_int_equal(mprotect(first, room, PROT_READ | PROT_WRITE), 0);
            fenced.plane[plane] = memcpy(first + room - size, weights.plane[plane], size);
        }
        moe_view in = random_view(13, 1, weights.cols);
        check_product(&fenced, in);
        free(in.data);
        free_matrix(&weights);
    }
    munmap(pages, bytes);
}

static void products_of_one_input_may_mix_encodings(void **state) {
    (void)state;
    for (size_t i = 0; i < matrix_forms(); i++) {
        const engine *e = &engines[MOE_PRECISION_FAST][engine_count - 1];
        moe_view in = random_view(i % 2 ? 2 : 19, 1, 256);
        moe_matrix weights[4];
        moe_product products[4];
        for (size_t p = 0; p < 4; p++) {
            weights[p] = new_matrix(i + p * p, 7 + 11 * p, in.width);
            products[p] = (moe_product){new_view(in.rows, 1, weights[p].rows), &weights[p]};
        }
        e->backend->ops->matmul(e->backend, in, products, 4);
        for (size_t p = 0; p < 4; p++) {
            moe_view alone = product(e, &weights[p], in);
            assert_same_bits(products[p].out, alone);
            free(alone.data);
            free(products[p].out.data);
            free_matrix(&weights[p]);
        }
        free(in.data);
    }
}

static moe_view one_head(moe_view view, size_t head) {
    view.data += head * view.head_stride;
    view.heads = 1;
    return view;
}

static void heads_use_their_own_rows(void **state) {
    (void)state;
    enum { HEADS = 70, HEAD_ROWS = 7, FIRST = 2 };
    for (size_t form = 0; form < matrix_forms(); form++) {
        const engine *e = &engines[form % 2][engine_count - 1];
        moe_matrix weights = new_matrix(form, (size_t)HEADS * HEAD_ROWS, 64);
        moe_view in = random_view(form % 3 * 7 + 1, HEADS, weights.cols);
        moe_view out = new_view(in.rows, HEADS, HEAD_ROWS - FIRST);
        e->backend->ops->matmul_heads(e->backend, out, in,
                                      &(moe_head_weights){&weights, FIRST, HEAD_ROWS, false});
        for (size_t head = 0; head < HEADS; head += 23) {
            moe_view all = product(e, &weights, one_head(in, head));
            for (size_t t = 0; t < in.rows; t++)
                assert_memory_equal(moe_view_at(out, t, head),
                                    moe_view_at(all, t, 0) + head * HEAD_ROWS + FIRST,
                                    out.width * sizeof(float));
            free(all.data);
        }
        free(in.data);
        free(out.data);
        free_matrix(&weights);
    }
}

// The op is one chain of multiply-adds, so this is exact.
static moe_view transposed_product(const moe_head_weights *heads, moe_view in) {
    moe_view out = new_view(in.rows, in.heads, heads->weights->cols);
    float *values = malloc(out.width * sizeof *values);
    for (size_t i = 0; i < in.heads * in.width; i++) {
        size_t head = i / in.width, row = i % in.width;
        moe_dequantize_row(heads->weights, heads->first_row + head * heads->head_rows + row,
                           values);
        for (size_t t = 0; t < in.rows; t++) {
            float *sums = moe_view_at(out, t, head);
            for (size_t col = 0; col < out.width; col++)
                sums[col] = fmaf(values[col], moe_view_at(in, t, head)[row], row ? sums[col] : 0);
        }
    }
    free(values);
    return out;
}

static void transposed_heads_sum_down_the_columns(void **state) {
    (void)state;
    const size_t shapes[][3] = {{9, 600, 1}, {133, 70, 11}, {3, 33, 70}};
    for (size_t i = 0; i < matrix_forms() * MOE_COUNT(shapes); i++) {
        const size_t *shape = shapes[i / matrix_forms()];
        moe_matrix weights = new_matrix(i, 2 * (shape[0] + 1), shape[1]);
        moe_head_weights heads = {&weights, 1, shape[0] + 1, true};
        moe_view in = random_view(shape[2], 2, shape[0]), expected = transposed_product(&heads, in);
        for (size_t e = 0; e < engine_count; e++) {
            moe_backend *backend = engines[i % 2][e].backend;
            moe_view out = new_view(in.rows, in.heads, weights.cols);
            backend->ops->matmul_heads(backend, out, in, &heads);
            assert_same_bits(out, expected);
            free(out.data);
        }
        free(in.data);
        free(expected.data);
        free_matrix(&weights);
    }
}

// Builds each selection's output from ops that the tests above have checked.
static moe_view experts_by_parts(const engine *e, moe_view in, const moe_expert_job *jobs,
                                 size_t count) {
    moe_view out = new_view(in.rows, TOP_K, jobs->weights.down.rows);
    for (const moe_expert_job *job = jobs; job < jobs + count; job++)
        for (size_t i = 0; i < job->count; i++) {
            moe_view token = moe_view_rows(in, job->selected[i] / TOP_K, 1);
            moe_view gate = product(e, &job->weights.gate, token);
            moe_view up = product(e, &job->weights.up, token);
            e->backend->ops->gate(e->backend, up, up, gate, moe_activation_of(MOE_ACT_SILU));
            moe_view down = product(e, &job->weights.down, up);
            memcpy(moe_view_at(out, job->selected[i] / TOP_K, job->selected[i] % TOP_K), down.data,
                   down.width * sizeof(float));
            free(gate.data);
            free(up.data);
            free(down.data);
        }
    return out;
}

static void experts_are_their_three_products(void **state) {
    (void)state;
    enum { JOBS = 70, ROWS = 120, ALL_SELECTED = ROWS * TOP_K, WIDTH = 256 };
    uint32_t selected[ALL_SELECTED];
    for (size_t i = 0; i < ALL_SELECTED; i++)
        selected[i] = (uint32_t)(i * 77 % ALL_SELECTED);
    moe_expert_job jobs[JOBS];
    for (size_t j = 0, used = 0; j < JOBS; used += jobs[j++].count)
        jobs[j] =
            (moe_expert_job){{new_matrix(j, WIDTH, WIDTH), new_matrix(j + j % 2, WIDTH, WIDTH),
                              .down = new_matrix(j * 5, 35, WIDTH)},
                             selected + used,
                             j == 7        ? 130
                             : j % 11 == 1 ? 13
                                           : j % 3};
    moe_view in = random_view(ROWS, 1, WIDTH);
    // With limits this small, the workspace holds only a part of the largest job.
    moe_limits small = {.rows = 1,
                        .spans = 1,
                        .positions = 1,
                        .input_width = WIDTH,
                        .experts = JOBS,
                        .top_k = 1,
                        .expert_input = WIDTH,
                        .expert_intermediate_size = WIDTH};
    for (moe_precision precision = 0; precision < 2; precision++) {
        engine cramped;
        assert_true(start(&cramped, NULL, precision, 5, &small));
        moe_view expected = experts_by_parts(&engines[precision][engine_count - 1], in, jobs, JOBS);
        for (size_t i = 0; i <= engine_count; i++) {
            const engine *e = i < engine_count ? &engines[precision][i] : &cramped;
            moe_view out = new_view(ROWS, TOP_K, expected.width);
            e->backend->ops->experts(e->backend, out, in, jobs, JOBS,
                                     moe_activation_of(MOE_ACT_SILU));
            join(e);
            assert_same_bits(out, expected);
            free(out.data);
        }
        free(expected.data);
        stop(&cramped);
    }
    for (size_t j = 0; j < JOBS; j++) {
        free_matrix(&jobs[j].weights.gate);
        free_matrix(&jobs[j].weights.up);
        free_matrix(&jobs[j].weights.down);
    }
    free(in.data);
}

static void an_input_beyond_the_limits_is_a_failure(void **state) {
    (void)state;
    moe_backend *backend = engines[MOE_PRECISION_FAST][0].backend;
    moe_matrix weights = new_matrix(0, 1, 2 * LIMITS.input_width);
    moe_view in = random_view(1, 1, weights.cols);
    float out;
    backend->ops->matmul(backend, in, &(moe_product){moe_view_of(&out, 1, 1), &weights}, 1);
    moe_error error = {0};
    assert_false(backend->ops->join(backend, &error));
    assert_error_says(&error, "beyond the limits");
    free(in.data);
    free_matrix(&weights);
}

static void many_heads_need_no_more_workspace_than_one(void **state) {
    (void)state;
    const moe_backend *backend = engines[MOE_PRECISION_FAST][engine_count - 1].backend;
    moe_limits heads = LIMITS;
    heads.matrix_cols = LIMITS.input_width;
    heads.input_width *= 16;
    assert_int_equal(backend->ops->workspace_bytes(backend, &heads),
                     backend->ops->workspace_bytes(backend, &LIMITS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_right_and_the_same_however_arranged),
        cmocka_unit_test(mlx_weights_with_half_float_scales),
        cmocka_unit_test(the_largest_sums_do_not_overflow),
        cmocka_unit_test(values_that_are_not_finite_spoil_their_own_row_alone),
        cmocka_unit_test(nothing_is_read_beyond_a_plane),
        cmocka_unit_test(products_of_one_input_may_mix_encodings),
        cmocka_unit_test(heads_use_their_own_rows),
        cmocka_unit_test(transposed_heads_sum_down_the_columns),
        cmocka_unit_test(experts_are_their_three_products),
        cmocka_unit_test(an_input_beyond_the_limits_is_a_failure),
        cmocka_unit_test(many_heads_need_no_more_workspace_than_one),
    };
    return cmocka_run_group_tests(tests, start_engines, stop_engines);
}
