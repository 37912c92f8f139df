// The I/O queue that readers share: it cuts their reads into pieces, for whichever driver moves
// them.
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

typedef struct moe_drive {
    uint64_t device;
    size_t copies; // that lie on it
    size_t bytes_under_way;
    double bytes, seconds; // that it has read lately, and took over them
    double since;          // its last landing, or the end of its last rest
    struct moe_drive *next;
} moe_drive;

// One copy of a model's files.
typedef struct {
    moe_open_file *files;
    moe_drive *drive;
    bool dropped;
} moe_file_copy;

typedef struct {
    moe_reader *reader;
    moe_read *read;
    size_t range;
    moe_file_copy *copy;
    moe_range whole, rest; // the latter is still to arrive
} moe_read_piece;

typedef struct {
    moe_read *first, *last;
    size_t bytes; // of its reads, whole
} moe_read_list;

typedef struct moe_io_queue {
    pthread_mutex_t lock; // guards its readers' lists and counts, their reads, and the drives
    pthread_cond_t work;
    moe_reader *readers; // the one whose turn it is first
    moe_drive *drives;
    bool closing;

    struct moe_uring *uring; // NULL with the pread driver
    pthread_t threads[MOE_MAX_DRIVES * MOE_PREAD_THREADS];
    size_t thread_count;
} moe_io_queue;

struct moe_reader {
    moe_io_queues *queues;
    moe_io_queue *queue;
    moe_reader *next;

    moe_file_copy copies[MOE_MAX_DRIVES];
    size_t copy_count, file_count;
    moe_error note; // why a copy was dropped
    moe_read_inspector inspector;

    pthread_cond_t finished;
    moe_read_list waiting[2]; // by urgency
    size_t bytes_under_way;
    double busy_seconds, busy_since;
    atomic_uint_fast64_t bytes_read;
};

static inline const moe_open_file *moe_piece_file(const moe_read_piece *piece) {
    return &piece->copy->files[piece->rest.file];
}

// queues.c: a queue's life, from its first reader to its last.
// Adds a reader that has one copy to the queue of one driver. Returns 0 or an errno.
int moe_queue_join(moe_reader *reader, bool uring);
// Gives a reader that has joined one more copy, whose files it then owns. Returns 0 or an errno.
int moe_queue_add_copy(moe_reader *reader, moe_open_file *files);
void moe_queue_leave(moe_reader *reader);

// drives.c: which drive reads what. All need the lock.
// For a piece of `bytes` with `backlog` more behind it, where the fastest drive may have `window`
// under way. NULL if it should wait; never with a window of SIZE_MAX.
moe_file_copy *moe_choose_copy(moe_reader *reader, size_t bytes, size_t backlog, size_t window,
                               double now);
void moe_drive_begin(moe_drive *drive, size_t bytes, double now);
void moe_drive_end(moe_drive *drive, size_t bytes, double now);
// False for the last, which is kept.
bool moe_drop_copy(moe_reader *reader, moe_file_copy *copy, const moe_error *why);

// Both need the lock. `take` is false if nothing should start now.
bool moe_queue_take(moe_io_queue *queue, moe_read_piece *piece);
// Takes the result of reading `piece->rest`: a count, or minus errno. False if more must be read.
bool moe_queue_land(moe_read_piece *piece, ssize_t result);

// Each driver starts the threads that it lacks, and returns 0 or an errno.
int moe_pread_start(moe_io_queue *queue, size_t drives);
int moe_uring_start(moe_io_queue *queue);
void moe_uring_wake(struct moe_uring *uring);
void moe_uring_free(struct moe_uring *uring);
