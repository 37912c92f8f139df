// Copies, uploads and their order, and the account of device memory.
//
// Usage: cuda_device_io [TEST], which may hold wildcards.
#include <string.h>
#include <sys/mman.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "gpu.h"
#include "ops/view.h"
#include "support/testing.h"

static const size_t BYTES = 16 * MOE_MIB;
static moe_backend *gpu;
static char *pinned, *pageable, *device;

static void join(void) {
    moe_error error = {0};
    gpu->ops->join(gpu, &error);
    assert_no_error(&error);
}

static int open_memory(void **state) {
    (void)state;
    moe_error error = {0};
    // Shared, so that other_cards.c can give it another address on the device.
    pinned = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pageable = moe_map_pages(BYTES);
    device = gpu->ops->allocate(gpu, BYTES);
    if (pinned == MAP_FAILED || !pageable || !device || !gpu->io->pin(gpu, pinned, BYTES, &error))
        return 1;
    uint64_t seed = 1;
    for (size_t i = 0; i < BYTES; i++)
        pinned[i] = (char)(random_bits(&seed) | 1);
    return 0;
}

static int close_memory(void **state) {
    (void)state;
    gpu->io->unpin(gpu, pinned);
    gpu->ops->release(gpu, device, BYTES);
    munmap(pinned, BYTES);
    moe_unmap_pages(pageable, BYTES);
    return 0;
}

static void clear_device(size_t bytes) {
    gpu->ops->write(gpu, device, memset(pageable, 0, bytes), bytes);
}

static void expect_only(size_t at, const char *bytes, size_t length) {
    gpu->ops->read(gpu, pageable, device + at - 1, length + 2);
    assert_true(!pageable[0] && !memcmp(pageable + 1, bytes, length) && !pageable[length + 1]);
}

static void upload(const moe_transfer *transfer) {
    gpu->io->await(gpu, gpu->io->upload(gpu, transfer, 1, gpu->io->mark(gpu)));
}

static void copies_keep_every_byte_at_any_alignment(void **state) {
    (void)state;
    static const size_t lengths[] = {0, 1, 2, 7, 16, 33, 257, 4000, 16383, 16385, 70001, 600001};
    static const size_t skews[] = {0, 1, 2, 15, 127};
    for (size_t i = 0; i < MOE_COUNT(lengths) * MOE_COUNT(skews); i++) {
        size_t length = lengths[i / MOE_COUNT(skews)], skew = skews[i % MOE_COUNT(skews)];
        clear_device(length + 1024);
        gpu->ops->write(gpu, device + 256 + skew, pinned, length);
        expect_only(256 + skew, pinned, length);

        clear_device(length + 1024);
        moe_transfer transfer = {device + 256, pinned + BYTES - length - skew, length};
        upload(&transfer);
        expect_only(256, transfer.from, length);
    }
    join();
}

static void a_copy_may_be_longer_than_the_staging_ring(void **state) {
    (void)state;
    clear_device(BYTES);
    gpu->ops->write(gpu, device + 3, pinned, BYTES - 9);
    expect_only(3, pinned, BYTES - 9);
    join();
}

static void one_upload_carries_many_planes(void **state) {
    (void)state;
    moe_transfer planes[99];
    for (size_t i = 0; i < MOE_COUNT(planes); i++)
        planes[i] = (moe_transfer){device + 256 + i * 65536, pinned + i * 50021, 1 + i * 613};
    clear_device(BYTES);
    moe_ticket ticket = gpu->io->upload(gpu, planes, MOE_COUNT(planes), gpu->io->mark(gpu));
    assert_true(gpu->io->uploaded(gpu, ticket, true));
    assert_true(gpu->io->uploaded(gpu, ticket, false));
    for (size_t i = 0; i < MOE_COUNT(planes); i++)
        expect_only(256 + i * 65536, planes[i].from, planes[i].bytes);
    join();
}

// Each upload replaces what the ops before it read, and the ops after it read the new numbers.
// There are more turns than the back end has events.
static void uploads_and_ops_keep_their_order(void **state) {
    (void)state;
    enum { TURNS = 700, WIDTH = 1024, ROWS = 2048 };
    float *numbers = (float *)pinned, *slot = (float *)device, *host = (float *)pageable;
    moe_view sums = moe_view_of(slot + WIDTH, ROWS, WIDTH);
    for (size_t turn = 0; turn < TURNS; turn++)
        for (size_t i = 0; i < WIDTH; i++)
            numbers[turn * WIDTH + i] = (float)(turn + i);
    clear_device(BYTES);
    for (size_t turn = 0; turn < TURNS; turn++) {
        moe_transfer transfer = {slot, numbers + turn * WIDTH, WIDTH * sizeof(float)};
        upload(&transfer);
        gpu->ops->add_bias(gpu, sums, slot);
    }
    assert_true(gpu->io->uploaded(gpu, 1, true));
    gpu->ops->read(gpu, host, sums.data, sizeof(float) * ROWS * WIDTH);
    join();
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++)
        assert_int_equal((size_t)host[i], TURNS * (TURNS - 1) / 2 + TURNS * (i % WIDTH));
}

static void memory_counts_the_context_and_every_block(void **state) {
    (void)state;
    size_t before, after, available;
    gpu->io->memory(gpu, &before, &available);
    assert_true(before > BYTES && available > 0);
    void *block = gpu->ops->allocate(gpu, BYTES);
    gpu->io->memory(gpu, &after, &available);
    gpu->ops->release(gpu, block, BYTES);
    assert_true(after >= before + BYTES);
    assert_null(gpu->ops->allocate(gpu, SIZE_MAX));
    join();
}

static void a_failure_surfaces_at_join_once(void **state) {
    (void)state;
    moe_error error = {0};
    moe_span span = {.rows = 1};
    gpu->ops->begin(gpu, &span, 1); // with no workspace
    assert_false(gpu->ops->join(gpu, &error));
    assert_error_says(&error, "page tables");
    clear_device(1024);
    gpu->ops->write(gpu, device + 1, "again", 5);
    expect_only(1, "again", 5);
    join();
}

// Few and small pieces share one launch, and others go one by one.
static void copies_of_several_pieces_keep_each(void **state) {
    (void)state;
    enum { MOST = 50 };
    static const size_t cases[][2] = {{1, 8192}, {33, 4001}, {MOST, 7}, {3, 500001}};
    for (size_t c = 0; c < MOE_COUNT(cases); c++) {
        size_t count = cases[c][0], length = cases[c][1], stride = length + 3;
        moe_transfer there[MOST], back[MOST];
        clear_device(count * stride + 1);
        for (size_t i = 0; i < count; i++) {
            there[i] = (moe_transfer){device + 1 + i * stride, pinned + i * length, length};
            back[i] = (moe_transfer){pageable + i * length, there[i].to, length};
        }
        gpu->io->write_each(gpu, there, count);
        gpu->io->read_each(gpu, back, count);
        assert_memory_equal(pageable, pinned, count * length);
        for (size_t i = 0; i < count; i++)
            expect_only(1 + i * stride, pinned + i * length, length);
    }
    join();
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (!(gpu = open_gpu(MOE_PRECISION_FAST)))
        return TEST_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_keep_every_byte_at_any_alignment),
        cmocka_unit_test(copies_of_several_pieces_keep_each),
        cmocka_unit_test(a_copy_may_be_longer_than_the_staging_ring),
        cmocka_unit_test(one_upload_carries_many_planes),
        cmocka_unit_test(uploads_and_ops_keep_their_order),
        cmocka_unit_test(memory_counts_the_context_and_every_block),
        cmocka_unit_test(a_failure_surfaces_at_join_once),
    };
    int failed = cmocka_run_group_tests(tests, open_memory, close_memory);
    gpu->ops->destroy(gpu);
    return failed > 0;
}
