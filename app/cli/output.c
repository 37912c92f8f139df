#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool output_check(output *self, bool ok) {
    if (!ok && !self->error)
        self->error = errno ? errno : EIO;
    return !self->error;
}

static const char *destination(const output *self) {
    return self->target ? self->target : self->path;
}

static int open_partial(output *self, mode_t mode) {
    char *partial;
    if (asprintf(&partial, "%s.%ld.tmp", destination(self), (long)getpid()) < 0)
        return -1;
    self->partial = partial;
    unlink(partial); // of a killed process that had this id
    return open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

bool output_open(output *self, const char *path, mode_t mode) {
    *self = (output){.path = path, .target = realpath(path, NULL)};
    if (!output_check(self, self->target || errno == ENOENT))
        return false;
    struct stat status;
    bool direct = lstat(destination(self), &status) == 0 && !S_ISREG(status.st_mode);
    int file = direct ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode)
                      : open_partial(self, mode);
    if (!output_check(self, file >= 0 && (self->stream = fdopen(file, "wb"))) && file >= 0)
        close(file);
    return !self->error;
}

bool output_close(output *self, bool keep) {
    if (self->stream && self->partial && keep)
        output_check(self, fflush(self->stream) == 0 && fsync(fileno(self->stream)) == 0);
    if (self->stream)
        output_check(self, fclose(self->stream) == 0);
    if (self->partial && !(keep && !self->error &&
                           output_check(self, rename(self->partial, destination(self)) == 0)))
        unlink(self->partial);
    free(self->partial);
    free(self->target);
    return !self->error;
}
