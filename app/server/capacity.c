#include "capacity.h"

// Uploads may stall, so together they get only one part in so many.
enum { UPLOAD_SHARE = 4 };

void capacity_init(capacity *self, size_t memory) {
    *self = (capacity){.memory = memory};
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->heavy_work, NULL);
}

void capacity_destroy(capacity *self) {
    pthread_mutex_destroy(&self->lock);
    pthread_mutex_destroy(&self->heavy_work);
}

static size_t upload_bytes(claim part) {
    return part.uploading ? part.bytes : 0;
}

bool capacity_claim(capacity *self, claim *held, claim wanted, problem *why) {
    char size[24];
    if (wanted.bytes > self->memory)
        return refuse(why, MHD_HTTP_CONTENT_TOO_LARGE,
                      "the request needs more than the %s kept for requests; send less, or raise "
                      "--max-body",
                      moe_format_size(self->memory, size));
    pthread_mutex_lock(&self->lock);
    size_t total = self->claimed - held->bytes + wanted.bytes;
    size_t uploading = self->uploading - upload_bytes(*held) + upload_bytes(wanted);
    bool fits = total <= self->memory && uploading <= self->memory / UPLOAD_SHARE;
    if (fits) {
        self->claimed = total;
        self->uploading = uploading;
        *held = wanted;
    }
    pthread_mutex_unlock(&self->lock);
    return fits || refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
                          "other requests are using the %s kept for them; try again, or raise "
                          "--max-body",
                          moe_format_size(self->memory, size));
}
