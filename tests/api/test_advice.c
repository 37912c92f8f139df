#include "support/testing.h"

#include <string.h>

#include "api/advice.h"

static const size_t GIB = (size_t)1 << 30;

static moe_checkup sound_machine(void) {
    return (moe_checkup){.isa = "avx2",
                         .cores = 8,
                         .memory = 32 * GIB,
                         .memory_available = 28 * GIB,
                         .huge_pages = "on",
                         .medium = "disk",
                         .io = "io_uring",
                         .disk_rate = 3e9,
                         .gpu_note = "this build has no CUDA"};
}

// `words` are in the only piece of advice, or NULL for none.
static void assert_advice(const moe_checkup *found, const char *words) {
    moe_advice advice;
    moe_advise(found, &advice);
    assert_int_equal(advice.count, words != NULL);
    if (words && !strstr(advice.text[0], words))
        fail_msg("'%s' is not in: %s", words, advice.text[0]);
}

#define ASSERT_ADVICE(words, ...)            \
    do {                                     \
        moe_checkup found = sound_machine(); \
        __VA_ARGS__;                         \
        assert_advice(&found, words);        \
    } while (0)

static void each_hindrance_has_its_remedy(void **state) {
    (void)state;
    ASSERT_ADVICE("AVX2", found.isa = "scalar");
    ASSERT_ADVICE("NVMe", found.disk_rate = 0.5e9);
    ASSERT_ADVICE("local SSD", found.medium = "network", found.disk_rate = 0.1e9);
    ASSERT_ADVICE("lives in RAM", found.medium = "memory", found.io = "buffered");
    ASSERT_ADVICE("direct I/O", found.io = "buffered");
    ASSERT_ADVICE("io_uring", found.io = "pread", found.uring_forbidden = true);
    ASSERT_ADVICE("has no CUDA", found.gpu_driver = true);
    ASSERT_ADVICE("4.00G of the 32.00G", found.memory_limit = found.memory_available = 4 * GIB);
    ASSERT_ADVICE("They hold 24.00G", found.memory_available = 8 * GIB);
    ASSERT_ADVICE("madvise", found.huge_pages = "off");
    ASSERT_ADVICE("--cpus", found.core_limit = 8);
}

static void what_cannot_help_is_not_advised(void **state) {
    (void)state;
    ASSERT_ADVICE(NULL, found.io = "pread", found.huge_pages = "absent");
    ASSERT_ADVICE(NULL, found.io = NULL, found.disk_rate = 0);
    ASSERT_ADVICE(NULL, found.memory_limit = 31 * GIB, found.core_limit = 16);
    ASSERT_ADVICE(NULL, found.gpu = "a GPU", found.gpu_driver = true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_hindrance_has_its_remedy),
        cmocka_unit_test(what_cannot_help_is_not_advised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
