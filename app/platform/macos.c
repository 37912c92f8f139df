#include <errno.h>
#include <libproc.h>
#include <sys/socket.h>

#include "../platform.h"

// The heap here belongs to no thread, and large blocks are mapped one by one.
void keep_heap_small(void) {
}

pid_t parent_of(pid_t process) {
    struct proc_bsdshortinfo info;
    int size = proc_pidinfo(process, PROC_PIDT_SHORTBSDINFO, 0, &info, sizeof info);
    return size == sizeof info ? (pid_t)info.pbsi_ppid : 0;
}

bool peer_has_left(int socket) {
    char byte;
    ssize_t count = recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
}

static int write_to(void *cookie, const char *bytes, int length) {
    const stream_writer *writer = cookie;
    return writer->write(writer->context, bytes, (size_t)length) ? length : -1;
}

FILE *open_stream(stream_writer *writer) {
    return fwopen(writer, write_to);
}
