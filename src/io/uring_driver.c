// Moves pieces through io_uring, on one thread that keeps the disk fed however long an op takes.
#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "io/queue.h"

struct moe_uring {
    struct io_uring ring;
    int doorbell; // an eventfd, on which the ring always has a read waiting
    uint64_t rings;
    moe_read_piece pieces[MOE_MAX_PIECES];
    moe_read_piece *spare[MOE_MAX_PIECES];
    size_t spare_count;
};

// The ring has an entry for every piece and the doorbell, so getting one cannot fail.
static void prepare(struct moe_uring *uring, int fd, moe_range range, size_t bytes, void *tag) {
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    io_uring_prep_read(entry, fd, range.to, (unsigned)bytes, range.offset);
    io_uring_sqe_set_data(entry, tag);
}

static void prepare_doorbell(struct moe_uring *uring) {
    prepare(uring, uring->doorbell, (moe_range){.to = &uring->rings}, sizeof uring->rings, NULL);
}

static void prepare_piece(moe_io_queue *queue, moe_read_piece *piece) {
    prepare(queue->uring, moe_piece_file(piece)->fd, piece->rest, moe_range_room(piece->rest),
            piece);
}

// False once the queue is closing and the doorbell's read has ended.
static bool exchange(moe_io_queue *queue) {
    struct moe_uring *uring = queue->uring;
    bool open = true;
    pthread_mutex_lock(&queue->lock);
    for (struct io_uring_cqe *event; io_uring_peek_cqe(&uring->ring, &event) == 0;) {
        moe_read_piece *piece = io_uring_cqe_get_data(event);
        if (piece && moe_queue_land(piece, event->res))
            uring->spare[uring->spare_count++] = piece;
        else if (piece)
            prepare_piece(queue, piece);
        else if (queue->closing)
            open = false;
        else
            prepare_doorbell(uring);
        io_uring_cqe_seen(&uring->ring, event);
    }
    while (uring->spare_count && moe_queue_take(queue, uring->spare[uring->spare_count - 1]))
        prepare_piece(queue, uring->spare[--uring->spare_count]);
    pthread_mutex_unlock(&queue->lock);
    return open;
}

static void *serve(void *argument) {
    moe_io_queue *queue = argument;
    prepare_doorbell(queue->uring);
    // What an interrupted or refused call did not submit stays in the ring for the next.
    while (exchange(queue))
        io_uring_submit_and_wait(&queue->uring->ring, 1);
    return NULL;
}

void moe_uring_wake(struct moe_uring *uring) {
    eventfd_write(uring->doorbell, 1);
}

// Kernels before 5.6 have rings but no plain read, and a sandbox may forbid entering a ring that
// it let be set up.
static int try_one_read(struct moe_uring *uring) {
    moe_uring_wake(uring);
    prepare_doorbell(uring);
    struct io_uring_cqe *event = NULL;
    int result = io_uring_submit(&uring->ring);
    if (result >= 0)
        result = io_uring_wait_cqe(&uring->ring, &event);
    if (result < 0)
        return -result;
    result = event->res;
    io_uring_cqe_seen(&uring->ring, event);
    return result < 0 ? -result : 0;
}

int moe_uring_start(moe_io_queue *queue) {
    struct moe_uring *uring = calloc(1, sizeof *uring);
    if (!uring)
        return ENOMEM;
    int code = -io_uring_queue_init(2 * MOE_MAX_PIECES, &uring->ring, 0);
    if (code) {
        free(uring);
        return code;
    }
    for (; uring->spare_count < MOE_MAX_PIECES; uring->spare_count++)
        uring->spare[uring->spare_count] = &uring->pieces[uring->spare_count];
    queue->uring = uring;
    uring->doorbell = eventfd(0, EFD_CLOEXEC);
    code = uring->doorbell < 0 ? errno : try_one_read(uring);
    if (!code)
        code = pthread_create(&queue->threads[0], NULL, serve, queue);
    if (code) {
        moe_uring_free(uring);
        queue->uring = NULL;
    }
    queue->thread_count = !code;
    return code;
}

void moe_uring_free(struct moe_uring *uring) {
    io_uring_queue_exit(&uring->ring);
    if (uring->doorbell >= 0)
        close(uring->doorbell);
    free(uring);
}
