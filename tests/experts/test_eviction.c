// The eviction rule, on made-up routing and on traces of real models.
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "experts/slots.h"

enum { MOST_LAYERS = 48, MOST_EXPERTS = 256 };

typedef struct {
    size_t layer_bytes[MOST_LAYERS];
    moe_usage usage;
    moe_slots slots;
    char memory[MOST_LAYERS * MOST_EXPERTS];
    size_t hits, wanted;
} cache;

static cache *open_looped_cache(size_t layers, size_t experts, size_t top_k, size_t slots,
                                moe_layer_loop loop) {
    cache *self = calloc(1, sizeof *self);
    for (size_t i = 0; i < layers; i++)
        self->layer_bytes[i] = 1;
    moe_error error = {0};
    moe_slot_plan plan = {self->layer_bytes, layers, experts, top_k, slots, .room = SIZE_MAX};
    assert_true(moe_usage_init(&self->usage, layers, experts, loop, &error));
    assert_true(moe_slots_init(&self->slots, &plan, self->memory, &self->usage, &error));
    return self;
}

static cache *open_cache(size_t layers, size_t experts, size_t top_k, size_t slots) {
    return open_looped_cache(layers, experts, top_k, slots, (moe_layer_loop){0});
}

static double close_cache(cache *self) {
    double percent = 100.0 * (double)self->hits / (double)self->wanted;
    moe_slots_free(&self->slots);
    moe_usage_free(&self->usage);
    free(self);
    return percent;
}

// As the store does: what is there is leased first, and a window of misses is in transit at once.
static void run_layer(cache *self, size_t layer, const uint32_t *counts, size_t rows) {
    size_t experts = self->usage.experts, held = 0, released = 0;
    size_t window = moe_slots_window(&self->slots, 1);
    moe_slot *leased[MOST_EXPERTS];
    bool missing[MOST_EXPERTS];
    moe_usage_record(&self->usage, layer, counts, rows);
    for (size_t e = 0; e < experts; e++) {
        moe_slot *slot = counts[e] ? moe_slots_find(&self->slots, layer * experts + e) : NULL;
        missing[e] = counts[e] && !slot;
        self->wanted += counts[e] > 0;
        self->hits += slot != NULL;
        if (slot)
            (leased[held++] = slot)->leases++;
    }
    for (size_t e = 0; e < experts; e++) {
        while (rows > 1 && held - released >= window)
            leased[released++]->leases--;
        if (missing[e])
            assert_non_null(leased[held++] = moe_slots_claim(&self->slots, layer * experts + e, 1));
    }
    while (released < held)
        leased[released++]->leases--;
}

// Every token picks experts 0 to picks - 1 of every layer.
static void repeat_token(cache *self, size_t top_k, size_t tokens) {
    uint32_t counts[MOST_EXPERTS] = {0};
    for (size_t e = 0; e < top_k; e++)
        counts[e] = 1;
    self->hits = self->wanted = 0;
    for (size_t i = 0; i < tokens * self->usage.layers; i++)
        run_layer(self, i % self->usage.layers, counts, 1);
}

static void a_cache_smaller_than_a_token_still_hits(void **state) {
    (void)state;
    // LRU would never hit. At best, all slots but one layer's do: 36 of 80.
    cache *self = open_cache(20, 16, 4, 40);
    repeat_token(self, 4, 2);
    repeat_token(self, 4, 50);
    assert_true(close_cache(self) >= 45);
}

static void a_long_prefill_leaves_the_hot_experts(void **state) {
    (void)state;
    cache *self = open_cache(12, 64, 4, 96);
    repeat_token(self, 4, 100);
    uint32_t uniform[MOST_EXPERTS];
    for (size_t e = 0; e < MOST_EXPERTS; e++)
        uniform[e] = 2048 * 4 / 64;
    for (size_t i = 0; i < (size_t)16 * 12; i++)
        run_layer(self, i % 12, uniform, 2048);
    repeat_token(self, 4, 1);
    assert_int_equal(self->hits, 48);
    close_cache(self);
}

static void use_counts_outlive_the_process(void **state) {
    (void)state;
    cache *first = open_cache(3, 8, 2, 6), *second = open_cache(3, 8, 2, 6);
    repeat_token(first, 2, 10);
    moe_usage_save(&first->usage, scratch_path("usage"));
    moe_usage_load(&second->usage, scratch_text("damaged", "not floats"));
    assert_true(moe_usage_wait(&second->usage, 9) > 1e6);
    moe_usage_load(&second->usage, scratch_path("usage"));
    assert_true(moe_usage_wait(&second->usage, 9) < 2);
    assert_true(moe_usage_wait(&second->usage, 10) > 1e6);
    close_cache(first);
    close_cache(second);
}

// Each pick is made again in the next iteration with a chance of `overlap`; else routing is
// uniform.
static double looped_hit_rate(bool knows_the_loop, size_t slots, double overlap) {
    enum { LAYERS = 24, EXPERTS = 128, TOP_K = 8, TOKENS = 30 };
    const moe_layer_loop loop = {6, 18, 3};
    cache *self = open_looped_cache(LAYERS, EXPERTS, TOP_K, slots,
                                    knows_the_loop ? loop : (moe_layer_loop){0});
    unsigned short seed[3] = {1, 2, 3};
    uint32_t counts[LAYERS][EXPERTS] = {0};
    for (size_t token = 0; token < TOKENS; token++)
        for (size_t layer = 0, iteration = 0; layer < LAYERS;
             moe_loop_advance(loop, &layer, &iteration)) {
            size_t picked = 0;
            for (size_t e = 0; e < EXPERTS; e++)
                picked += counts[layer][e] &= iteration && erand48(seed) < overlap;
            for (uint32_t *count; picked < TOP_K; *count = 1)
                picked += !*(count = &counts[layer][nrand48(seed) % EXPERTS]);
            self->usage.iteration = iteration;
            run_layer(self, layer, counts[layer], 1);
        }
    return close_cache(self);
}

static void a_loop_finds_its_experts_again(void **state) {
    (void)state;
    // Half of all picks come in later iterations, so the repeats are worth 50% of the overlap.
    for (size_t slots = 120; slots <= 960; slots *= 2)
        for (int overlap = 0; overlap <= 100; overlap += 50) {
            double percent = looped_hit_rate(true, slots, overlap / 100.0);
            double blind = looped_hit_rate(false, slots, overlap / 100.0);
            print_message("%zu slots, overlap %d%%: %.1f%% (blind to the loop %.1f%%)\n", slots,
                          overlap, percent, blind);
            assert_true(percent >= 0.5 * overlap - 1 && percent >= blind - 1);
        }
}

typedef struct {
    const char *file;
    size_t layers, experts, top_k;
    double lru[4], lfu[4]; // published with the traces, in percent
} trace;

// Calls run_layer whenever a layer's picks are complete.
static void replay(const trace *known, cache *self) {
    FILE *file = fopen(shared_path(known->file), "r");
    uint32_t counts[MOST_EXPERTS] = {0};
    size_t picked = 0;
    bool csv = strstr(known->file, ".csv");
    for (char line[8192]; fgets(line, sizeof line, file);) {
        size_t phase, expert;
        char *at = csv ? NULL : strchr(line, '[');
        bool more = csv && sscanf(line, "%*d,%zu,%*d,%*d,%*d,%zu", &phase, &expert) == 2 && phase;
        while (more || (at && (at = strpbrk(at, "0123456789")))) {
            counts[more ? expert : strtoul(at, &at, 10)] = 1;
            more = false;
            if (++picked % known->top_k)
                continue;
            run_layer(self, (picked / known->top_k - 1) % known->layers, counts, 1);
            memset(counts, 0, sizeof counts);
        }
    }
    fclose(file);
}

static void real_traces_hit_as_often_as_lru_and_lfu(void **state) {
    (void)state;
    static const double shares[] = {0.03, 0.10, 0.25, 0.50};
    static const trace traces[] = {
        {"traces/trace_kimi_300.jsonl", 26, 256, 8, {0, 54, 73, 87}, {30, 50, 72, 88}},
        {"traces/trace_olmoe_299.jsonl", 16, 64, 8, {0, 0, 56, 78}, {14, 31, 53, 77}},
        {"traces/qwen.route.csv", 48, 128, 6, {0, 50, 82, 92}, {27, 53, 81, 92}},
    };
    double lead = 0;
    for (const trace *known = traces; known < traces + MOE_COUNT(traces); known++)
        for (size_t i = 0; i < MOE_COUNT(shares); i++) {
            shared_path(known->file);
            size_t slots = (size_t)(shares[i] * (double)(known->layers * known->experts));
            cache *self = open_cache(known->layers, known->experts, known->top_k, slots);
            replay(known, self);
            double percent = close_cache(self);
            double better = known->lru[i] > known->lfu[i] ? known->lru[i] : known->lfu[i];
            print_message("%s at %2.0f%%: %.1f%% (LRU %.0f, LFU %.0f)\n", known->file,
                          100 * shares[i], percent, known->lru[i], known->lfu[i]);
            assert_true(percent >= better - 1);
            lead += percent - better;
        }
    assert_true(lead > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_smaller_than_a_token_still_hits),
        cmocka_unit_test(a_long_prefill_leaves_the_hot_experts),
        cmocka_unit_test(use_counts_outlive_the_process),
        cmocka_unit_test(a_loop_finds_its_experts_again),
        cmocka_unit_test(real_traces_hit_as_often_as_lru_and_lfu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
