#include "template/sandbox.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

static bool attempt(sandbox *box, void (*job)(sandbox *, void *), void *argument) {
    if (setjmp(box->exit))
        return false;
    job(box, argument);
    return true;
}

bool moe_sandbox_run(moe_arena *arena, moe_template_allowance allowance,
                     void (*job)(sandbox *, void *), void *argument, moe_error *error) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return moe_fail_memory(error);
    locale_t before = uselocale(plain);
    sandbox box = {.arena = arena, .error = error, .allowance = allowance, .line = 1};
    bool finished = attempt(&box, job, argument);
    uselocale(before);
    freelocale(plain);
    return finished;
}

void moe_sandbox_throw(sandbox *box, moe_status kind, const char *format, ...) {
    char message[sizeof box->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    moe_error_record(box->error, kind, "line %u: %s", box->line, message);
    longjmp(box->exit, 1);
}

void *moe_sandbox_alloc(sandbox *box, size_t count, size_t size) {
    size_t limit =
        moe_min(box->allowance.fixed + box->allowance.factor * box->input, MOE_TEMPLATE_MAX_MEMORY);
    if (count > limit / size || box->arena->bytes + count * size > limit)
        moe_sandbox_throw(box, MOE_ERROR_UNSUPPORTED,
                          "the template needs more than the limit of %zu MiB", limit >> 20);
    void *memory = moe_arena_alloc(box->arena, count, size);
    if (memory)
        return memory;
    moe_fail_memory(box->error);
    longjmp(box->exit, 1);
}

void moe_sandbox_spend(sandbox *box, size_t steps) {
    box->steps += steps;
    if (box->steps > MOE_TEMPLATE_MAX_STEPS)
        moe_sandbox_throw(box, MOE_ERROR_UNSUPPORTED,
                          "the template takes more than the limit of %d steps",
                          MOE_TEMPLATE_MAX_STEPS);
}

void moe_sandbox_enter(sandbox *box) {
    moe_sandbox_spend(box, 1);
    if (++box->depth > MOE_TEMPLATE_MAX_DEPTH)
        moe_sandbox_throw(box, MOE_ERROR_UNSUPPORTED,
                          "the template nests deeper than the limit of %d levels",
                          MOE_TEMPLATE_MAX_DEPTH);
}
