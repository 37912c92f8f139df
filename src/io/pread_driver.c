// Moves pieces with blocking reads on a few threads.
#include <errno.h>
#include <unistd.h>

#include "io/queue.h"

static ssize_t read_rest(const moe_read_chunk *piece) {
    moe_range rest = piece->rest;
    // After a short buffered read the rest starts within a block; its room still ends with one.
    size_t room = moe_round_up(rest.offset + rest.bytes, MOE_DIRECT_ALIGNMENT) - rest.offset;
    ssize_t count = pread(moe_piece_file(piece)->fd, rest.to, room, (off_t)rest.offset);
    return count < 0 ? -errno : count;
}

static void *serve(void *argument) {
    moe_reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->closing) {
        moe_read_chunk piece;
        if (!moe_queue_take(reader, &piece)) {
            pthread_cond_wait(&reader->work, &reader->lock);
            continue;
        }
        // Each thread that finds work wakes the next, so no more wake than are needed.
        pthread_cond_signal(&reader->work);
        ssize_t result;
        do {
            pthread_mutex_unlock(&reader->lock);
            result = read_rest(&piece);
            pthread_mutex_lock(&reader->lock);
        } while (!moe_queue_land(reader, &piece, result));
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

int moe_pread_start(moe_reader *reader) {
    for (; reader->thread_count < reader->drive_count * MOE_PREAD_THREADS; reader->thread_count++) {
        int code = pthread_create(&reader->threads[reader->thread_count], NULL, serve, reader);
        if (code)
            return code;
    }
    return 0;
}
