// The calls that differ between systems and that only the program needs. See also base/platform.h.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

// Keeps each thread's heap from holding on to the most that it has ever had.
void keep_heap_small(void);

// 0 where it is unknown.
pid_t parent_of(pid_t process);

// Whether the other end has closed a socket. Never waits.
bool peer_has_left(int socket);

typedef struct {
    bool (*write)(void *context, const char *bytes, size_t length); // sets errno when it fails
    void *context;
} stream_writer;

// A stream that hands what is written to `writer`, which must outlast it. NULL without memory.
FILE *open_stream(stream_writer *writer);
