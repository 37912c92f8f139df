// The program's own calls that differ between systems; the library has its own.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>
#include <time.h>

// Writes out a file's pages, and takes them from the page cache. Sets errno when it fails.
bool evict_file(int fd);

// Keeps each thread's heap from holding on to the most that it has ever had.
void keep_heap_small(void);
// Hands freed heap memory back to the system.
void trim_heap(void);

// 0 where it is unknown.
pid_t parent_of(pid_t process);

// Whether the other end has closed a socket. Never waits.
bool peer_has_left(int socket);

static inline double steady_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// A condition that is awaited until a time on CLOCK_MONOTONIC. The wait is false once that passes.
void steady_cond_init(pthread_cond_t *condition);
bool steady_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock, struct timespec until);
