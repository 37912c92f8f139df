#include "io/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

// A drive shares its time among all that is under way. Holding that to what keeps it busy lets
// experts land one after another, so that the first is at work while the last is still read. A
// prefetch cannot be called back once started, so even less is under way for those.
enum {
    PIECE_BYTES = 2 << 20,
    SHARED_PIECE_BYTES = 512 << 10,
    URGENT_BYTES = 8 << 20,
    IDLE_BYTES = 3 << 20
};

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

static void abandon(moe_reader *reader, moe_read *read, int code, size_t range) {
    if (!read->code) {
        read->code = code;
        read->error_range = range;
    }
    if (read->queued)
        delist(reader, read);
}

// A short tail travels with the piece before it. Shorter pieces share more evenly among drives.
static size_t next_piece_bytes(const moe_reader *reader, const moe_read *read) {
    size_t usual = reader->copy_count > 1 ? SHARED_PIECE_BYTES : PIECE_BYTES;
    size_t left = read->ranges[read->range].bytes - read->range_done;
    return left < usual + usual / 2 ? left : usual;
}

static bool others_are_urgent(const moe_reader *reader) {
    for (const moe_reader *other = reader->queue->readers; other; other = other->next)
        if (other != reader && other->waiting[true].first)
            return true;
    return false;
}

// A model that loads must not keep its drive so full that one which decodes never finds room.
static size_t window_of(const moe_reader *reader, bool urgent) {
    if (!urgent || others_are_urgent(reader))
        return urgent ? URGENT_BYTES : IDLE_BYTES;
    return moe_min(moe_max(reader->waiting[true].bytes / BACKLOG_SHARE, URGENT_BYTES), MOST_BYTES);
}

// The copy for the next piece of the first read in the list, or NULL if that should not start now.
static moe_file_copy *copy_for_next(moe_reader *reader, bool urgent) {
    const moe_read_list *list = &reader->waiting[urgent];
    const moe_read *read = list->first;
    if (!read || (!urgent && reader->waiting[true].first))
        return NULL;
    size_t bytes = next_piece_bytes(reader, read), begun = read->range_done;
    for (size_t i = 0; i < read->range; i++)
        begun += read->ranges[i].bytes;
    return moe_choose_copy(reader, bytes, list->bytes - begun - bytes, window_of(reader, urgent),
                           moe_now());
}

// Fills in whose piece is next, and from which copy. False if nothing should start now.
static bool next_to_start(const moe_io_queue *queue, moe_read_piece *piece) {
    for (int urgent = true; urgent >= false; urgent--)
        for (piece->reader = queue->readers; piece->reader; piece->reader = piece->reader->next)
            if ((piece->copy = copy_for_next(piece->reader, urgent))) {
                piece->read = piece->reader->waiting[urgent].first;
                return true;
            }
    return false;
}

static void end_turn(moe_io_queue *queue, moe_reader *reader) {
    moe_reader **link = &queue->readers;
    while (*link != reader)
        link = &(*link)->next;
    for (*link = reader->next; *link;)
        link = &(*link)->next;
    *link = reader;
    reader->next = NULL;
}

static void unlock_and_wake(moe_io_queue *queue) {
    bool startable = next_to_start(queue, &(moe_read_piece){0});
    pthread_mutex_unlock(&queue->lock);
    if (startable && queue->uring)
        moe_uring_wake(queue->uring);
    else if (startable)
        pthread_cond_signal(&queue->work);
}

static void begin_piece(moe_read_piece *piece, double now) {
    piece->rest = piece->whole;
    piece->read->copies |= 1U << (piece->copy - piece->reader->copies);
    moe_drive_begin(piece->copy->drive, piece->whole.bytes, now);
}

bool moe_queue_take(moe_io_queue *queue, moe_read_piece *piece) {
    if (!next_to_start(queue, piece))
        return false;
    moe_reader *reader = piece->reader;
    moe_read *read = piece->read;
    end_turn(queue, reader);
    moe_range range = read->ranges[read->range];
    size_t done = read->range_done, bytes = next_piece_bytes(reader, read);
    piece->range = read->range;
    piece->whole = (moe_range){range.file, range.offset + done, bytes, (char *)range.to + done};
    double now = moe_now();
    begin_piece(piece, now);
    if (!reader->bytes_under_way)
        reader->busy_since = now;
    reader->bytes_under_way += bytes;
    read->pieces++;
    read->range_done += bytes;
    if (read->range_done == range.bytes) {
        read->range_done = 0;
        if (++read->range == read->count)
            delist(reader, read);
    }
    return true;
}

static bool fail_read(moe_error *error, int code, const char *path, const moe_range *range) {
    if (code == ERROR_CUT_SHORT)
        return moe_fail(error, MOE_ERROR_IO,
                        "%s was cut short while in use, and now ends before byte %" PRIu64
                        "; restore it, and load the model again",
                        path, range->offset + range->bytes);
    return moe_fail(error, MOE_ERROR_IO, "cannot read %s at byte %" PRIu64 ": %s", path,
                    range->offset, strerror(code));
}

// Counts what has arrived. Returns an error, or 0 with `rest` at what is still to come.
static int take_bytes(moe_reader *reader, moe_read_piece *piece, size_t count) {
    const moe_open_file *file = moe_piece_file(piece);
    moe_range *rest = &piece->rest;
    atomic_fetch_add(&reader->bytes_read, count);
    size_t around = file->compressible ? MOE_COMPRESSED_EXTENT : 0,
           before = moe_min(around, rest->offset);
    if ((!file->direct || around) && count)
        moe_drop_cached(file->fd, rest->offset - before, before + count + around);
    size_t whole = count >= rest->bytes ? rest->bytes
                   : file->direct       ? moe_round_down(count, MOE_DIRECT_ALIGNMENT)
                                        : count;
    *rest = (moe_range){rest->file, rest->offset + whole, rest->bytes - whole,
                        (char *)rest->to + whole};
    return rest->bytes && !whole ? ERROR_CUT_SHORT : 0;
}

bool moe_queue_land(moe_read_piece *piece, ssize_t result) {
    moe_reader *reader = piece->reader;
    if (result == -EINTR || result == -EAGAIN)
        return false;
    int code = result < 0 ? (int)-result : take_bytes(reader, piece, (size_t)result);
    if (!code && piece->rest.bytes)
        return false;
    double now = moe_now();
    moe_drive_end(piece->copy->drive, piece->whole.bytes, now);
    if (code) {
        moe_error why = {0};
        fail_read(&why, code, moe_piece_file(piece)->path, &piece->whole);
        if (moe_drop_copy(reader, piece->copy, &why)) {
            piece->copy = moe_choose_copy(reader, piece->whole.bytes, 0, SIZE_MAX, now);
            begin_piece(piece, now);
            return false;
        }
        abandon(reader, piece->read, code, piece->range);
    }
    reader->bytes_under_way -= piece->whole.bytes;
    if (!reader->bytes_under_way)
        reader->busy_seconds += now - reader->busy_since;
    piece->read->pieces--;
    finish_if_settled(reader, piece->read);
    return true;
}

void moe_reader_submit(moe_reader *reader, moe_read *read, bool urgent) {
    read->range = read->range_done = read->pieces = 0;
    read->code = 0;
    read->copies = 0;
    read->arrived = read->sound = false;
    read->urgent = urgent;
    atomic_store(&read->done, false);
    pthread_mutex_lock(&reader->queue->lock);
    enlist(reader, read);
    unlock_and_wake(reader->queue);
}

void moe_reader_hurry(moe_reader *reader, moe_read *read) {
    pthread_mutex_lock(&reader->queue->lock);
    if (read->queued && !read->urgent) {
        delist(reader, read);
        read->urgent = true;
        enlist(reader, read);
    }
    unlock_and_wake(reader->queue);
}

bool moe_reader_cancel(moe_reader *reader, moe_read *read) {
    pthread_mutex_lock(&reader->queue->lock);
    bool dropped = read->queued;
    if (dropped) {
        abandon(reader, read, ECANCELED, 0);
        finish_if_settled(reader, read);
    }
    unlock_and_wake(reader->queue);
    return dropped;
}

// The first copy that has been written to since it was opened, or NULL.
static moe_file_copy *find_changed(moe_reader *reader, const moe_read *read, moe_error *why) {
    for (size_t copy = 0; copy < reader->copy_count; copy++)
        for (size_t i = 0; read->copies >> copy & 1 && i < read->count; i++) {
            moe_open_file *file = &reader->copies[copy].files[read->ranges[i].file];
            if ((!i || read->ranges[i].file != read->ranges[i - 1].file) &&
                !moe_file_watch_check(&file->watch, file->fd, file->path, why))
                return &reader->copies[copy];
        }
    return NULL;
}

static bool await(moe_reader *reader, moe_read *read, moe_error *error) {
    if (!moe_read_done(read)) {
        pthread_mutex_lock(&reader->queue->lock);
        while (!moe_read_done(read))
            pthread_cond_wait(&reader->finished, &reader->queue->lock);
        pthread_mutex_unlock(&reader->queue->lock);
    }
    if (!read->code)
        return true;
    const moe_range *range = &read->ranges[read->error_range];
    const moe_file_copy *last = reader->copies;
    pthread_mutex_lock(&reader->queue->lock);
    while (last->dropped)
        last++;
    pthread_mutex_unlock(&reader->queue->lock);
    return fail_read(error, read->code, last->files[range->file].path, range);
}

bool moe_reader_wait_unchecked(moe_reader *reader, moe_read *read, moe_error *error) {
    const moe_read_inspector *inspector = &reader->inspector;
    while (!read->arrived && await(reader, read, error)) {
        moe_error why = {0};
        moe_file_copy *changed = find_changed(reader, read, &why);
        if (!changed) {
            read->sound = !inspector->wants || !inspector->wants(inspector->context, read);
            return read->arrived = true;
        }
        pthread_mutex_lock(&reader->queue->lock);
        bool others = moe_drop_copy(reader, changed, &why);
        pthread_mutex_unlock(&reader->queue->lock);
        if (!others)
            return moe_fail(error, why.status, "%s", why.message);
        moe_reader_submit(reader, read, true);
    }
    return read->arrived;
}

bool moe_reader_wait(moe_reader *reader, moe_read *read, moe_error *error) {
    if (moe_reader_wait_unchecked(reader, read, error) && !read->sound)
        read->sound = reader->inspector.inspect(reader->inspector.context, read, error);
    return read->sound;
}
