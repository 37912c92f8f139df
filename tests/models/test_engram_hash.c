// The published model's Engram numbers, as NumPy 2.4 and other ports give them.
#include "models/deepseek_v41/engram_hash.h"
#include "support/testing.h"

static const moe_engram_config FLASH = {.tables = 2,
                                        .layers = {1, 14},
                                        .longest = 4,
                                        .heads = 8,
                                        .least_rows = 16000000,
                                        .classes = 99092};

static const uint32_t CLASSES[2][4] = {{0, 2, 2, 2}, {99091, 1234, 56789, 7}};

static const struct {
    uint64_t multipliers[4], first_prime, last_prime, rows;
    uint64_t columns[2][3]; // 0, 8 and 23
} KNOWN[] = {
    {{76632096046245, 4839876093313, 35959672319349, 73987337458391},
     16000057,
     16000463,
     384006168,
     {{5702652, 131476717, 380066193}, {7841506, 136701401, 370300911}}},
    {{67716810739261, 51510806800915, 30921347202721, 82619226485591},
     16000477,
     16000889,
     384016682,
     {{14361964, 132225184, 372375971}, {3315102, 141250085, 373145504}}},
};

static void known_answers(void **state) {
    (void)state;
    for (size_t table = 0; table < FLASH.tables; table++) {
        moe_engram_hash hash;
        moe_engram_hash_init(&hash, &FLASH, table);
        assert_memory_equal(hash.multipliers, KNOWN[table].multipliers, sizeof KNOWN->multipliers);
        assert_int_equal(hash.primes[0], KNOWN[table].first_prime);
        assert_int_equal(hash.primes[23], KNOWN[table].last_prime);
        assert_int_equal(hash.rows, KNOWN[table].rows);
        for (size_t i = 0; i < 2; i++) {
            uint64_t rows[24];
            moe_engram_rows(&hash, CLASSES[i], rows);
            assert_int_equal(rows[0], KNOWN[table].columns[i][0]);
            assert_int_equal(rows[8], KNOWN[table].columns[i][1]);
            assert_int_equal(rows[23], KNOWN[table].columns[i][2]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(known_answers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
