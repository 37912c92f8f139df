#include "api/boundary.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/size_text.h"

bool moe_conclude(const moe_error *failure, moe_error *error) {
    if (error)
        *error = *failure;
    return !moe_failed(failure);
}

char *moe_conclude_text(moe_buffer *text, size_t *length, moe_error *failure, moe_error *error) {
    moe_buffer_text(text, "");
    if (text->failed)
        moe_fail_memory(failure);
    if (!moe_conclude(failure, error))
        moe_buffer_free(text);
    if (length)
        *length = text->length;
    return text->data;
}

bool moe_accept(void *ours, size_t size, const void *theirs, const char *name, moe_error *failure) {
    memset(ours, 0, size);
    if (!theirs)
        return true;
    size_t their_size = *(const size_t *)theirs;
    if (their_size != size)
        return moe_fail(failure, MOE_ERROR_ARGUMENT,
                        "the size field of %s is %zu, not %zu; set it with sizeof, and build with "
                        "the header of moestream %s",
                        name, their_size, size, MOE_VERSION_TEXT);
    memcpy(ours, theirs, size);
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
    moe_error failure = {0};
    moe_json_prepare(text, length, name, &failure);
    return moe_conclude(&failure, error);
}
