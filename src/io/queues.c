// The life of an I/O queue and of its drives, from their first reader to their last.
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "io/queue.h"

static void destroy(moe_io_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->work);
    if (queue->uring)
        moe_uring_wake(queue->uring);
    for (size_t i = 0; i < queue->thread_count; i++)
        pthread_join(queue->threads[i], NULL);
    if (queue->uring)
        moe_uring_free(queue->uring);
    pthread_cond_destroy(&queue->work);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static int create(moe_io_queue **made, bool uring) {
    moe_io_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return ENOMEM;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->work, NULL);
    int code = uring ? moe_uring_start(queue) : 0;
    if (code)
        destroy(queue);
    else
        *made = queue;
    return code;
}

// Two copies of one model are taken to lie on two drives, whatever their file systems say.
static bool reads_from(const moe_reader *reader, const moe_drive *drive) {
    for (size_t i = 0; i < reader->copy_count; i++)
        if (reader->copies[i].drive == drive)
            return true;
    return false;
}

static moe_drive *find_drive(moe_reader *reader, uint64_t device) {
    moe_drive **link = &reader->queue->drives;
    while (*link && ((*link)->device != device || reads_from(reader, *link)))
        link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof **link)))
        (*link)->device = device;
    return *link;
}

// Needs the lock of the queues, under which threads are started.
static int place(moe_reader *reader, moe_file_copy *copy) {
    moe_io_queue *queue = reader->queue;
    struct stat status;
    if (fstat(copy->files->fd, &status) != 0)
        return errno;
    pthread_mutex_lock(&queue->lock);
    if ((copy->drive = find_drive(reader, (uint64_t)status.st_dev)))
        copy->drive->copies++;
    size_t drives = 0;
    for (const moe_drive *drive = queue->drives; drive; drive = drive->next)
        drives++;
    pthread_mutex_unlock(&queue->lock);
    return !copy->drive ? ENOMEM : queue->uring ? 0 : moe_pread_start(queue, drives);
}

int moe_queue_join(moe_reader *reader, bool uring) {
    moe_io_queues *queues = reader->queues;
    moe_io_queue **queue = uring ? &queues->uring : &queues->pread;
    pthread_mutex_lock(&queues->lock);
    int code = *queue ? 0 : create(queue, uring);
    if (!code) {
        reader->queue = *queue;
        pthread_mutex_lock(&reader->queue->lock);
        reader->next = reader->queue->readers;
        reader->queue->readers = reader;
        pthread_mutex_unlock(&reader->queue->lock);
        code = place(reader, reader->copies);
    }
    pthread_mutex_unlock(&queues->lock);
    return code;
}

int moe_queue_add_copy(moe_reader *reader, moe_open_file *files) {
    moe_file_copy copy = {.files = files};
    pthread_mutex_lock(&reader->queues->lock);
    int code = place(reader, &copy);
    pthread_mutex_lock(&reader->queue->lock);
    reader->copies[reader->copy_count++] = copy;
    for (size_t i = 0; !code && i < reader->copy_count; i++) // all start out alike
        reader->copies[i].drive->bytes = reader->copies[i].drive->seconds = 0;
    pthread_mutex_unlock(&reader->queue->lock);
    pthread_mutex_unlock(&reader->queues->lock);
    return code;
}

static void forget(moe_io_queue *queue, const moe_reader *reader) {
    moe_reader **turn = &queue->readers;
    while (*turn != reader)
        turn = &(*turn)->next;
    *turn = reader->next;
    for (moe_drive **link = &queue->drives, *drive; (drive = *link);) {
        if (reads_from(reader, drive) && !--drive->copies) {
            *link = drive->next;
            free(drive);
        } else {
            link = &drive->next;
        }
    }
}

void moe_queue_leave(moe_reader *reader) {
    moe_io_queues *queues = reader->queues;
    moe_io_queue *queue = reader->queue;
    if (!queue)
        return;
    pthread_mutex_lock(&queues->lock);
    pthread_mutex_lock(&queue->lock);
    forget(queue, reader);
    bool last = !queue->readers;
    pthread_mutex_unlock(&queue->lock);
    if (last) {
        *(queue->uring ? &queues->uring : &queues->pread) = NULL;
        destroy(queue);
    }
    pthread_mutex_unlock(&queues->lock);
    reader->queue = NULL;
}
