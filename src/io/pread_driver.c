// Moves pieces with blocking reads on a few threads.
#include <errno.h>
#include <unistd.h>

#include "io/queue.h"

static ssize_t read_rest(const moe_read_piece *piece) {
    moe_range rest = piece->rest;
    // After a short buffered read the rest starts within a block; its room still ends with one.
    size_t room = moe_round_up(rest.offset + rest.bytes, MOE_DIRECT_ALIGNMENT) - rest.offset;
    ssize_t count = pread(moe_piece_file(piece)->fd, rest.to, room, (off_t)rest.offset);
    return count < 0 ? -errno : count;
}

static void *serve(void *argument) {
    moe_io_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing) {
        moe_read_piece piece;
        if (!moe_queue_take(queue, &piece)) {
            pthread_cond_wait(&queue->work, &queue->lock);
            continue;
        }
        // Each thread that finds work wakes the next, so no more wake than are needed.
        pthread_cond_signal(&queue->work);
        ssize_t result;
        do {
            pthread_mutex_unlock(&queue->lock);
            result = read_rest(&piece);
            pthread_mutex_lock(&queue->lock);
        } while (!moe_queue_land(&piece, result));
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

int moe_pread_start(moe_io_queue *queue, size_t drives) {
    for (; queue->thread_count < moe_min(drives, MOE_MAX_DRIVES) * MOE_PREAD_THREADS;
         queue->thread_count++) {
        int code = pthread_create(&queue->threads[queue->thread_count], NULL, serve, queue);
        if (code)
            return code;
    }
    return 0;
}
