// Error handling: the library never prints or exits, it fills in a moe_error.
#pragma once

#include "moestream/status.h"

// Keeps the first failure, since later ones are its consequences.
void moe_error_record(moe_error *error, moe_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Puts "context: " before the message of a recorded failure.
void moe_error_prefix(moe_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline bool moe_false(void) {
    return false;
}

// Both are false, for `return moe_fail(...)`; macros, so that static analysis sees as much.
#define moe_fail(error, ...) (moe_error_record(error, __VA_ARGS__), moe_false())
#define moe_fail_memory(error)        \
    moe_fail(error, MOE_ERROR_MEMORY, \
             "out of memory; close other programs or lower moe_options.memory")

static inline bool moe_failed(const moe_error *error) {
    return error->status != MOE_OK;
}
