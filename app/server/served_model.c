#include "served_model.h"

#include <sys/stat.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "infill.h"
#include "redaction.h"

// To parse a large vocabulary, and the headers of a hundred thousand tensors.
enum { OPENING_BYTES = 192 << 20 };

size_t experts_held(const served_model *self, const moe_activity *now, unsigned memory) {
    size_t count = 0;
    for (size_t i = 0; i < self->plan->layers * now->experts_per_layer; i++)
        count += (now->experts[i] & memory) != 0;
    return count;
}

size_t bytes_held(const served_model *self, const moe_activity *now, unsigned memory) {
    const moe_plan *plan = self->plan;
    const moe_memory_use *use = memory == MOE_IN_RAM ? plan->ram : plan->vram;
    if (!use)
        return 0;
    size_t expert = plan->expert_bytes / moe_max(plan->experts, 1);
    return use->weights + use->scratch + experts_held(self, now, memory) * expert +
           (memory == MOE_IN_RAM ? now->ram_state_bytes + now->prompt_cache_bytes
                                 : now->vram_state_bytes);
}

size_t take_loan(model_set *self, size_t bytes) {
    self->loans++;
    return moe_borrow_memory(bytes);
}

void repay_loan(model_set *self, size_t borrowed) {
    moe_trim_heap();
    moe_return_memory(borrowed);
    self->loans--;
}

// A template, mirrors and a cluster are the sole model's, and not for those that are pulled later.
static bool is_sole(const served_model *self) {
    return self == sole_model(self->set);
}

static bool describe(served_model *self, moe_model *handle, moe_error *error) {
    const server_settings *settings = self->set->settings;
    moe_model_info *info = moe_model_describe(handle, error);
    if (!info)
        return false;
    bool infills = can_infill(handle);
    moe_sampling sampling = settings->sampling_of(settings->user, handle);
    struct stat status;
    bool dated = self->named && stat(moe_model_path(handle), &status) == 0;
    pthread_mutex_lock(&self->set->lock);
    self->modified = dated ? status.st_mtime : self->modified;
    self->info = *info;
    self->infills = infills;
    self->sampling = sampling;
    self->context = settings->options.context ? settings->options.context : info->trained_context;
    self->examined = self->runs = true;
    pthread_mutex_unlock(&self->set->lock);
    moe_free(info);
    return true;
}

static moe_model *open_described(served_model *self, const moe_watcher *watcher, moe_error *error) {
    const char *template = is_sole(self) ? self->set->settings->chat_template : NULL;
    moe_model *handle = moe_model_open(self->source, MOE_FOR_RUNNING, watcher, error);
    if (handle)
        moe_limit_image_tokens(handle, self->set->settings->image_tokens);
    if (handle && !redact_path(moe_model_path(handle)))
        *error = (moe_error){MOE_ERROR_MEMORY, "out of memory"};
    else if (handle && (!template || moe_use_chat_template(handle, template, error)) &&
             describe(self, handle, error))
        return handle;
    moe_model_close(handle);
    // Any other cause may have gone by the next try.
    if (error->status == MOE_ERROR_INPUT || error->status == MOE_ERROR_UNSUPPORTED) {
        pthread_mutex_lock(&self->set->lock);
        self->examined = true;
        self->runs = false;
        pthread_mutex_unlock(&self->set->lock);
    }
    return NULL;
}

static bool is_described(served_model *self) {
    pthread_mutex_lock(&self->set->lock);
    bool described = self->examined && self->runs;
    pthread_mutex_unlock(&self->set->lock);
    return described;
}

static bool decline_download(void *user, const char *what, uint64_t done, uint64_t total) {
    (void)user, (void)what, (void)done, (void)total;
    return false;
}

bool examine_model(served_model *self, const moe_watcher *watcher, moe_error *error) {
    if (is_described(self))
        return true;
    pthread_mutex_lock(&self->set->opening);
    bool described = is_described(self);
    if (!described) {
        size_t borrowed = take_loan(self->set, OPENING_BYTES);
        moe_model *handle =
            open_described(self, watcher ? watcher : &(moe_watcher){decline_download, NULL}, error);
        if (!handle && !watcher && error->status == MOE_ERROR_CANCELLED)
            *error = (moe_error){MOE_ERROR_NETWORK,
                                 "it has not been downloaded; a request for a reply does that"};
        described = handle;
        moe_model_close(handle);
        repay_loan(self->set, borrowed);
    }
    pthread_mutex_unlock(&self->set->opening);
    return described;
}

static moe_options options_for(served_model *self, bool (*on_shortage)(void *model)) {
    moe_options options = self->set->settings->options;
    options.on_shortage = on_shortage;
    options.user = self;
    if (!is_sole(self))
        options.mirror_count = 0;
    return options;
}

bool load_model(served_model *self, bool (*on_shortage)(void *model), const moe_watcher *watcher,
                moe_error *error) {
    pthread_mutex_lock(&self->set->opening);
    size_t borrowed = take_loan(self->set, OPENING_BYTES);
    moe_model *handle = open_described(self, watcher, error);
    repay_loan(self->set, borrowed); // the plan counts what stays of it
    pthread_mutex_unlock(&self->set->opening);
    moe_options options = options_for(self, on_shortage);
    const moe_plan *plan = handle ? moe_model_load(handle, &options, watcher, error) : NULL;
    if (!plan) {
        moe_model_close(handle);
        moe_trim_heap();
        return false;
    }
    pthread_mutex_lock(&self->set->lock);
    self->handle = handle;
    self->plan = plan;
    self->context = plan->context;
    pthread_mutex_unlock(&self->set->lock);
    return true;
}

void unload_model(served_model *self) {
    moe_model_close(self->handle);
    self->handle = NULL;
    self->plan = NULL;
    moe_trim_heap();
}
