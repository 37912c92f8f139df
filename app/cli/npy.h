// Writes a float32 matrix, row by row, in NumPy's format 1.0. The file appears only when whole.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    const char *path;
    char *partial; // NULL where the path is a pipe or a device, which is written directly
    FILE *file;
    size_t unsynced;
    int error;
} npy_file;

// After a failure, `error` holds the errno.
bool npy_open(npy_file *npy, const char *path, size_t rows, size_t cols);
bool npy_append(npy_file *npy, const float *row, size_t cols);
bool npy_close(npy_file *npy, bool keep);
