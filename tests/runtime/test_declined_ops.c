// A device may decline an op, and the layers that need it are then planned for the CPU. The device
// here is the CPU back end in disguise, so every placement must give the CPU's very logits.
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "backends/cpu/cpu.h"
#include "runtime/step/forward.h"
#include "support/head_models.h"
#include "support/testing.h"

static moe_pool *pool;
static moe_ops ops, shape_checks;
static moe_error declined;
static bool (*join_cpu)(moe_backend *backend, moe_error *error);

static void memory(moe_backend *backend, size_t *used, size_t *available) {
    (void)backend;
    *used = 0;
    *available = MOE_GIB / 2;
}

static bool pin(moe_backend *backend, void *host, size_t bytes, moe_error *error) {
    (void)backend, (void)host, (void)bytes, (void)error;
    return true;
}

static void unpin(moe_backend *backend, void *host) {
    (void)backend, (void)host;
}

static void copy_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    (void)backend;
    for (size_t i = 0; i < count; i++)
        memcpy(transfers[i].to, transfers[i].from, transfers[i].bytes);
}

static moe_ticket mark(moe_backend *backend) {
    static moe_ticket issued;
    (void)backend;
    return ++issued;
}

static moe_ticket upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                         moe_ticket after) {
    (void)after;
    copy_each(backend, transfers, count);
    return mark(backend);
}

static bool uploaded(moe_backend *backend, moe_ticket ticket, bool wait) {
    (void)backend, (void)ticket, (void)wait;
    return true;
}

static double upload_seconds_per_byte(moe_backend *backend) {
    (void)backend;
    return 1e-10;
}

static void await(moe_backend *backend, moe_ticket ticket) {
    (void)backend, (void)ticket;
}

static bool join(moe_backend *backend, moe_error *error) {
    if (!moe_failed(&declined))
        return join_cpu(backend, error);
    moe_error_record(error, declined.status, "%s", declined.message);
    declined = (moe_error){0};
    return false;
}

static moe_backend *open_device(moe_precision precision, moe_error *error) {
    static const moe_device_io io = {
        memory, pin, unpin, copy_each, copy_each, mark, upload, uploaded, upload_seconds_per_byte,
        await,  NULL};
    moe_backend *device = moe_cpu_create(pool, precision, NULL, error);
    *device =
        (moe_backend){&ops, &io, precision, "the test's device", &shape_checks, .queues_ops = true};
    device->int16_kv = true; // as the host's, whose bits it is held to
    return device;
}

static const moe_device_type DEVICE = {.name = "test", .open = open_device};

static int accept_everything(void **state) {
    (void)state;
    moe_backend *cpu = moe_cpu_create(pool, MOE_PRECISION_FAST, NULL, &(moe_error){0});
    ops = *cpu->ops;
    join_cpu = ops.join;
    ops.join = join;
    shape_checks = (moe_ops){0};
    ops.destroy(cpu);
    return 0;
}

typedef struct {
    moe_error error;
    size_t vocabulary, device_layers;
    bool has_draft_head, offloads;
    char note[512];
    uint64_t logits;
} outcome;

static bool hash_logits(void *context, size_t part, size_t position, float *logits,
                        moe_error *error) {
    (void)part, (void)position, (void)error;
    outcome *found = context;
    found->logits = XXH3_64bits_withSeed(logits, found->vocabulary * sizeof *logits, found->logits);
    return true;
}

static void take_step(moe_engine *engine, outcome *found) {
    static const int32_t tokens[] = {5, 17, 99, 3, 41, 8};
    moe_sequence sequence = {.engine = engine};
    moe_step_part part = {&sequence, tokens, MOE_COUNT(tokens), .outputs = MOE_COUNT(tokens)};
    moe_forward(engine, &part, 1, &(moe_step_hooks){.sink = hash_logits, .context = found},
                &found->error);
    moe_sequence_clear(&sequence);
}

static outcome run(const char *fixture, moe_placement placement, moe_drafting draft) {
    outcome found = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(model_with_head(fixture), &found.error);
    assert_non_null(checkpoint);
    moe_bound_model *model = moe_model_bind(checkpoint, &found.error);
    assert_non_null(model);
    found.vocabulary = model->architecture.vocabulary;
    moe_settings settings = {
        .context = 64, .threads = 1, .placement = placement, .device = &DEVICE, .draft = draft};
    moe_engine *engine = moe_engine_start(model, &settings, NULL, &found.error);
    if (engine) {
        found.device_layers = engine->plan.stage[MOE_TIER_DEVICE].layers.end;
        found.has_draft_head = moe_engine_has_draft_head(engine);
        found.offloads = engine->machine.cpu_offload;
        snprintf(found.note, sizeof found.note, "%s", engine->plan.device_note);
        take_step(engine, &found);
    }
    moe_engine_stop(engine);
    moe_model_unbind(model);
    moe_checkpoint_close(checkpoint);
    return found;
}

// Its layers are linear attention, full attention and linear attention.
static const char HYBRID[] = "qwen3_5_moe";

static void assert_placed(size_t device_layers, const char *note) {
    outcome found = run(HYBRID, MOE_ON_DEVICE, MOE_DRAFT_OFF);
    assert_no_error(&found.error);
    assert_int_equal(found.device_layers, device_layers);
    assert_string_equal(found.note, note);
    assert_int_equal(found.logits, run(HYBRID, MOE_ON_CPU, MOE_DRAFT_OFF).logits);
    assert_false(found.offloads); // the CPU has not promised this device's bits
}

static void an_op_that_no_layer_needs_may_be_absent(void **state) {
    (void)state;
    ops.ssm_scan = NULL;
    assert_placed(3, "");
}

static void an_absent_op_sends_its_layer_to_the_cpu(void **state) {
    (void)state;
    ops.attention = NULL;
    assert_placed(1, "the CPU runs the layers from 1 on, because of layer 1: it needs the op "
                     "attention, which the test's device lacks");
}

static void a_device_that_runs_no_layer_is_dropped(void **state) {
    (void)state;
    ops.experts = NULL;
    assert_placed(0, "the CPU runs the layers from 0 on, because of layer 0: it needs the op "
                     "experts, which the test's device lacks");
}

static size_t widest_head;

static void check_attention(moe_backend *backend, moe_view out, moe_view q,
                            const moe_attention *attention) {
    (void)backend, (void)out, (void)attention;
    if (q.width > widest_head)
        moe_fail(&declined, MOE_ERROR_UNSUPPORTED, "its heads are too wide");
}

static void an_op_may_be_declined_for_its_shape(void **state) {
    (void)state;
    shape_checks.attention = check_attention;
    widest_head = 1024;
    assert_placed(3, "");
    widest_head = 1;
    assert_placed(1,
                  "the CPU runs the layers from 1 on, because of layer 1: its heads are too wide");
}

// Of this model, only the draft head writes a norm into part of a wider row.
static void check_norm(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm) {
    (void)backend, (void)norm;
    if (out.heads == 1 && out.row_stride == 2 * in.row_stride)
        moe_fail(&declined, MOE_ERROR_UNSUPPORTED, "its rows have gaps");
}

static void a_declined_draft_head_is_left_out_unless_asked_for(void **state) {
    (void)state;
    assert_true(run(HYBRID, MOE_ON_DEVICE, MOE_DRAFT_AUTO).has_draft_head);
    shape_checks.norm = check_norm;
    outcome found = run(HYBRID, MOE_ON_DEVICE, MOE_DRAFT_AUTO);
    assert_no_error(&found.error);
    assert_int_equal(found.device_layers, 3);
    assert_false(found.has_draft_head);
    found = run(HYBRID, MOE_ON_DEVICE, MOE_DRAFT_HEAD);
    assert_error_says(&found.error, "cannot run on the GPU: its rows have gaps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(an_op_that_no_layer_needs_may_be_absent, accept_everything),
        cmocka_unit_test_setup(an_absent_op_sends_its_layer_to_the_cpu, accept_everything),
        cmocka_unit_test_setup(a_device_that_runs_no_layer_is_dropped, accept_everything),
        cmocka_unit_test_setup(an_op_may_be_declined_for_its_shape, accept_everything),
        cmocka_unit_test_setup(a_declined_draft_head_is_left_out_unless_asked_for,
                               accept_everything),
    };
    if (!(pool = moe_pool_create(1, &(moe_error){0})))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    moe_pool_destroy(pool);
    return failed;
}
