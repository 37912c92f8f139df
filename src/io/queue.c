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
    size_t usual = reader->drive_count > 1 ? SHARED_PIECE_BYTES : PIECE_BYTES;
    size_t left = read->ranges[read->range].bytes - read->range_done;
    return left < usual + usual / 2 ? left : usual;
}

// Returns the drive for the next piece of `*read`, or NULL if nothing should start now.
static moe_drive *next_to_start(moe_reader *reader, moe_read **read) {
    bool urgent = reader->waiting[true].first;
    const moe_read_list *list = &reader->waiting[urgent];
    if (!(*read = list->first))
        return NULL;
    size_t window = urgent ? moe_min(moe_max(list->bytes / BACKLOG_SHARE, URGENT_BYTES), MOST_BYTES)
                           : IDLE_BYTES;
    size_t bytes = next_piece_bytes(reader, *read), begun = (*read)->range_done;
    for (size_t i = 0; i < (*read)->range; i++)
        begun += (*read)->ranges[i].bytes;
    return moe_choose_drive(reader, bytes, list->bytes - begun - bytes, window);
}

static void unlock_and_wake(moe_reader *reader) {
    bool startable = next_to_start(reader, &(moe_read *){NULL});
    pthread_mutex_unlock(&reader->lock);
    if (startable && reader->uring)
        moe_uring_wake(reader->uring);
    else if (startable)
        pthread_cond_signal(&reader->work);
}

static void begin_piece(moe_reader *reader, moe_read_chunk *piece, moe_drive *drive, double now) {
    piece->drive = drive;
    piece->rest = piece->whole;
    piece->read->drives |= 1U << (drive - reader->drives);
    moe_drive_begin(drive, piece->whole.bytes, now);
}

bool moe_queue_take(moe_reader *reader, moe_read_chunk *piece) {
    moe_read *read;
    moe_drive *drive = next_to_start(reader, &read);
    if (!drive)
        return false;
    moe_range range = read->ranges[read->range];
    size_t done = read->range_done, bytes = next_piece_bytes(reader, read);
    *piece = (moe_read_chunk){
        .read = read,
        .range = read->range,
        .whole = {range.file, range.offset + done, bytes, (char *)range.to + done}};
    double now = moe_now();
    begin_piece(reader, piece, drive, now);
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
static int take_bytes(moe_reader *reader, moe_read_chunk *piece, size_t count) {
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

bool moe_queue_land(moe_reader *reader, moe_read_chunk *piece, ssize_t result) {
    if (result == -EINTR || result == -EAGAIN)
        return false;
    int code = result < 0 ? (int)-result : take_bytes(reader, piece, (size_t)result);
    if (!code && piece->rest.bytes)
        return false;
    double now = moe_now();
    moe_drive_end(piece->drive, piece->whole.bytes, now);
    if (code) {
        moe_error why = {0};
        fail_read(&why, code, moe_piece_file(piece)->path, &piece->whole);
        if (moe_drop_drive(reader, piece->drive, &why)) {
            begin_piece(reader, piece, moe_choose_drive(reader, piece->whole.bytes, 0, SIZE_MAX),
                        now);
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
    read->drives = 0;
    read->sound = false;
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

// The first drive whose copy has been written to since it was opened, or NULL.
static moe_drive *find_changed(moe_reader *reader, const moe_read *read, moe_error *why) {
    for (size_t drive = 0; drive < reader->drive_count; drive++)
        for (size_t i = 0; read->drives >> drive & 1 && i < read->count; i++) {
            moe_open_file *file = &reader->drives[drive].files[read->ranges[i].file];
            if ((!i || read->ranges[i].file != read->ranges[i - 1].file) &&
                !moe_file_watch_check(&file->watch, file->fd, file->path, why))
                return &reader->drives[drive];
        }
    return NULL;
}

static bool await(moe_reader *reader, moe_read *read, moe_error *error) {
    if (!moe_read_done(read)) {
        pthread_mutex_lock(&reader->lock);
        while (!moe_read_done(read))
            pthread_cond_wait(&reader->finished, &reader->lock);
        pthread_mutex_unlock(&reader->lock);
    }
    if (!read->code)
        return true;
    const moe_range *range = &read->ranges[read->error_range];
    const moe_drive *last = reader->drives;
    pthread_mutex_lock(&reader->lock);
    while (last->dropped)
        last++;
    pthread_mutex_unlock(&reader->lock);
    return fail_read(error, read->code, last->files[range->file].path, range);
}

bool moe_reader_wait(moe_reader *reader, moe_read *read, moe_error *error) {
    while (!read->sound && await(reader, read, error)) {
        moe_error why = {0};
        moe_drive *changed = find_changed(reader, read, &why);
        if (!changed)
            return read->sound = !reader->inspector ||
                                 reader->inspector(reader->inspector_context, read, error);
        pthread_mutex_lock(&reader->lock);
        bool others = moe_drop_drive(reader, changed, &why);
        pthread_mutex_unlock(&reader->lock);
        if (!others)
            return moe_fail(error, why.status, "%s", why.message);
        moe_reader_submit(reader, read, true);
    }
    return read->sound;
}
