#include "large_body.h"

#include "base/json_scan.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "served_model.h"

// A byte of base64 lies in the body, its JSON and the chat's text, and twice more in the library.
// Each of those grows by doubling.
enum { MEMORY_PER_IMAGE_BYTE = 8 };

size_t largest_body(server *owner) {
    model_set *set = &owner->models;
    bool images = false;
    pthread_mutex_lock(&set->lock);
    for (const served_model *model = set->models; model; model = model->next)
        images |= !model->examined || model->info.takes_images;
    pthread_mutex_unlock(&set->lock);
    return owner->settings->max_body + (images ? owner->settings->max_image_bytes : 0);
}

static bool any_is_loaded(model_set *set) {
    bool loaded = false;
    pthread_mutex_lock(&set->lock);
    for (const served_model *model = set->models; model; model = model->next)
        loaded |= model->state == LOADED;
    pthread_mutex_unlock(&set->lock);
    return loaded;
}

// A model that loads later finds the body among the process's own memory.
static bool borrow(exchange *self, size_t bytes) {
    model_set *set = &self->server->models;
    if (bytes <= self->borrowed || !any_is_loaded(set))
        return true;
    self->borrowed += moe_borrow_memory(bytes - self->borrowed);
    return self->borrowed >= bytes ||
           refuse(&self->why, MHD_HTTP_CONTENT_TOO_LARGE,
                  "the budget cannot spare the memory for these images; send fewer or smaller "
                  "ones, or raise --memory");
}

bool borrow_for_upload(exchange *self, size_t length) {
    return length <= self->server->settings->max_body ||
           borrow(self, 2 * moe_round_up(length, 4 * MOE_MIB));
}

bool borrow_for_images(exchange *self) {
    const moe_buffer *body = &self->received;
    size_t limit = self->server->settings->max_body;
    if (body->length <= limit)
        return true;
    size_t images = moe_base64_bytes(body->data, body->length);
    if (body->length - images > limit)
        return refuse(&self->why, MHD_HTTP_CONTENT_TOO_LARGE,
                      "the body is larger than the limit of %zu bytes, even without any images; "
                      "send less, or raise --max-body",
                      limit);
    self->large = true;
    return borrow(self, images * MEMORY_PER_IMAGE_BYTE);
}

void repay_for_images(exchange *self) {
    if (!self->borrowed)
        return;
    moe_trim_heap();
    moe_return_memory(self->borrowed);
    self->borrowed = 0;
}
