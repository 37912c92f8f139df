#include "npy.h"

#include "base/platform.h"

enum { HEADER_BYTES = 128, MAGIC_BYTES = 10, MOST_UNSYNCED = 4 << 20 };

bool npy_open(npy_file *npy, const char *path, size_t rows, size_t cols) {
    npy->unsynced = 0;
    if (!output_open(&npy->out, path, 0666))
        return false;
    char description[HEADER_BYTES];
    snprintf(description, sizeof description,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows, cols);
    int length = HEADER_BYTES - MAGIC_BYTES;
    return output_check(&npy->out, fprintf(npy->out.stream, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, length,
                                           0, length - 1, description) == HEADER_BYTES);
}

bool npy_append(npy_file *npy, const float *row, size_t cols) {
    output *out = &npy->out;
    output_check(out, fwrite(row, sizeof *row, cols, out->stream) == cols);
    npy->unsynced += cols * sizeof *row;
    // The page cache that this causes counts against the memory budget.
    if (out->partial && npy->unsynced >= MOST_UNSYNCED) {
        output_check(out, fflush(out->stream) == 0 && moe_sync_data(fileno(out->stream)));
        moe_drop_cached(fileno(out->stream), 0, 0);
        npy->unsynced = 0;
    }
    return !out->error;
}
