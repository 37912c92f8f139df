// Stands in for the driver on a system without io_uring.
#include <errno.h>

#include "io/queue.h"

int moe_uring_start(moe_io_queue *queue) {
    (void)queue;
    return ENOSYS;
}

void moe_uring_wake(struct moe_uring *uring) {
    (void)uring;
}

void moe_uring_free(struct moe_uring *uring) {
    (void)uring;
}
