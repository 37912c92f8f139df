// A file that the user names for a result. It appears only when it is whole; a link is followed,
// and a pipe or a device is written directly.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    FILE *stream;
    char *target;  // the path without links, if there is a file already
    char *partial; // NULL where it is written directly
    int error;     // the errno of the first failure
} output;

// Each is false once anything has failed. Close it in any case; a zeroed one may be closed too.
bool output_open(output *self, const char *path, mode_t mode);
// Takes the result of a call that sets errno.
bool output_check(output *self, bool ok);
bool output_close(output *self, bool keep);
