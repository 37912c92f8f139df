#include "io/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

// A drive shares its time among all that is under way. Holding that to what keeps it busy lets
// experts land one after another, so that the first is at work while the last is still read. A
// prefetch cannot be called back once started, so even less is under way for those.
enum { PIECE_BYTES = 2 << 20, URGENT_BYTES = 8 << 20, IDLE_BYTES = 3 << 20 };

// With a long way to go, more is started at once: it lasts while the driver waits for a core.
enum { BACKLOG_SHARE = 3, MOST_BYTES = 32 << 20 };

enum { ERROR_CUT_SHORT = -1 };

static size_t bytes_of(const moe_read *read) {
    size_t bytes = 0;
    for (size_t i = 0; i < read->count; i++)
        bytes += read->ranges[i].bytes;
    return bytes;
}

static void enlist(moe_reader *reader, moe_read *read) {
    moe_read_list *list = &reader->waiting[read->urgent];
    read->previous = list->last;
    read->next = NULL;
    *(list->last ? &list->last->next : &list->first) = read;
    list->last = read;
    list->bytes += bytes_of(read);
    read->queued = true;
}

static void delist(moe_reader *reader, moe_read *read) {
    moe_read_list *list = &reader->waiting[read->urgent];
    *(read->previous ? &read->previous->next : &list->first) = read->next;
    *(read->next ? &read->next->previous : &list->last) = read->previous;
    list->bytes -= bytes_of(read);
    read->queued = false;
}

static void finish_if_settled(moe_reader *reader, moe_read *read) {
    if (read->queued || read->pieces)
        return;
    atomic_store(&read->done, true);
    pthread_cond_broadcast(&reader->finished);
}

static void abandon(moe_reader *reader, moe_read *read, int error, size_t range) {
    if (!read->error) {
        read->error = error;
        read->error_range = range;
    }
    if (read->queued)
        delist(reader, read);
}

static moe_read *next_to_start(const moe_reader *reader) {
    const moe_read_list *urgent = &reader->waiting[true];
    if (!urgent->first)
        return reader->bytes_under_way < IDLE_BYTES ? reader->waiting[false].first : NULL;
    size_t most = moe_min(moe_max(urgent->bytes / BACKLOG_SHARE, URGENT_BYTES), MOST_BYTES);
    return reader->bytes_under_way < most ? urgent->first : NULL;
}

static void unlock_and_wake(moe_reader *reader) {
    bool startable = next_to_start(reader);
    pthread_mutex_unlock(&reader->lock);
    if (startable && reader->uring)
        moe_uring_wake(reader->uring);
    else if (startable)
        pthread_cond_signal(&reader->work);
}

bool moe_queue_take(moe_reader *reader, moe_read_chunk *piece) {
    moe_read *read = next_to_start(reader);
    if (!read)
        return false;
    moe_range range = read->ranges[read->range];
    size_t done = read->range_done, left = range.bytes - done;
    // A short tail travels with the piece before it.
    size_t bytes = left < PIECE_BYTES + PIECE_BYTES / 2 ? left : PIECE_BYTES;
    *piece = (moe_read_chunk){read,
                              read->range,
                              bytes,
                              {range.file, range.offset + done, bytes, (char *)range.to + done}};
    if (!reader->bytes_under_way)
        reader->busy_since = moe_now();
    reader->bytes_under_way += bytes;
    read->pieces++;
    read->range_done += bytes;
    if (bytes == left) {
        read->range_done = 0;
        if (++read->range == read->count)
            delist(reader, read);
    }
    return true;
}

bool moe_queue_land(moe_reader *reader, moe_read_chunk *piece, ssize_t result) {
    if (result == -EINTR || result == -EAGAIN)
        return false;
    moe_range *rest = &piece->rest;
    if (result < 0) {
        abandon(reader, piece->read, (int)-result, piece->range);
    } else {
        const moe_open_file *file = &reader->files[rest->file];
        size_t count = (size_t)result;
        atomic_fetch_add(&reader->bytes_read, count);
        if (!file->direct && count)
            moe_drop_cached(file->fd, rest->offset, count);
        size_t whole = file->direct ? moe_round_down(count, MOE_DIRECT_ALIGNMENT) : count;
        if (count < rest->bytes && whole) {
            *rest = (moe_range){rest->file, rest->offset + whole, rest->bytes - whole,
                                (char *)rest->to + whole};
            return false;
        }
        if (count < rest->bytes)
            abandon(reader, piece->read, ERROR_CUT_SHORT, piece->range);
    }
    reader->bytes_under_way -= piece->charge;
    if (!reader->bytes_under_way)
        reader->busy_seconds += moe_now() - reader->busy_since;
    piece->read->pieces--;
    finish_if_settled(reader, piece->read);
    return true;
}

void moe_reader_submit(moe_reader *reader, moe_read *read, bool urgent) {
    read->range = read->range_done = read->pieces = 0;
    read->error = 0;
    read->urgent = urgent;
    atomic_store(&read->done, false);
    pthread_mutex_lock(&reader->lock);
    enlist(reader, read);
    unlock_and_wake(reader);
}

void moe_reader_hurry(moe_reader *reader, moe_read *read) {
    pthread_mutex_lock(&reader->lock);
    if (read->queued && !read->urgent) {
        delist(reader, read);
        read->urgent = true;
        enlist(reader, read);
    }
    unlock_and_wake(reader);
}

bool moe_reader_cancel(moe_reader *reader, moe_read *read) {
    pthread_mutex_lock(&reader->lock);
    bool dropped = read->queued;
    if (dropped) {
        abandon(reader, read, ECANCELED, 0);
        finish_if_settled(reader, read);
    }
    unlock_and_wake(reader);
    return dropped;
}

static bool is_sound(moe_reader *reader, const moe_read *read, moe_fault *fault) {
    for (size_t i = 0; i < read->count; i++) {
        moe_open_file *file = &reader->files[read->ranges[i].file];
        if ((!i || read->ranges[i].file != read->ranges[i - 1].file) &&
            !moe_file_watch_check(&file->watch, file->fd, file->path, fault))
            return false;
    }
    return !reader->inspector || reader->inspector(reader->inspector_context, read, fault);
}

bool moe_reader_wait(moe_reader *reader, moe_read *read, moe_fault *fault) {
    if (!moe_read_done(read)) {
        pthread_mutex_lock(&reader->lock);
        while (!moe_read_done(read))
            pthread_cond_wait(&reader->finished, &reader->lock);
        pthread_mutex_unlock(&reader->lock);
    }
    if (!read->error)
        return is_sound(reader, read, fault);
    const moe_range *range = &read->ranges[read->error_range];
    const char *path = reader->files[range->file].path;
    if (read->error == ERROR_CUT_SHORT)
        return moe_fail(fault, MOE_FAULT_IO,
                        "%s was cut short while in use, and now ends before byte %" PRIu64
                        "; restore it, and load the model again",
                        path, range->offset + range->bytes);
    return moe_fail(fault, MOE_FAULT_IO, "cannot read %s at byte %" PRIu64 ": %s", path,
                    range->offset, strerror(read->error));
}
