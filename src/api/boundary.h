// The API boundary: taking a caller's structs, and handing back results and errors.
#pragma once

#include "base/buffer.h"
#include "base/progress.h"
#include "moestream.h"

// Hands the error to the caller, and tells whether all went well.
bool moe_conclude(const moe_error *failure, moe_error *error);

// Copies a struct that begins with its size, and refuses any other size. NULL gives zeros.
bool moe_accept(void *ours, size_t size, const void *theirs, const char *name, moe_error *failure);
#define MOE_ACCEPT(ours, theirs, failure) moe_accept(ours, sizeof *(ours), theirs, #theirs, failure)

// The buffer's text, now the caller's to free, or NULL after any failure.
char *moe_conclude_text(moe_buffer *text, size_t *length, moe_error *failure, moe_error *error);
