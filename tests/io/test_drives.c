// Reads are shared among simulated drives by their speeds.
#include "support/testing.h"

#include "io/queue.h"

enum { PIECE = 512 << 10, WINDOW = 8 << 20, BURSTS = 200 };

// The bytes a second that two drives give, when each burst of reads waits for the one before it.
static double rate_together(const double rates[2], size_t burst_pieces) {
    moe_reader reader = {.drive_count = 2};
    double now = 0, next_landing[2] = {0};
    for (size_t burst = 0; burst < BURSTS; burst++)
        for (size_t waiting = burst_pieces; waiting || reader.bytes_under_way;) {
            moe_drive *drive =
                waiting ? moe_choose_drive(&reader, PIECE, (waiting - 1) * PIECE, WINDOW) : NULL;
            if (drive) {
                if (!drive->bytes_under_way)
                    next_landing[drive - reader.drives] =
                        now + PIECE / rates[drive - reader.drives];
                moe_drive_begin(drive, PIECE, now);
                reader.bytes_under_way += PIECE;
                waiting--;
                continue;
            }
            size_t first = !reader.drives[0].bytes_under_way ||
                           (reader.drives[1].bytes_under_way && next_landing[1] < next_landing[0]);
            assert_int_not_equal(reader.drives[first].bytes_under_way, 0);
            now = next_landing[first];
            next_landing[first] += PIECE / rates[first];
            moe_drive_end(&reader.drives[first], PIECE, now);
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(unequal_drives_add_up),
                                       cmocka_unit_test(a_very_slow_drive_holds_nothing_up)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
