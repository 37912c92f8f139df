// Writes a float32 matrix, row by row, in NumPy's format 1.0.
#pragma once

#include "output.h"

typedef struct {
    output out; // to close
    size_t unsynced;
} npy_file;

bool npy_open(npy_file *npy, const char *path, size_t rows, size_t cols);
bool npy_append(npy_file *npy, const float *row, size_t cols);
