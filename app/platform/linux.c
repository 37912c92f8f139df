#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#include "../platform.h"

bool evict_file(int fd) {
    if (fdatasync(fd) != 0)
        return false;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

void keep_heap_small(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}

void trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

bool peer_has_left(int socket) {
    struct pollfd watch = {socket, POLLRDHUP, 0};
    return poll(&watch, 1, 0) > 0;
}

void steady_cond_init(pthread_cond_t *condition) {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &steady);
    pthread_condattr_destroy(&steady);
}

bool steady_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock, struct timespec until) {
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}
