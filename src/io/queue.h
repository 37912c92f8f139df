// The reader's inside: a queue that cuts reads into pieces, for whichever driver moves them.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "io/file_watch.h"
#include "io/reader.h"

enum { MOE_MAX_PIECES = 64, MOE_PREAD_THREADS = 8 };

typedef struct {
    const char *path;
    int fd;
    bool direct;
    moe_file_watch watch;
} moe_open_file;

typedef struct {
    moe_read *read;
    size_t range;
    size_t charge;  // what it added to bytes_under_way
    moe_range rest; // still to arrive
} moe_read_chunk;

typedef struct {
    moe_read *first, *last;
    size_t bytes; // of its reads, whole
} moe_read_list;

struct moe_reader {
    moe_open_file *files;
    size_t file_count;
    moe_read_inspector *inspector; // or NULL
    void *inspector_context;

    pthread_mutex_t lock; // guards the lists, the counts, and the reader's fields of every read
    pthread_cond_t work, finished;
    moe_read_list waiting[2]; // by urgency
    size_t bytes_under_way;
    double busy_seconds, busy_since;
    bool closing;
    atomic_uint_fast64_t bytes_read;

    struct moe_uring *uring; // NULL with the pread driver
    pthread_t threads[MOE_PREAD_THREADS];
    size_t thread_count;
};

// Both need the lock. `take` is false if nothing should start now.
bool moe_queue_take(moe_reader *reader, moe_read_chunk *piece);
// Takes the result of reading `piece->rest`: a count, or minus errno. False if more must be read.
bool moe_queue_land(moe_reader *reader, moe_read_chunk *piece, ssize_t result);

// Each driver starts its threads, and returns 0 or an errno.
int moe_pread_start(moe_reader *reader);
int moe_uring_start(moe_reader *reader);
void moe_uring_wake(struct moe_uring *uring);
void moe_uring_free(struct moe_uring *uring);
