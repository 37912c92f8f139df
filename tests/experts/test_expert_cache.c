// The cache under random requests, guesses and shrinking room, with and without a device. The
// device is a slow one: it does nothing until it must, which is what exposes a slot reused early.
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "experts/expert_cache.h"
#include "experts/expert_layout.h"

enum {
    LAYERS = 4,
    EXPERTS = 40,
    TOP_K = 3,
    DEVICE_LAYERS = 3,
    FILE_BYTES = 12 << 20,
    QUEUE = 4096
};

static char contents[FILE_BYTES];
static moe_stored_expert stored[LAYERS][EXPERTS];
static moe_expert_locations expert_locations[LAYERS];

// Layer 0 is dense, and the others differ in size, as in a mixed recipe.
static const char *lay_out_file(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < FILE_BYTES; i++)
        contents[i] = (char)random_bits(&seed);
    for (size_t layer = 1; layer < LAYERS; layer++) {
        expert_locations[layer] = (moe_expert_locations){stored[layer], EXPERTS};
        for (size_t i = 0; i < (size_t)EXPERTS * MOE_EXPERT_MATRICES * MOE_PLANES; i++) {
            size_t plane = i % MOE_PLANES, bytes = plane ? 77 : layer == 2 ? 40001 : 5003;
            moe_stored *matrix = &stored[layer][i / MOE_PLANES / MOE_EXPERT_MATRICES]
                                      .matrix[i / MOE_PLANES % MOE_EXPERT_MATRICES];
            matrix->matrix.rows = 1;
            matrix->matrix.encoding =
                layer == 2 && i / MOE_PLANES / MOE_EXPERT_MATRICES % 5 == 4 ? MOE_BF16 : MOE_AFFINE;
            matrix->extent[plane] =
                (moe_extent){0, random_bits(&seed) % (FILE_BYTES - bytes), bytes};
        }
    }
    // One layer's experts also have biases.
    static moe_stored biases[EXPERTS][MOE_EXPERT_MATRICES];
    for (size_t i = 0; i < (size_t)EXPERTS * MOE_EXPERT_MATRICES; i++) {
        moe_stored *bias = &biases[i / MOE_EXPERT_MATRICES][i % MOE_EXPERT_MATRICES];
        bias->matrix = (moe_matrix){.rows = 21, .cols = 1, .encoding = MOE_BF16};
        bias->extent[MOE_CODES] = (moe_extent){0, random_bits(&seed) % (FILE_BYTES - 42), 42};
        stored[1][i / MOE_EXPERT_MATRICES].bias = biases[i / MOE_EXPERT_MATRICES];
    }
    return scratch_file("experts", contents, FILE_BYTES);
}

static void check_expert(size_t layer, const moe_lease *lease) {
    const moe_matrix *matrices[] = {&lease->weights.gate, &lease->weights.up, &lease->weights.down};
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
        for (size_t plane = 0; plane < MOE_PLANES; plane++) {
            moe_extent extent = stored[layer][lease->expert].matrix[m].extent[plane];
            assert_true(!memcmp(matrices[m]->plane[plane], contents + extent.offset, extent.bytes));
        }
    const moe_bias biases[] = {lease->weights.gate_bias, lease->weights.up_bias,
                               lease->weights.down_bias};
    const moe_stored *expected = stored[layer][lease->expert].bias;
    for (size_t m = 0; m < MOE_EXPERT_MATRICES; m++)
        if (expected)
            assert_memory_equal(biases[m].data, contents + expected[m].extent->offset,
                                expected[m].extent->bytes);
        else
            assert_null(biases[m].data);
}

// Two queues. An op "runs" by checking its expert's bytes.
static struct {
    struct {
        moe_transfer transfer;
        moe_ticket after;
    } copies[QUEUE];
    struct {
        size_t layer;
        moe_lease lease;
        moe_ticket sees;
    } ops[QUEUE];
    size_t copies_issued, copies_done, ops_issued, ops_done;
    moe_ticket awaited;
    bool eager;
    size_t resident_layers, left_to_cpu;
} device;

// With `eager`, copies go first whenever they may, so one that should have waited overtakes an op.
// Without, they go last, so an op that did not wait for one finds the wrong bytes.
static void run_device(size_t copies, size_t ops) {
    while (device.copies_done < copies || device.ops_done < ops) {
        bool op_may = device.ops_done < device.ops_issued &&
                      device.ops[device.ops_done % QUEUE].sees <= device.copies_done;
        if ((device.eager || !op_may) && device.copies_done < device.copies_issued &&
            device.copies[device.copies_done % QUEUE].after <= device.ops_done) {
            moe_transfer copy = device.copies[device.copies_done++ % QUEUE].transfer;
            memcpy(copy.to, copy.from, copy.bytes);
        } else {
            assert_true(op_may);
            size_t next = device.ops_done++ % QUEUE;
            check_expert(device.ops[next].layer, &device.ops[next].lease);
        }
    }
}

static moe_ticket mark(moe_backend *backend) {
    (void)backend;
    return device.ops_issued;
}

static moe_ticket upload(moe_backend *backend, const moe_transfer *transfers, size_t count,
                         moe_ticket after) {
    (void)backend;
    for (size_t i = 0; i < count; i++, device.copies_issued++) {
        assert_int_equal((uintptr_t)transfers[i].to % 256, 0);
        device.copies[device.copies_issued % QUEUE].transfer = transfers[i];
        device.copies[device.copies_issued % QUEUE].after = after;
    }
    return device.copies_issued;
}

static bool uploaded(moe_backend *backend, moe_ticket ticket, bool wait) {
    (void)backend;
    if (wait)
        run_device(ticket, 0);
    return device.copies_done >= ticket;
}

static double upload_seconds_per_byte(moe_backend *backend) {
    (void)backend;
    return 1e-9;
}

static void await(moe_backend *backend, moe_ticket ticket) {
    (void)backend;
    device.awaited = moe_max(device.awaited, ticket);
}

static void *allocate(moe_backend *backend, size_t bytes) {
    (void)backend;
    return malloc(bytes);
}

static void release(moe_backend *backend, void *block, size_t bytes) {
    (void)backend, (void)bytes;
    free(block);
}

static void copy(moe_backend *backend, void *to, const void *from, size_t bytes) {
    (void)backend;
    memcpy(to, from, bytes);
}

static void never_called(moe_backend *backend, moe_view out, moe_view in,
                         const moe_resident_experts *resident, moe_activation activation) {
    (void)backend, (void)out, (void)in, (void)resident, (void)activation;
    fail();
}

static void use(size_t layer, const moe_lease *lease, bool on_device) {
    if (!on_device || lease->for_cpu) {
        check_expert(layer, lease);
        return;
    }
    size_t next = device.ops_issued++ % QUEUE;
    device.ops[next].layer = layer;
    device.ops[next].lease = *lease;
    device.ops[next].sees = device.awaited;
}

// As a kernel would, finds each pick's expert from the first and the table.
static void use_resident(size_t layer, const moe_resident_experts *resident, size_t first_pick) {
    for (size_t i = 0; i < TOP_K; i++) {
        moe_lease lease = {(first_pick + 11 * i) % EXPERTS, *resident->first, false};
        resident->selected[i].expert = (uint32_t)lease.expert;
        moe_matrix *matrices[] = {&lease.weights.gate, &lease.weights.up, &lease.weights.down};
        for (size_t j = 0; j < (size_t)MOE_EXPERT_MATRICES * MOE_PLANES; j++) {
            const void **plane = &matrices[j / MOE_PLANES]->plane[j % MOE_PLANES];
            *plane = (const char *)*plane + resident->shifts[lease.expert];
        }
        moe_bias *biases[] = {&lease.weights.gate_bias, &lease.weights.up_bias,
                              &lease.weights.down_bias};
        for (size_t m = 0; m < MOE_EXPERT_MATRICES && biases[m]->data; m++)
            biases[m]->data = (const char *)biases[m]->data + resident->shifts[lease.expert];
        use(layer, &lease, true);
    }
    device.resident_layers++;
}

static size_t run_layer(moe_expert_cache *expert_cache, size_t layer, bool on_device,
                        uint64_t *seed) {
    uint32_t counts[EXPERTS] = {0}, prefetches[EXPERTS];
    size_t top_k = random_bits(seed) % 4 ? TOP_K : 2 * EXPERTS, wanted = 0;
    moe_resident_experts resident;
    if (on_device && top_k == TOP_K &&
        moe_expert_cache_resident(expert_cache, layer, 1, TOP_K, &resident)) {
        use_resident(layer, &resident, random_bits(seed) % EXPERTS);
        return TOP_K;
    }
    for (size_t i = 0; i < top_k; i++)
        wanted += !counts[random_bits(seed) % EXPERTS]++;
    for (size_t i = 0, first = random_bits(seed) % EXPERTS; i < EXPERTS; i++)
        prefetches[i] = (uint32_t)((first + 7 * i) % EXPERTS);
    run_device(0, device.ops_issued);
    moe_expert_cache_request(expert_cache, layer, counts, top_k / TOP_K);
    if (layer + 1 < LAYERS)
        moe_expert_cache_prefetch(expert_cache, layer + 1, prefetches, random_bits(seed) % EXPERTS);

    moe_lease leases[MOE_MAX_LEASES];
    moe_error error = {0};
    size_t taken = 0;
    for (size_t ready; (ready = moe_expert_cache_take(expert_cache, leases, &error));
         taken += ready)
        for (size_t i = 0; i < ready; i++) {
            assert_true(counts[leases[i].expert]);
            assert_int_equal(leases[i].for_cpu, leases->for_cpu);
            assert_true(!leases[i].for_cpu || (on_device && moe_meets_int8(&leases[i].weights.up)));
            device.left_to_cpu += leases[i].for_cpu;
            counts[leases[i].expert] = 0;
            use(layer, &leases[i], on_device);
        }
    assert_no_error(&error);
    assert_int_equal(taken, wanted);
    return wanted;
}

static void exercise(const char *path, size_t host_slots, size_t device_slots, size_t widening,
                     moe_cpu_experts cpu_experts) {
    static const moe_device_io io = {.mark = mark,
                                     .upload = upload,
                                     .uploaded = uploaded,
                                     .upload_seconds_per_byte = upload_seconds_per_byte,
                                     .await = await,
                                     .resident_experts = never_called};
    static const moe_ops ops = {
        .allocate = allocate, .release = release, .write = copy, .read = copy};
    moe_backend backend = {.ops = &ops, .io = &io};
    moe_error error = {0};
    size_t sizes[MOE_TIERS][LAYERS] = {0}, bytes[MOE_TIERS], least[MOE_TIERS], wanted = 0;
    moe_io_queues queues = MOE_IO_QUEUES_INITIALIZER;
    moe_expert_cache_setup setup = {moe_reader_open(&queues, &path, 1, MOE_IO_AUTO, &error),
                                    expert_locations, .device = device_slots ? &backend : NULL,
                                    .cpu_experts = cpu_experts};
    device.left_to_cpu = 0;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        moe_slot_sizes(expert_locations, tier ? DEVICE_LAYERS : LAYERS, tier, sizes[tier]);
        for (size_t layer = 0; layer < LAYERS; layer++)
            sizes[tier][layer] *= widening;
        setup.plan[tier] =
            (moe_slot_plan){sizes[tier], LAYERS, EXPERTS, TOP_K, TOP_K, .room = SIZE_MAX};
        least[tier] = moe_slots_count(&setup.plan[tier]).bytes;
        setup.plan[tier].most_slots = tier ? device_slots : host_slots;
        bytes[tier] = moe_slots_count(&setup.plan[tier]).bytes;
        setup.memory[tier] = moe_map_pages(bytes[tier]);
    }
    moe_expert_cache *expert_cache = moe_expert_cache_create(&setup, &error);
    assert_no_error(&error);
    uint64_t seed = host_slots * 1000 + device_slots;
    for (size_t step = 0; step < 24; step++) {
        device.eager = step % 2;
        for (size_t layer = 1; layer < LAYERS; layer++)
            wanted += run_layer(expert_cache, layer, device_slots && layer < DEVICE_LAYERS, &seed);
        run_device(device.copies_issued, device.ops_issued);
        moe_expert_cache_settle(expert_cache);
        // State takes memory, writes in it, and later gives it back.
        for (moe_tier tier = 0; step % 6 == 5 && tier <= (device_slots > 0); tier++) {
            size_t kept = least[tier] + random_bits(&seed) % (bytes[tier] - least[tier] + 1);
            moe_expert_cache_resize(expert_cache, tier, (char *)setup.memory[tier] + kept);
            memset((char *)setup.memory[tier] + kept, 0xEE, bytes[tier] - kept);
        }
    }
    moe_expert_cache_counts counts = moe_expert_cache_count(expert_cache);
    assert_int_equal(counts.hits + counts.misses, wanted);
    assert_int_equal(counts.cpu_experts, device.left_to_cpu);
    if (cpu_experts != MOE_CPU_EXPERTS_AUTO)
        assert_int_equal(counts.cpu_experts > 0,
                         device_slots && cpu_experts == MOE_CPU_EXPERTS_ALL);
    moe_expert_cache_destroy(expert_cache);
    moe_reader_close(setup.reader);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        moe_unmap_pages(setup.memory[tier], bytes[tier]);
}

static void every_expert_arrives_once_and_whole(void **state) {
    (void)state;
    const char *path = lay_out_file();
    const size_t host[] = {TOP_K, 11, SIZE_MAX}, on_device[] = {0, TOP_K, 17, SIZE_MAX};
    for (size_t h = 0; h < MOE_COUNT(host); h++)
        for (size_t d = 0; d < MOE_COUNT(on_device); d++)
            for (moe_cpu_experts mode = 0; mode <= (d ? MOE_CPU_EXPERTS_ALL : 0); mode++)
                exercise(path, host[h], on_device[d], 1, mode);
    assert_true(device.resident_layers > 0);
}

// Beyond its first 64 MiB, a small cache passes over the slots that have not been touched yet.
static void experts_arrive_while_the_cache_grows(void **state) {
    (void)state;
    exercise(lay_out_file(), 38, 0, 40, MOE_CPU_EXPERTS_OFF);
}

typedef struct {
    moe_expert_cache *cache;
    char *memory;
    size_t least, bytes;
    atomic_bool stopping;
} squeezer;

static void *squeeze(void *context) {
    squeezer *self = context;
    for (uint64_t seed = 1; !self->stopping; usleep(100)) {
        char *end = self->memory + self->least + random_bits(&seed) % (self->bytes - self->least);
        moe_expert_cache_resize(self->cache, MOE_TIER_HOST, end);
        moe_expert_cache_release(self->cache, end, self->memory + self->bytes);
    }
    return NULL;
}

// Released pages read as zeros, so an expert that lost any would show.
static void another_thread_takes_memory_back_in_mid_step(void **state) {
    (void)state;
    const char *path = lay_out_file();
    const size_t sizes[LAYERS] = {0, MOE_MIB, MOE_MIB, MOE_MIB};
    moe_error error = {0};
    squeezer other = {.least = TOP_K * MOE_MIB, .bytes = 16 * MOE_MIB};
    other.memory = moe_map_pages(other.bytes);
    moe_io_queues queues = MOE_IO_QUEUES_INITIALIZER;
    moe_expert_cache_setup setup = {
        moe_reader_open(&queues, &path, 1, MOE_IO_AUTO, &error),
        expert_locations,
        {{sizes, LAYERS, EXPERTS, TOP_K, SIZE_MAX, .room = other.bytes}},
        .memory = {other.memory}};
    other.cache = moe_expert_cache_create(&setup, &error);
    assert_no_error(&error);

    moe_expert_cache_request(other.cache, 1, (uint32_t[EXPERTS]){1, 1}, 1);
    assert_int_equal(moe_expert_cache_unfilled(other.cache), 2 * MOE_MIB);
    for (moe_lease leases[MOE_MAX_LEASES]; moe_expert_cache_take(other.cache, leases, &error);)
        continue;
    assert_int_equal(moe_expert_cache_unfilled(other.cache), 0);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, squeeze, &other), 0);
    for (uint64_t step = 0, seed = 1; step < 12; step++) {
        for (size_t layer = 1; layer < LAYERS; layer++)
            run_layer(other.cache, layer, false, &seed);
        moe_expert_cache_settle(other.cache);
    }
    other.stopping = true;
    pthread_join(thread, NULL);
    moe_expert_cache_resize(other.cache, MOE_TIER_HOST, other.memory);
    assert_true(moe_expert_cache_release(other.cache, other.memory, other.memory + other.bytes));
    assert_int_equal(moe_resident_bytes_of(other.memory, other.bytes), 0);
    moe_expert_cache_destroy(other.cache);
    moe_reader_close(setup.reader);
    moe_unmap_pages(other.memory, other.bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_expert_arrives_once_and_whole),
        cmocka_unit_test(experts_arrive_while_the_cache_grows),
        cmocka_unit_test(another_thread_takes_memory_back_in_mid_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
