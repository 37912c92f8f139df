// Jinja as transformers sets it up for chat templates: sandboxed, with trim_blocks, lstrip_blocks
// and loop controls. What is not implemented is refused by name, never approximated.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

enum {
    MOE_TEMPLATE_MAX_SOURCE = 1 << 20, // bytes
    MOE_TEMPLATE_MAX_MEMORY = 256 << 20,
    MOE_TEMPLATE_MAX_STEPS = 64 << 20, // a step is a node, an item, or a few bytes of text
    MOE_TEMPLATE_MAX_DEPTH = 600,      // of syntax, calls and values together
};

// The bytes that a rendering may take: `fixed`, and `factor` times the size of its variables.
typedef struct {
    size_t fixed, factor;
} moe_template_allowance;

#define MOE_TEMPLATE_AMPLE ((moe_template_allowance){32 << 20, 256})
// For a process with a memory budget. Models' templates take 64 KiB, and up to 13 times their
// input.
#define MOE_TEMPLATE_FRUGAL ((moe_template_allowance){2 << 20, 16})

// Never changes once compiled, so any number of threads may render it.
typedef struct moe_template moe_template;

// Messages from both begin with "line N: ".
moe_template *moe_template_compile(const char *source, size_t length, moe_error *error);

// Appends to `text`. The error is MOE_ERROR_ARGUMENT if the template called raise_exception,
// MOE_ERROR_INPUT where Python would throw, and MOE_ERROR_UNSUPPORTED for a feature or a limit.
bool moe_template_render(const moe_template *template, json_object *variables,
                         moe_template_allowance allowance, moe_buffer *text, moe_error *error);

void moe_template_free(moe_template *template);
