// What every C test includes: cmocka, paths, scratch folders and repeatable random numbers.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

// Returned by main when nothing could run; ctest reports the program as skipped.
enum { TEST_SKIPPED = 77 };

// The paths below live until the program ends.

// A path in the checkout, such as "tests/fixtures/llama".
const char *source_path(const char *relative);

// A path in ../shared beside the checkout (or $MOESTREAM_SHARED). Skips the test if it is absent.
const char *shared_path(const char *relative);

// A path in a folder of this program's own, which is removed when it ends.
const char *scratch_path(const char *relative);

// Writes a scratch file, with its folders, and returns its path.
const char *scratch_file(const char *relative, const void *bytes, size_t length);
const char *scratch_text(const char *relative, const char *text);

// SplitMix64. Inline, since the op tests draw a great many.
static inline uint64_t random_bits(uint64_t *seed) {
    uint64_t bits = *seed += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

// In [-1, 1).
static inline float random_float(uint64_t *seed) {
    return (float)(int32_t)(random_bits(seed) >> 40) * 0x1p-23F - 1.0F;
}

#define assert_no_error(error) assert_string_equal((error)->message, "")
void assert_error_says(const moe_error *error, const char *part);
