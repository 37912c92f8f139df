// Translation between the public header's types and the library's own.
#pragma once

#include "base/buffer.h"
#include "base/progress.h"
#include "moestream.h"

// Hands the fault to the caller, and tells whether all went well.
bool moe_conclude(const moe_fault *fault, moe_error *error);

moe_progress moe_progress_of(const moe_watcher *watcher);

// Copies a struct that begins with its size over a zeroed one, which may be a later version's.
bool moe_accept(void *ours, size_t our_size, const void *theirs, const char *type,
                moe_fault *fault);
#define MOE_ACCEPT(ours, theirs, fault) moe_accept(ours, sizeof *(ours), theirs, #theirs, fault)

// The buffer's text, now the caller's to free, or NULL after any failure.
char *moe_conclude_text(moe_buffer *text, size_t *length, moe_fault *fault, moe_error *error);
