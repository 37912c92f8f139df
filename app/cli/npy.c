#include "npy.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../platform.h"

enum { HEADER_BYTES = 128, MAGIC_BYTES = 10, MOST_UNSYNCED = 4 << 20 };

static bool check(npy_file *npy, bool ok) {
    if (!ok && !npy->error)
        npy->error = errno;
    return !npy->error;
}

bool npy_open(npy_file *npy, const char *path, size_t rows, size_t cols) {
    *npy = (npy_file){.path = path};
    struct stat status;
    bool special = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    char *partial = NULL;
    if (!check(npy, special || asprintf(&partial, "%s.%ld.tmp", path, (long)getpid()) >= 0))
        return false;
    npy->partial = partial;
    npy->file = fopen(special ? path : partial, "wb");
    if (!npy->file)
        return check(npy, false);
    char description[HEADER_BYTES];
    snprintf(description, sizeof description,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows, cols);
    int length = HEADER_BYTES - MAGIC_BYTES;
    return check(npy, fprintf(npy->file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, length, 0, length - 1,
                              description) == HEADER_BYTES);
}

bool npy_append(npy_file *npy, const float *row, size_t cols) {
    check(npy, fwrite(row, sizeof *row, cols, npy->file) == cols);
    npy->unsynced += cols * sizeof *row;
    // The page cache that this causes counts against the memory budget.
    if (npy->partial && npy->unsynced >= MOST_UNSYNCED) {
        check(npy, fflush(npy->file) == 0 && evict_file(fileno(npy->file)));
        npy->unsynced = 0;
    }
    return !npy->error;
}

bool npy_close(npy_file *npy, bool keep) {
    if (npy->file)
        check(npy, fclose(npy->file) == 0);
    if (npy->partial && !(keep && !npy->error && check(npy, rename(npy->partial, npy->path) == 0)))
        unlink(npy->partial);
    free(npy->partial);
    return !npy->error;
}
