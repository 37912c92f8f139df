// Holds every op of every back end to the one before it in a chain that starts with the slow scalar
// one: instruction sets to its very bits, a GPU to each case's tolerance. And each back end must
// give its own bits again however the rows are split into steps, and with any number of threads.
//
// Usage: ops_conformance [BACK_END [OP]]. Both may hold wildcards. Vulkan runs only when it is
// named, since a software device takes minutes to compile all the kernels. With --brief first, each
// op gets a few variants, in fewer ways.
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/registry.h"
#include "base/numbers.h"
#include "support/op_cases.h"
#include "support/testing.h"

static const char *const BACK_ENDS[] = {"scalar", "avx2", "avxvnni", "avx512",
                                        "amx",    "neon", "cuda",    "vulkan"};
static const size_t THREADS[] = {1, 2, 5};

// The first two are enough for the scalar back end, which is slow.
static const struct {
    size_t step_rows, pool;
} SPLITS[] = {{RIG_ROWS, 0}, {3, 2}, {1, 0}, {2, 1}, {7, 1}, {33, 2}, {100, 1}};

// A sanitizer does not check that back end, and learns nothing from further splits.
#ifdef __SANITIZE_ADDRESS__
enum { SPLIT_COUNT = 3, SCALAR_SPLITS = 0 };
#else
enum { SPLIT_COUNT = MOE_COUNT(SPLITS), SCALAR_SPLITS = 2 };
#endif

// Between them they reach every shader, with few specializations. Ops not listed get variant 1.
static const struct {
    const char *op;
    size_t variants[2];
    bool fast;
} BRIEF[] = {
    {"gate", {14, 16}, false},         {"norm", {3, 17}, false},
    {"attention", {6, 8}, true},       {"sparse_attention", {1, 1}, true},
    {"local_attention", {3, 3}, true}, {"kv_store", {0, 0}, true},
    {"route", {2, 13}, false},         {"delta_rule", {1, 5}, false},
    {"pool_rows", {3, 6}, false},      {"select_rows", {3, 3}, false},
    {"matmul", {7, 7}, true},          {"matmul_heads", {7, 7}, true},
    {"experts", {7, 7}, true},         {"expert_forms", {7, 7}, true},
};

static bool brief;
static moe_pool *pools[MOE_COUNT(THREADS)];

typedef struct {
    char name[48];
    const char *back_end, *reference_name;
    const op_case *op;
    moe_backend *backends[MOE_COUNT(THREADS)], *reference;
    moe_error error;
} trial;

static const moe_device_type *type_of(const char *back_end) {
    for (size_t i = 0; i < MOE_DEVICE_TYPES; i++)
        if (strcmp(back_end, moe_device_types[i]->name) == 0)
            return moe_device_types[i];
    return NULL;
}

static bool is_gpu(const char *back_end) {
    return type_of(back_end);
}

// Each stays open, with the kernels that it has compiled.
static moe_backend *gpus[MOE_DEVICE_TYPES][2];

static moe_backend *gpu_of(trial *t, moe_precision precision) {
    const moe_device_type *type = type_of(t->back_end);
    size_t index = 0;
    while (moe_device_types[index] != type)
        index++;
    moe_backend **gpu = &gpus[index][precision];
    if (!*gpu && !moe_failed(&t->error))
        *gpu = type->open(precision, &t->error);
    if (*gpu)
        (*gpu)->int8_kv = false;
    return *gpu;
}

static bool open_backends(trial *t, moe_precision precision) {
    for (size_t i = 0; i < MOE_COUNT(THREADS); i++) {
        if (!is_gpu(t->back_end))
            t->backends[i] = moe_cpu_create(pools[i], precision, t->back_end, &t->error);
        else
            t->backends[i] = gpu_of(t, precision);
    }
    t->reference = moe_cpu_create(pools[0], precision, t->reference_name, &t->error);
    return !moe_failed(&t->error);
}

static void close_backends(trial *t) {
    for (size_t i = 0; i < MOE_COUNT(THREADS) && !is_gpu(t->back_end); i++)
        if (t->backends[i])
            t->backends[i]->ops->destroy(t->backends[i]);
    if (t->reference)
        t->reference->ops->destroy(t->reference);
}

static void run(trial *t, op_rig *rig, moe_backend *backend, size_t step_rows, size_t variant) {
    rig_open(rig, backend, step_rows);
    t->op->run(rig, variant);
    if (moe_failed(&rig->error))
        moe_fail(&t->error, rig->error.status, "on %s in steps of %zu rows: %s", backend->name,
                 step_rows, rig->error.message);
}

static bool check_variant(trial *t, size_t variant) {
    bool scalar = strcmp(t->back_end, "scalar") == 0,
         fast = t->reference->precision == MOE_PRECISION_FAST;
    op_rig whole, other;
    run(t, &whole, t->backends[0], RIG_ROWS, variant);
    if (t->error.status == MOE_ERROR_UNSUPPORTED && strstr(t->error.message, "FP8 or FP4")) {
        print_message("variant %zu is declined %s\n", variant, t->error.message);
        t->error = (moe_error){0};
        rig_close(&whole);
        return true;
    }
    if (!scalar) {
        float tolerance = fast ? t->op->fast_tolerance : t->op->tolerance;
        run(t, &other, t->reference, RIG_ROWS, variant);
        rig_compare(&whole, &other, is_gpu(t->back_end) ? tolerance : 0, &t->error);
        rig_close(&other);
    }
    for (size_t i = 1; i < (size_t)(scalar ? SCALAR_SPLITS : brief ? 2 : SPLIT_COUNT); i++) {
        run(t, &other, t->backends[SPLITS[i].pool], SPLITS[i].step_rows, variant);
        rig_compare(&other, &whole, 0, &t->error);
        rig_close(&other);
    }
    rig_close(&whole);
    if (!moe_failed(&t->error))
        return true;
    print_error("%s, variant %zu, %s: %s\n", t->name, variant, fast ? "fast" : "f32",
                t->error.message);
    t->error = (moe_error){0};
    return false;
}

static bool declines_int8_kv(moe_backend *backend) {
    if (!backend->shape_checks || !backend->shape_checks->kv_store)
        return false;
    backend->int8_kv = true;
    backend->shape_checks->kv_store(backend, (moe_kv){.heads = 1, .width = 64}, (moe_view){0});
    backend->int8_kv = false;
    return !backend->ops->join(backend, &(moe_error){0});
}

static bool declines(moe_backend *backend, const char *op) {
    return strcmp(op, "compressed_attention") == 0
               ? !backend->ops->compressed_attention
               : !fnmatch("int8_*", op, 0) && declines_int8_kv(backend);
}

static bool is_wanted(const op_case *op, size_t variant, bool fast) {
    for (size_t i = 0; brief && i < MOE_COUNT(BRIEF); i++)
        if (strcmp(BRIEF[i].op, op->name) == 0)
            return fast == BRIEF[i].fast &&
                   (variant == BRIEF[i].variants[0] || variant == BRIEF[i].variants[1]);
    return !brief || (variant == 1 && fast == (op->fast_tolerance > 0));
}

static void conforms(void **state) {
    trial *t = *state;
    size_t failures = 0;
    if (is_gpu(t->back_end) && !fnmatch("int16_*", t->op->name, 0))
        return;
    for (size_t pass = 0; pass < (t->op->fast_tolerance > 0 ? 2 : 1); pass++) {
        bool opened = open_backends(t, pass ? MOE_PRECISION_FAST : MOE_PRECISION_F32);
        if (opened && declines(t->backends[0], t->op->name)) {
            close_backends(t);
            skip();
        }
        for (size_t variant = 0; opened && variant < op_variants(t->op); variant++)
            failures += is_wanted(t->op, variant, pass) && !check_variant(t, variant);
        close_backends(t);
        assert_no_error(&t->error);
    }
    assert_int_equal(failures, 0);
}

static void absent(void **state) {
    print_message("%s\n", ((trial *)*state)->error.message);
    skip();
}

// These two are another instruction set but for their integer products. Those read no memory in a
// way that a sanitizer could check and has not.
static bool repeats_another(const char *back_end, const char *op) {
    if (strcmp(back_end, "avxvnni") != 0 && strcmp(back_end, "amx") != 0)
        return false;
    return !SCALAR_SPLITS ||
           !(strstr(op, "matmul") || strstr(op, "expert") || !fnmatch("int*_attention", op, 0));
}

int main(int argc, char **argv) {
    static trial trials[MOE_COUNT(BACK_ENDS) * OP_CASES];
    struct CMUnitTest tests[MOE_COUNT(trials)];
    size_t count = 0, runnable = 0;
    moe_error error = {0};
    brief = argc > 1 && strcmp(argv[1], "--brief") == 0;
    argc -= brief;
    argv += brief;
    for (size_t i = 0; i < MOE_COUNT(THREADS); i++)
        if (!(pools[i] = moe_pool_create(THREADS[i], &error)))
            return 1;

    const char *previous = BACK_ENDS[0];
    for (size_t i = 0; i < MOE_COUNT(BACK_ENDS); i++) {
        trial probe = {.back_end = BACK_ENDS[i], .reference_name = previous};
        bool wanted = argc < 2 ? i || SCALAR_SPLITS > 0 : !fnmatch(argv[1], BACK_ENDS[i], 0);
        wanted &= argc > 1 || strcmp(BACK_ENDS[i], "vulkan") != 0;
        if (!wanted && is_gpu(BACK_ENDS[i]))
            continue;
        bool present = open_backends(&probe, MOE_PRECISION_F32);
        close_backends(&probe);
        bool is_reference = present && !is_gpu(BACK_ENDS[i]) && !repeats_another(BACK_ENDS[i], "");
        previous = is_reference ? BACK_ENDS[i] : previous;
        if (!wanted)
            continue;
        for (size_t op = 0; op < (present ? OP_CASES : 1); op++) {
            if (present && argc > 2 && fnmatch(argv[2], op_cases[op].name, 0))
                continue;
            if (present && argc < 2 && repeats_another(BACK_ENDS[i], op_cases[op].name))
                continue;
            trial *t = &trials[count];
            *t = (trial){.back_end = BACK_ENDS[i],
                         .reference_name = probe.reference_name,
                         .op = &op_cases[op],
                         .error = probe.error};
            snprintf(t->name, sizeof t->name, "%s %s", t->back_end,
                     present ? t->op->name : "(absent)");
            tests[count++] = (struct CMUnitTest){
                .name = t->name, .test_func = present ? conforms : absent, .initial_state = t};
            runnable += present;
        }
    }
    int failed = _cmocka_run_group_tests("conformance", tests, count, NULL, NULL);
    for (size_t i = 0; i < MOE_COUNT(THREADS); i++)
        moe_pool_destroy(pools[i]);
    for (size_t i = 0; i < 2 * (size_t)MOE_DEVICE_TYPES; i++)
        if (gpus[i / 2][i % 2])
            gpus[i / 2][i % 2]->ops->destroy(gpus[i / 2][i % 2]);
    return runnable ? failed > 0 : TEST_SKIPPED;
}
