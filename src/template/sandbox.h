// What bounds a compilation or a rendering. All its memory is in one arena, so a failure at any
// depth can leave by longjmp, as the Python exception that it stands for would.
#pragma once

#include <setjmp.h>

#include "base/arena.h"
#include "template/template.h"

typedef struct {
    moe_arena *arena;
    moe_error *error;
    moe_template_allowance allowance;
    size_t steps, depth;
    size_t input;  // its size in bytes, on which the limit on memory depends
    unsigned line; // of the template, for messages
    jmp_buf exit;
} sandbox;

// Runs `job` in the C locale. False if it threw.
bool moe_sandbox_run(moe_arena *arena, moe_template_allowance allowance,
                     void (*job)(sandbox *, void *), void *argument, moe_error *error);

_Noreturn void moe_sandbox_throw(sandbox *box, moe_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// An error that jinja2 has too, and something that it can do and this engine cannot.
#define sandbox_error(box, ...) moe_sandbox_throw(box, MOE_ERROR_INPUT, __VA_ARGS__)
#define sandbox_refuse(box, ...) \
    moe_sandbox_throw(box, MOE_ERROR_UNSUPPORTED, "moestream does not support " __VA_ARGS__)

void *moe_sandbox_alloc(sandbox *box, size_t count, size_t size) __attribute__((returns_nonnull));
void moe_sandbox_spend(sandbox *box, size_t steps);

// Around every recursion.
void moe_sandbox_enter(sandbox *box);
static inline void sandbox_leave(sandbox *box) {
    box->depth--;
}
