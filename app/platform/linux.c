#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../platform.h"

void keep_heap_small(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}

pid_t parent_of(pid_t process) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%ld/stat", (long)process);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    // The name in brackets is followed by a letter for the state, then the parent.
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && strlen(name_end) > 3 ? (pid_t)strtol(name_end + 3, NULL, 10) : 0;
}

bool peer_has_left(int socket) {
    struct pollfd watch = {socket, POLLRDHUP, 0};
    return poll(&watch, 1, 0) > 0;
}

static ssize_t write_to(void *cookie, const char *bytes, size_t length) {
    const stream_writer *writer = cookie;
    return writer->write(writer->context, bytes, length) ? (ssize_t)length : 0;
}

FILE *open_stream(stream_writer *writer) {
    return fopencookie(writer, "w", (cookie_io_functions_t){.write = write_to});
}
