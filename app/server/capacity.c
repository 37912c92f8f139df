#include "capacity.h"

#include "../platform.h"

void capacity_init(capacity *self, size_t memory, size_t parallel, size_t max_queue) {
    *self = (capacity){.memory = memory, .parallel = parallel, .max_queue = max_queue};
    steady_cond_init(&self->moved);
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->heavy_work, NULL);
}

void capacity_destroy(capacity *self) {
    pthread_cond_destroy(&self->moved);
    pthread_mutex_destroy(&self->lock);
    pthread_mutex_destroy(&self->heavy_work);
}

bool capacity_claim(capacity *self, size_t *held, size_t wanted, problem *why) {
    char size[24];
    if (wanted > self->memory)
        return refuse(why, MHD_HTTP_CONTENT_TOO_LARGE,
                      "the request and its reply need more than the %s kept for requests; ask for "
                      "less, or raise --max-body",
                      moe_format_size(self->memory, size));
    pthread_mutex_lock(&self->lock);
    size_t total = self->claimed - *held + wanted;
    bool fits = total <= self->memory;
    if (fits) {
        self->claimed = total;
        *held = wanted;
    }
    pthread_mutex_unlock(&self->lock);
    return fits || refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
                          "other requests are using the %s kept for them; try again, or raise "
                          "--max-body",
                          moe_format_size(self->memory, size));
}

// The link that points at `mine`, or for NULL the last one, and how many stand before it.
static place **find(capacity *self, const place *mine, size_t *ahead) {
    place **link = &self->line;
    for (*ahead = 0; *link != mine; link = &(*link)->next)
        ++*ahead;
    return link;
}

bool capacity_join(capacity *self, place *mine, problem *why) {
    size_t ahead;
    pthread_mutex_lock(&self->lock);
    place **end = find(self, NULL, &ahead);
    *mine = (place){.listed = ahead < self->parallel + self->max_queue};
    if (mine->listed)
        *end = mine;
    pthread_mutex_unlock(&self->lock);
    return mine->listed ||
           refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
                  "the queue is full, with %zu running and %zu waiting; try again, or raise "
                  "--max-queue",
                  self->parallel, self->max_queue);
}

bool capacity_await(capacity *self, const place *mine, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    size_t ahead;
    pthread_mutex_lock(&self->lock);
    do
        find(self, mine, &ahead);
    while (ahead >= self->parallel && steady_cond_wait(&self->moved, &self->lock, until));
    pthread_mutex_unlock(&self->lock);
    return ahead < self->parallel;
}

void capacity_leave(capacity *self, place *mine) {
    if (!mine->listed)
        return;
    size_t ahead;
    pthread_mutex_lock(&self->lock);
    *find(self, mine, &ahead) = mine->next;
    mine->listed = false;
    pthread_cond_broadcast(&self->moved);
    pthread_mutex_unlock(&self->lock);
}

size_t capacity_queued(capacity *self) {
    size_t length;
    pthread_mutex_lock(&self->lock);
    find(self, NULL, &length);
    pthread_mutex_unlock(&self->lock);
    return length > self->parallel ? length - self->parallel : 0;
}
