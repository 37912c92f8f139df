#include "support/testing.h"

#include "kv/heap.h"

static char *floor_of(const moe_state_heap *heap) {
    return heap->top - heap->depth * heap->unit;
}

static void blocks_stay_high_and_the_floor_follows_them(void **state) {
    (void)state;
    static char memory[1000];
    moe_state_heap heap;
    moe_error error = {0};
    assert_true(moe_state_heap_init(&heap, memory + 1000, 100, 6, &error));
    char *first = moe_state_heap_take(&heap, 100), *wide = moe_state_heap_take(&heap, 250);
    char *last = moe_state_heap_take(&heap, 1);
    assert_ptr_equal(first, memory + 900);
    assert_ptr_equal(wide, memory + 600);
    assert_ptr_equal(floor_of(&heap), last);
    assert_null(moe_state_heap_take(&heap, 101));

    moe_state_heap_give(&heap, wide, 250);
    assert_ptr_equal(floor_of(&heap), memory + 500);
    assert_ptr_equal(moe_state_heap_take(&heap, 200), memory + 700);
    moe_state_heap_give(&heap, last, 1);
    assert_ptr_equal(floor_of(&heap), memory + 700);
    moe_state_heap_free(&heap);
}

static void no_block_lies_in_two_segments(void **state) {
    (void)state;
    static char memory[1000];
    moe_error error = {0};
    moe_state_heap heap;
    assert_true(moe_state_heap_init(&heap, memory + 1000, 100, 10, &error));
    heap.bottom = memory;
    heap.segment_bytes = 256;
    assert_null(moe_state_heap_take(&heap, 300));
    assert_ptr_equal(moe_state_heap_take(&heap, 200), memory + 800);
    assert_ptr_equal(moe_state_heap_take(&heap, 200), memory + 300);
    assert_ptr_equal(moe_state_heap_take(&heap, 100), memory + 600);
    assert_ptr_equal(moe_state_heap_take(&heap, 200), memory);
    assert_null(moe_state_heap_take(&heap, 100));
    moe_state_heap_free(&heap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_block_lies_in_two_segments),
        cmocka_unit_test(blocks_stay_high_and_the_floor_follows_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
