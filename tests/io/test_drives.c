// Reads are shared among simulated drives by their speeds.
#include "support/testing.h"

#include "io/queue.h"

enum { PIECE = 512 << 10, WINDOW = 8 << 20, BURSTS = 200 };

// The bytes a second that two drives give, when each burst of reads waits for the one before it.
static double rate_together(const double rates[2], size_t burst_pieces) {
    moe_drive drives[2] = {0};
    moe_reader reader = {.copies = {{.drive = drives}, {.drive = drives + 1}}, .copy_count = 2};
    double now = 0, next_landing[2] = {0};
    for (size_t burst = 0; burst < BURSTS; burst++)
        for (size_t waiting = burst_pieces; waiting || reader.bytes_under_way;) {
            const moe_file_copy *copy =
                waiting ? moe_choose_copy(&reader, PIECE, (waiting - 1) * PIECE, WINDOW, now)
                        : NULL;
            if (copy) {
                moe_drive *drive = copy->drive;
                if (!drive->bytes_under_way)
                    next_landing[drive - drives] = now + PIECE / rates[drive - drives];
                moe_drive_begin(drive, PIECE, now);
                reader.bytes_under_way += PIECE;
                waiting--;
                continue;
            }
            size_t first = !drives[0].bytes_under_way ||
                           (drives[1].bytes_under_way && next_landing[1] < next_landing[0]);
            assert_int_not_equal(drives[first].bytes_under_way, 0);
            now = next_landing[first];
            next_landing[first] += PIECE / rates[first];
            moe_drive_end(&drives[first], PIECE, now);
            reader.bytes_under_way -= PIECE;
        }
    return (double)(BURSTS * burst_pieces * PIECE) / now;
}

static void unequal_drives_add_up(void **state) {
    (void)state;
    static const double rates[][2] = {{3e9, 3e9}, {3e9, 0.5e9}, {0.5e9, 3e9}, {7e9, 2e9}};
    for (size_t i = 0; i < MOE_COUNT(rates); i++)
        for (size_t pieces = 24; pieces < 1000; pieces *= 5)
            assert_true(rate_together(rates[i], pieces) > 0.9 * (rates[i][0] + rates[i][1]));
}

static void a_very_slow_drive_holds_nothing_up(void **state) {
    (void)state;
    assert_true(rate_together((double[]){3e9, 0.05e9}, 24) > 0.85 * 3e9);
}

static void a_drive_that_stalled_is_tried_again(void **state) {
    (void)state;
    moe_drive drives[] = {{.bytes = 3e9, .seconds = 1, .since = 1},
                          {.bytes = 1e6, .seconds = 1, .since = 0.5}};
    moe_reader reader = {.copies = {{.drive = drives}, {.drive = drives + 1}}, .copy_count = 2};
    assert_ptr_equal(moe_choose_copy(&reader, PIECE, 0, WINDOW, 1.2), reader.copies);
    assert_ptr_equal(moe_choose_copy(&reader, PIECE, 0, WINDOW, 1.6), reader.copies + 1);
}

// A queue without a driver: the test takes the pieces, and lands them in order.
static void models_on_one_drive_take_turns(void **state) {
    (void)state;
    enum { UNDER_WAY = 32, EXPERT = 2 << 20 };
    moe_drive drive = {0};
    moe_open_file file = {.direct = true};
    moe_io_queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};
    moe_reader models[3];
    for (size_t i = 0; i < MOE_COUNT(models); i++)
        models[i] = (moe_reader){.queue = &queue,
                                 .next = i < 2 ? &models[i + 1] : NULL,
                                 .copies = {{&file, .drive = &drive}},
                                 .copy_count = 1,
                                 .finished = PTHREAD_COND_INITIALIZER};
    queue.readers = models;
    char *memory = moe_map_pages(256 * MOE_MIB);
    moe_read load = {.ranges = {{.bytes = 256 * MOE_MIB, .to = memory}}, .count = 1};
    moe_read expert = {.ranges = {{.bytes = EXPERT, .to = memory}}, .count = 1}, prefetch = expert;
    moe_reader_submit(&models[0], &load, true);
    moe_reader_submit(&models[1], &prefetch, false);
    moe_read_piece pieces[UNDER_WAY];
    size_t taken = 0, landed = 0, landed_before_expert = 0;
    for (; !moe_read_done(&prefetch); landed++) {
        while (moe_queue_take(&queue, &pieces[taken % UNDER_WAY]))
            assert_true(pieces[taken++ % UNDER_WAY].read != &prefetch || !load.queued);
        if (!landed)
            moe_reader_submit(&models[2], &expert, true);
        landed_before_expert += !moe_read_done(&expert);
        assert_true(landed < taken);
        moe_read_piece *piece = &pieces[landed % UNDER_WAY];
        assert_true(moe_queue_land(piece, (ssize_t)piece->rest.bytes));
    }
    // It waits for the 32 MiB that had been started, and not for the rest of the load.
    assert_int_equal(landed_before_expert, 17);
    assert_int_equal(landed, 128 + 2);
    moe_unmap_pages(memory, 256 * MOE_MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(unequal_drives_add_up),
                                       cmocka_unit_test(a_drive_that_stalled_is_tried_again),
                                       cmocka_unit_test(models_on_one_drive_take_turns),
                                       cmocka_unit_test(a_very_slow_drive_holds_nothing_up)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
