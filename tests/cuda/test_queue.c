// Chains, fusion, overlapping launches and graphs change no bit: ops issued together give what they
// give when the GPU finishes each before it hears of the next.
//
// Usage: cuda_queue [TEST [--brief]]. The first may hold wildcards. The second is for
// compute-sanitizer: one round of one step, and a product that is one tile high.
#include <string.h>

#include "gpu.h"
#include "support/testing.h"
#include "workloads.h"

enum { BUFFERS = 6, MOST_WIDTH = 4096, PLACES = 5, CHOICES = 40, STEPS = 4 };

typedef struct {
    work w;
    bool apart; // every op is followed by a join
    uint64_t seed;
    size_t rows, width, floats;
    float *pool, *weight, factor;
    moe_view parts;
    moe_selected_expert *selected;
    const moe_matrix *matrix;
} trial;

static moe_backend *gpu;
static bool brief;

static void after_op(trial *t) {
    if (t->apart)
        gpu->ops->join(gpu, &t->w.rig.error);
}

#define OP(t, op, ...) (gpu->ops->op(gpu, __VA_ARGS__), after_op(t))

static size_t choose(trial *t, size_t count) {
    return random_bits(&t->seed) % count;
}

static moe_view buffer(const trial *t, size_t index) {
    return moe_view_of(t->pool + index * t->rows * t->width, t->rows, t->width);
}

static void project(trial *t, moe_view out, moe_view in) {
    OP(t, matmul, in, &(moe_product){moe_view_part(out, 0, t->matrix->rows), t->matrix}, 1);
}

// The ends of a layer's blocks, each of which is fused.
static void usual_ops(trial *t) {
    moe_view update = buffer(t, 0), shared = buffer(t, 1), hidden_states = buffer(t, 2),
             in = buffer(t, 3), gates = buffer(t, 4),
             heads = moe_view_heads(update, t->width / 128);
    moe_routing routing = {MOE_SCORE_SOFTMAX, PLACES, 1, 1, 1, true, 1, .bias = NULL};
    OP(t, route, t->selected, moe_view_part(in, 0, CHOICES), &routing);
    OP(t, gate, shared, shared, gates, moe_activation_of(MOE_ACT_SILU));
    project(t, gates, shared);
    OP(t, combine, update, t->parts, t->selected);
    OP(t, gate, shared, shared, moe_view_part(gates, 0, 1), moe_activation_of(MOE_ACT_SIGMOID));
    OP(t, add, update, shared, 1);
    OP(t, add, hidden_states, update, t->factor);
    OP(t, note_nonfinite, (uint32_t *)buffer(t, 5).data, hidden_states, 1);
    OP(t, norm, in, hidden_states, &(moe_norm){.weight = t->weight, .epsilon = 1e-6F});
    project(t, update, in);
    OP(t, norm, heads, heads, &(moe_norm){.weight = t->weight, .epsilon = 1e-6F});
    OP(t, gate, update, update, gates, moe_activation_of(MOE_ACT_SILU));
    project(t, shared, update);
    OP(t, add, hidden_states, shared, t->factor);
    OP(t, norm, in, hidden_states, &(moe_norm){.weight = t->weight, .epsilon = 1e-6F});
    project(t, gates, in);
    OP(t, norm, heads, heads, &(moe_norm){.weight = t->weight, .epsilon = 1e-6F});
    OP(t, rope, heads, moe_view_part(in, 0, 128), MOE_PAIRS_HALVES);
    OP(t, rope, moe_view_heads(shared, t->width / 32), moe_view_part(in, 128, 32),
       MOE_PAIRS_HALVES);
}

// Gated residual streams, with rows of two or of four.
static void stream_ops(trial *t) {
    for (size_t count = 2; count <= 4; count += 2) {
        size_t width = t->width / count;
        moe_view streams = moe_view_heads(buffer(t, 0), count), normed = buffer(t, 1),
                 gates = buffer(t, 2), update = moe_view_part(buffer(t, 3), 0, width);
        OP(t, inject_streams, streams, update, moe_view_part(buffer(t, 4), 0, count));
        OP(t, note_nonfinite, (uint32_t *)buffer(t, 5).data, buffer(t, 0), 1);
        OP(t, norm, moe_view_heads(normed, count), streams,
           &(moe_norm){.weight = t->weight, .grouped = true, .epsilon = 1e-6F});
        project(t, gates, normed);
        OP(t, gather_streams, update, moe_view_heads(normed, count), moe_view_heads(gates, count));
    }
}

// As scratch memory is used again: the same place, now and then with other rows or columns.
static moe_view any_view(trial *t, size_t index, size_t width) {
    moe_view view = buffer(t, index);
    if (width < t->width && choose(t, 2))
        return moe_view_of(view.data, t->rows, width);
    return moe_view_part(view, choose(t, 2) * (t->width - width), width);
}

static void any_ops(trial *t) {
    for (size_t i = 0; i < 60; i++) {
        size_t first = choose(t, BUFFERS), second = (first + 1 + choose(t, BUFFERS - 1)) % BUFFERS;
        size_t width = choose(t, 4) ? t->width : t->width / 2;
        moe_view x = any_view(t, first, width), y = any_view(t, second, width);
        switch (choose(t, 8)) {
        case 0:
            OP(t, copy, x, y);
            break;
        case 1:
            OP(t, gate, x, x, choose(t, 2) ? y : moe_view_part(y, 0, 1),
               activations[choose(t, 2) ? choose(t, 2) : choose(t, ACTIVATIONS)]);
            break;
        case 2:
            OP(t, norm, choose(t, 2) ? x : y, y,
               &(moe_norm){.weight = t->weight, .epsilon = 1e-3F});
            break;
        case 3:
            x = moe_view_heads(x, width / 128);
            OP(t, norm, x, x,
               &(moe_norm){.kind = choose(t, 3) ? MOE_NORM_RMS : MOE_NORM_LAYER,
                           .weight = choose(t, 3) ? t->weight : NULL,
                           .epsilon = 1e-3F});
            break;
        case 4:
            OP(t, combine, buffer(t, first), t->parts, t->selected);
            break;
        case 5:
            project(t, buffer(t, first), buffer(t, second));
            OP(t, clamp, buffer(t, first), -2, 2);
            break;
        default:
            OP(t, add, x, y, t->factor);
        }
    }
}

static float *run(trial *t, void (*ops)(trial *), size_t rounds) {
    static const workload FORM = MATMUL(1, 1, 1, MOE_AFFINE);
    op_rig *rig = &t->w.rig;
    t->w.load = &FORM;
    t->floats = BUFFERS * t->rows * t->width;
    rig_open(rig, gpu, t->rows);
    rig_plain_rows(rig, t->rows);
    rig_limit(rig, (moe_limits){.input_width = t->width});
    t->pool = rig_numbers(rig, t->floats, -1, 1);
    t->weight = rig_numbers(rig, MOST_WIDTH, 0.5F, 1);
    t->parts = dense(rig, PLACES, t->width);
    t->selected = (moe_selected_expert *)rig_numbers(rig, t->rows * PLACES * 2, 0, 1);
    t->matrix = add_matrix(&t->w, brief ? 16 : t->width, t->width);
    uint64_t seed = t->seed;
    // The second step builds graphs, and the later ones change their arguments.
    for (size_t step = 0; step < (brief ? 1 : STEPS); step++) {
        t->seed = seed;
        t->factor = 0.5F / (float)(step + 1);
        while (rig_step(rig))
            for (size_t round = 0; round < (brief ? 1 : rounds); round++)
                ops(t);
    }
    float *result = rig_host(rig, t->floats, sizeof(float));
    gpu->ops->read(gpu, result, t->pool, t->floats * sizeof(float));
    return result;
}

static void compare(void (*ops)(trial *), size_t rounds) {
    static const size_t ROWS[] = {1, 3, 40}, WIDTHS[] = {256, 1280, 2048, MOST_WIDTH};
    static trial together, apart;
    for (size_t i = 0; i < MOE_COUNT(ROWS) * MOE_COUNT(WIDTHS); i++) {
        apart = together = (trial){
            .seed = i + 1, .rows = ROWS[i % MOE_COUNT(ROWS)], .width = WIDTHS[i / MOE_COUNT(ROWS)]};
        apart.apart = true;
        const float *got = run(&together, ops, rounds), *expected = run(&apart, ops, rounds);
        size_t unequal = 0;
        for (size_t j = 0; j < apart.floats; j++)
            unequal += got[j] != expected[j]; // NaN too
        rig_close(&together.w.rig);
        rig_close(&apart.w.rig);
        assert_no_error(&together.w.rig.error);
        if (unequal)
            fail_msg("%zu numbers differ in %zu rows of %zu", unequal, apart.rows, apart.width);
    }
}

static void usual_chains_keep_their_bits(void **state) {
    (void)state;
    compare(usual_ops, 5);
}

static void stream_chains_keep_their_bits(void **state) {
    (void)state;
    compare(stream_ops, 2);
}

static void any_chains_keep_their_bits(void **state) {
    (void)state;
    compare(any_ops, 4);
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    brief = argc > 2;
    if (!(gpu = open_gpu(MOE_PRECISION_FAST)))
        return TEST_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usual_chains_keep_their_bits),
        cmocka_unit_test(stream_chains_keep_their_bits),
        cmocka_unit_test(any_chains_keep_their_bits),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gpu->ops->destroy(gpu);
    return failed > 0;
}
