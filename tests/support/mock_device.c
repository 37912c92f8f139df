#include "support/mock_device.h"

#include <pthread.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "runtime/runtime.h"
#include "support/testing.h"

enum { CAPACITY = 1 << 30, MOST_REGIONS = 32 };

typedef struct {
    const char *start;
    size_t bytes;
} region;

mock_device_counts mock_device;
static region blocks[MOST_REGIONS], pins[MOST_REGIONS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void note(region *regions, const void *start, size_t bytes, size_t *total) {
    pthread_mutex_lock(&lock);
    while (regions->start)
        regions++;
    *regions = (region){start, bytes};
    *total += bytes;
    mock_device.most_allocated = moe_max(mock_device.most_allocated, mock_device.allocated);
    pthread_mutex_unlock(&lock);
}

static void forget(region *regions, const void *start, size_t *total) {
    pthread_mutex_lock(&lock);
    for (region *next = regions; next < regions + MOST_REGIONS; next++)
        if (next->start == start) {
            *total -= next->bytes;
            *next = (region){0};
        }
    pthread_mutex_unlock(&lock);
}

static bool holds(const region *regions, const char *start, size_t bytes) {
    for (const region *next = regions; next < regions + MOST_REGIONS; next++)
        if (next->start && start >= next->start && start + bytes <= next->start + next->bytes)
            return true;
    return false;
}

static void *allocate(moe_backend *backend, size_t bytes) {
    (void)backend;
    void *block = moe_map_pages(bytes);
    note(blocks, block, bytes, &mock_device.allocated);
    return block;
}

static void release(moe_backend *backend, void *block, size_t bytes) {
    (void)backend;
    forget(blocks, block, &mock_device.allocated);
    moe_unmap_pages(block, bytes);
}

static void memory(moe_backend *backend, size_t *used, size_t *available) {
    (void)backend;
    *used = 0;
    *available = CAPACITY - mock_device.allocated;
}

static bool pin(moe_backend *backend, void *host, size_t bytes, moe_error *error) {
    (void)backend;
    if (mock_device.pin_limit && mock_device.pinned + bytes > mock_device.pin_limit)
        return moe_fail(error, MOE_ERROR_MEMORY, "cannot page-lock so much");
    note(pins, host, bytes, &mock_device.pinned);
    return true;
}

static void unpin(moe_backend *backend, void *host) {
    (void)backend;
    forget(pins, host, &mock_device.pinned);
}

static void copy_each(moe_backend *backend, const moe_transfer *transfers, size_t count) {
    (void)backend;
    for (size_t i = 0; i < count; i++)
        memcpy(transfers[i].to, transfers[i].from, transfers[i].bytes);
}

static moe_ticket mark(moe_backend *backend) {
    (void)backend;
    return 1;
}

static moe_ticket upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                         moe_ticket after) {
    (void)after;
    pthread_mutex_lock(&lock);
    for (const moe_transfer *next = transfers; next < transfers + count; next++) {
        assert_true(holds(pins, next->from, next->bytes));
        assert_true(holds(blocks, next->to, next->bytes));
        mock_device.uploaded += next->bytes;
    }
    pthread_mutex_unlock(&lock);
    copy_each(backend, transfers, count);
    return 1;
}

static bool uploaded(moe_backend *backend, moe_ticket ticket, bool wait) {
    (void)backend, (void)ticket, (void)wait;
    return true;
}

static double upload_seconds_per_byte(moe_backend *backend) {
    (void)backend;
    return 1e-9;
}

static void await(moe_backend *backend, moe_ticket ticket) {
    (void)backend, (void)ticket;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
moe_backend *__wrap_moe_cuda_create(moe_precision precision, moe_error *error);

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
moe_backend *__wrap_moe_cuda_create(moe_precision precision, moe_error *error) {
    static const moe_device_io io = {.memory = memory,
                                     .pin = pin,
                                     .unpin = unpin,
                                     .write_each = copy_each,
                                     .read_each = copy_each,
                                     .mark = mark,
                                     .upload = upload,
                                     .uploaded = uploaded,
                                     .upload_seconds_per_byte = upload_seconds_per_byte,
                                     .await = await};
    static moe_ops ops;
    static moe_pool *pool;
    if (!pool)
        pool = moe_runtime_borrow_pool(1, error);
    moe_backend *backend = moe_cpu_create(pool, precision, NULL, error);
    assert_non_null(backend);
    if (!ops.allocate) {
        ops = *backend->ops;
        ops.allocate = allocate;
        ops.release = release;
    }
    backend->ops = &ops;
    backend->int16_kv = true; // as the host's, whose bits it is held to
    backend->io = &io;
    return backend;
}
