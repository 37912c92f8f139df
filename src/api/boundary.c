#include "api/boundary.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "base/size_text.h"

_Static_assert((int)MOE_FAULT_CANCELLED == (int)MOE_ERROR_CANCELLED,
               "faults and statuses are listed in the same order");

bool moe_conclude(const moe_fault *fault, moe_error *error) {
    if (error) {
        error->status = (moe_status)fault->kind;
        snprintf(error->message, sizeof error->message, "%s", fault->message);
    }
    return !moe_failed(fault);
}

char *moe_conclude_text(moe_buffer *text, size_t *length, moe_fault *fault, moe_error *error) {
    moe_buffer_text(text, "");
    if (text->failed)
        moe_fail_memory(fault);
    if (!moe_conclude(fault, error))
        moe_buffer_free(text);
    if (length)
        *length = text->length;
    return text->data;
}

moe_progress moe_progress_of(const moe_watcher *watcher) {
    return watcher ? (moe_progress){watcher->report, watcher->user} : (moe_progress){0};
}

bool moe_accept(void *ours, size_t our_size, const void *theirs, const char *type,
                moe_fault *fault) {
    memset(ours, 0, our_size);
    if (!theirs)
        return true;
    size_t their_size = *(const size_t *)theirs;
    if (their_size < sizeof(size_t))
        return moe_fail(fault, MOE_FAULT_ARGUMENT, "the size field of %s is not set", type);
    memcpy(ours, theirs, moe_min(our_size, their_size));
    return true;
}

const char *moe_version(void) {
    return MOE_VERSION_TEXT;
}

void moe_free(void *memory) {
    free(memory);
}

bool moe_parse_size(const char *text, size_t *bytes) {
    return moe_size_parse(text, bytes);
}

const char *moe_format_size(size_t bytes, char text[24]) {
    moe_size_text size = moe_size_format(bytes);
    return memcpy(text, size.text, sizeof size.text);
}

bool moe_prepare_json(char *text, size_t length, const char *name, moe_error *error) {
    moe_fault fault = {0};
    moe_json_prepare(text, length, name, &fault);
    return moe_conclude(&fault, error);
}
