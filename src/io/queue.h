// The reader's inside: a queue that cuts reads into pieces, for whichever driver moves them.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "io/file_watch.h"
#include "io/reader.h"

enum { MOE_MAX_PIECES = 64, MOE_PREAD_THREADS = 8 }; // the latter for each drive

typedef struct {
    const char *path;
    int fd;
    bool direct;
    bool compressible; // and so cached, however it is read
    moe_file_watch watch;
} moe_open_file;

// One copy of the files, which is taken to have a drive to itself.
typedef struct {
    moe_open_file *files;
    bool dropped;
    size_t bytes_under_way;
    double bytes, seconds; // that it has read lately, and took over them
    double since;          // its last landing, or the end of its last rest
} moe_drive;

typedef struct {
    moe_read *read;
    size_t range;
    moe_drive *drive;
    moe_range whole, rest; // the latter is still to arrive
} moe_read_chunk;

typedef struct {
    moe_read *first, *last;
    size_t bytes; // of its reads, whole
} moe_read_list;

struct moe_reader {
    moe_drive drives[MOE_MAX_DRIVES];
    size_t drive_count, file_count;
    moe_error note;                // why a drive was dropped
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
    pthread_t threads[MOE_MAX_DRIVES * MOE_PREAD_THREADS];
    size_t thread_count;
};

static inline const moe_open_file *moe_piece_file(const moe_read_chunk *piece) {
    return &piece->drive->files[piece->rest.file];
}

// drives.c: which drive reads what. All need the lock.
// For a piece of `bytes` with `backlog` more behind it, where the fastest drive may have `window`
// under way. NULL if it should wait; never with a window of SIZE_MAX.
moe_drive *moe_choose_drive(moe_reader *reader, size_t bytes, size_t backlog, size_t window);
void moe_drive_begin(moe_drive *drive, size_t bytes, double now);
void moe_drive_end(moe_drive *drive, size_t bytes, double now);
// False for the last, which is kept.
bool moe_drop_drive(moe_reader *reader, moe_drive *drive, const moe_error *why);

// Both need the lock. `take` is false if nothing should start now.
bool moe_queue_take(moe_reader *reader, moe_read_chunk *piece);
// Takes the result of reading `piece->rest`: a count, or minus errno. False if more must be read.
bool moe_queue_land(moe_reader *reader, moe_read_chunk *piece, ssize_t result);

// Each driver starts its threads, and returns 0 or an errno.
int moe_pread_start(moe_reader *reader);
int moe_uring_start(moe_reader *reader);
void moe_uring_wake(struct moe_uring *uring);
void moe_uring_free(struct moe_uring *uring);
