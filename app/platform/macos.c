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

void steady_cond_init(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

bool steady_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock, struct timespec until) {
    const long second = 1000000000;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long left = (until.tv_sec - now.tv_sec) * second + until.tv_nsec - now.tv_nsec;
    struct timespec span = {left / second, left % second};
    return left > 0 && pthread_cond_timedwait_relative_np(condition, lock, &span) == 0;
}
