// Error handling: the library never prints or exits, it fills in a moe_error.
#pragma once

#include "moestream/status.h"

typedef moe_error moe_fault;
typedef moe_status moe_fault_kind;
#define MOE_FAULT_NONE MOE_OK
#define MOE_FAULT_ARGUMENT MOE_ERROR_ARGUMENT
#define MOE_FAULT_INPUT MOE_ERROR_INPUT
#define MOE_FAULT_UNSUPPORTED MOE_ERROR_UNSUPPORTED
#define MOE_FAULT_IO MOE_ERROR_IO
#define MOE_FAULT_NETWORK MOE_ERROR_NETWORK
#define MOE_FAULT_MEMORY MOE_ERROR_MEMORY
#define MOE_FAULT_DEVICE MOE_ERROR_DEVICE
#define MOE_FAULT_CANCELLED MOE_ERROR_CANCELLED

// Keeps the first failure, since later ones are its consequences.
void moe_fault_record(moe_fault *fault, moe_fault_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Puts "context: " before the message of a recorded failure.
void moe_fault_prefix(moe_fault *fault, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline bool moe_false(void) {
    return false;
}

// Both are false, for `return moe_fail(...)`; macros, so that static analysis sees as much.
#define moe_fail(fault, ...) (moe_fault_record(fault, __VA_ARGS__), moe_false())
#define moe_fail_memory(fault)        \
    moe_fail(fault, MOE_FAULT_MEMORY, \
             "out of memory; close other programs or lower moe_options.memory")

static inline bool moe_failed(const moe_fault *fault) {
    return fault->status != MOE_FAULT_NONE;
}
