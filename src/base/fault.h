// How failures travel: the library never prints or exits, it fills in a fault.
#pragma once

#include <stdbool.h>

typedef enum {
    MOE_FAULT_NONE,
    MOE_FAULT_ARGUMENT,    // the caller asked for something that makes no sense
    MOE_FAULT_INPUT,       // a model, template or prompt is damaged or at odds with itself
    MOE_FAULT_UNSUPPORTED, // well-formed, but not something moestream runs
    MOE_FAULT_IO,
    MOE_FAULT_NETWORK,
    MOE_FAULT_MEMORY,
    MOE_FAULT_DEVICE,
    MOE_FAULT_CANCELLED,
} moe_fault_kind;

typedef struct {
    moe_fault_kind kind;
    char message[1024]; // one line: the file or value at fault, then the remedy
} moe_fault;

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
#define moe_fail_memory(fault) \
    moe_fail(fault, MOE_FAULT_MEMORY, "out of memory; close other programs or lower --memory")

static inline bool moe_failed(const moe_fault *fault) {
    return fault->kind != MOE_FAULT_NONE;
}
