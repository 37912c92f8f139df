// Reads from a model's files that run beside the computation and bypass the page cache.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/file_stamp.h"
#include "base/numbers.h"
#include "base/platform.h"

typedef enum {
    MOE_IO_AUTO, // io_uring, or where that is forbidden, pread
    MOE_IO_URING,
    MOE_IO_PREAD,
    MOE_IO_BUFFERED, // what the others fall to on a file system that refuses direct reads
} moe_io_method;

// `offset` and `to` are multiples of MOE_DIRECT_ALIGNMENT, and `to` has room for `bytes` rounded
// up to one.
typedef struct {
    size_t file;
    uint64_t offset;
    size_t bytes;
    void *to;
} moe_range;

// The range that holds `bytes` from `offset` on; they will lie at offset % MOE_DIRECT_ALIGNMENT.
static inline moe_range moe_range_around(size_t file, uint64_t offset, size_t bytes) {
    size_t lead = offset % MOE_DIRECT_ALIGNMENT;
    return (moe_range){file, offset - lead, lead + bytes, NULL};
}

static inline size_t moe_range_room(moe_range range) {
    return moe_round_up(range.bytes, MOE_DIRECT_ALIGNMENT);
}

enum { MOE_READ_RANGES = 15 };

// The caller fills in the ranges, and keeps the read in place until it is done.
typedef struct moe_read {
    moe_range ranges[MOE_READ_RANGES];
    size_t count;

    // The reader's own.
    struct moe_read *previous, *next;
    size_t range, range_done; // how far pieces have been handed out
    size_t pieces;            // under way
    size_t error_range;
    int code;
    unsigned copies; // a bit for each that a piece was read from
    bool queued, urgent;
    bool arrived, sound; // whole and unchanged; and with nothing left to inspect
    atomic_bool done;
} moe_read;

// The readers that are opened on one of these take turns at each drive, and share the threads that
// feed it. It holds nothing while none is open.
typedef struct {
    pthread_mutex_t lock;
    struct moe_io_queue *uring, *pread;
} moe_io_queues;

#define MOE_IO_QUEUES_INITIALIZER \
    { .lock = PTHREAD_MUTEX_INITIALIZER }

typedef struct moe_reader moe_reader;

// The strings must outlive the reader.
moe_reader *moe_reader_open(moe_io_queues *queues, const char *const *paths, size_t count,
                            moe_io_method method, moe_error *error);
// No read may be under way.
void moe_reader_close(moe_reader *reader);

enum { MOE_MAX_DRIVES = 8 };

// Takes over the files of `mirror`, which are copies of the reader's on another drive, and closes
// it. Each piece of a read then goes where it will finish first. A copy that fails or changes is
// dropped while another is left. Neither reader may have a read under way.
bool moe_reader_add_mirror(moe_reader *reader, moe_reader *mirror, moe_error *error);
bool moe_reader_is_mirrored(const moe_reader *reader);
// Why a copy was dropped, once.
void moe_reader_take_note(moe_reader *reader, moe_error *note);

// Of the descriptor that is read, as it was when it was opened.
moe_file_stamp moe_reader_stamp(const moe_reader *reader, size_t file);

// Sees the reads that it wants once they have arrived whole, on the thread that waits for them, and
// may fail them.
typedef struct {
    bool (*wants)(void *context, const moe_read *read);
    bool (*inspect)(void *context, const moe_read *read, moe_error *error);
    void *context;
} moe_read_inspector;
void moe_reader_set_inspector(moe_reader *reader, moe_read_inspector inspector);

// "io_uring", "pread" or "buffered".
const char *moe_reader_method(const moe_reader *reader);
uint64_t moe_reader_bytes(const moe_reader *reader);
// How long it has had something under way, up to the last time that it had nothing.
double moe_reader_busy_seconds(moe_reader *reader);

// A reader's reads are served in order, the urgent ones first. The others start only when the disk
// would otherwise be idle.
void moe_reader_submit(moe_reader *reader, moe_read *read, bool urgent);
void moe_reader_hurry(moe_reader *reader, moe_read *read);

// Drops what has not been started, and tells whether there was any. If so the read fails, and is
// done as soon as the rest has landed.
bool moe_reader_cancel(moe_reader *reader, moe_read *read);

static inline bool moe_read_done(moe_read *read) {
    return atomic_load(&read->done);
}

// Waits until the read is done, and tells whether every byte arrived, from files that have not
// been written to since they were opened.
bool moe_reader_wait_unchecked(moe_reader *reader, moe_read *read, moe_error *error);
// The same, and whether the inspector passes it.
bool moe_reader_wait(moe_reader *reader, moe_read *read, moe_error *error);
