#include "residency.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "../platform.h"
#include "base/platform.h"
#include "base/timed_wait.h"
#include "log.h"

// In seconds. A reply that is short of memory tries again after RETRY_PERIOD, so one that has not
// been heard of for SHORTAGE_LASTS has its memory. Where replies of different models each wait for
// the other's model to go, one fails after DEADLOCK_TIME.
static const double POLL_PERIOD = 0.1, RETRY_PERIOD = 0.02, SHORTAGE_LASTS = 0.25,
                    DEADLOCK_TIME = 2;

// A request whose model is not loaded, or is on its way out. It lies on its thread's stack.
typedef struct waiter {
    struct waiter *next;
    served_model *model;
    double keep_alive;
    bool answered;
    moe_error error;
} waiter;

// All that follows needs the lock, up to the functions of the header.

static void await_change(model_set *self) {
    moe_wait_at_most(&self->changed, &self->lock, POLL_PERIOD);
}

static void set_state(served_model *model, model_state state) {
    model->state = state;
    pthread_cond_broadcast(&model->set->changed);
}

static bool admit(served_model *model, double keep_alive) {
    if (model->state != LOADED || model == model->set->victim)
        return false;
    model->users++;
    model->keep_alive = isnan(keep_alive) ? model->keep_alive : keep_alive;
    return true;
}

// ---- Unloading ----

double time_left(const served_model *model) {
    if (model->set->settings->options.cluster) // its ranks load only once
        return INFINITY;
    return model->keep_alive - (model->users ? 0 : moe_now() - model->last_used);
}

static void add_cost(moe_cost *sum, const moe_cost *part) {
    sum->seconds += part->seconds;
    sum->io_wait += part->io_wait;
    sum->bytes_read += part->bytes_read;
    sum->expert_hits += part->expert_hits;
    sum->expert_misses += part->expert_misses;
    sum->vram_hits += part->vram_hits;
    sum->cpu_experts += part->cpu_experts;
}

static void unload(served_model *model) {
    model_set *set = model->set;
    moe_activity *last = moe_model_activity(model->handle, NULL);
    if (last)
        add_cost(&set->retired, last->total);
    moe_free(last);
    set_state(model, UNLOADING);
    pthread_mutex_unlock(&set->lock);
    unload_model(model);
    log_unload(model);
    pthread_mutex_lock(&set->lock);
    set->victim = set->victim == model ? NULL : set->victim;
    set->last_unload = moe_now();
    model->keep_alive = set->settings->idle;
    set_state(model, UNLOADED);
}

static served_model *due_to_unload(const model_set *self) {
    served_model *model = self->models;
    while (model && !(model->state == LOADED && !model->users &&
                      (model == self->victim || time_left(model) <= 0)))
        model = model->next;
    return model;
}

// The least recently used of the idle ones, or else the one that has been loaded longest.
static bool goes_before(const served_model *model, const served_model *other) {
    if (!model->users != !other->users)
        return !model->users;
    return model->users ? model->loaded_at < other->loaded_at : model->last_used < other->last_used;
}

static bool is_short(const served_model *model) {
    return moe_now() < model->short_until;
}

// A model whose reply waits for memory would never come to its end.
static served_model *choose_victim(const model_set *self, bool even_short) {
    served_model *chosen = NULL;
    for (served_model *model = self->models; model; model = model->next)
        if (model->state == LOADED && (even_short || !is_short(model)) &&
            (!chosen || goes_before(model, chosen)))
            chosen = model;
    return chosen;
}

// ---- Loading ----

static served_model *longest_awaited(const model_set *self) {
    for (const waiter *next = self->waiters; next; next = next->next)
        if (!next->answered && next->model->state != LOADED)
            return next->model;
    return NULL;
}

// A load outlasts its requests, which may be sent again, unless another model is waited for.
static bool is_still_wanted(const served_model *model) {
    for (const waiter *next = model->set->waiters; next; next = next->next)
        if (next->model == model)
            return true;
    return !model->set->stopping && !longest_awaited(model->set);
}

static bool watch_load(void *context, const char *what, uint64_t done, uint64_t total) {
    (void)what, (void)done, (void)total;
    served_model *model = context;
    pthread_mutex_lock(&model->set->lock);
    bool wanted = is_still_wanted(model);
    pthread_mutex_unlock(&model->set->lock);
    return wanted;
}

// An idle model goes at once. For a busy one the load gives up, and is made again when it has gone.
static bool make_way_for(served_model *model) {
    model_set *set = model->set;
    served_model *victim = set->victim = choose_victim(set, true);
    if (victim && !victim->users) {
        unload(victim);
        return true;
    }
    if (victim || !set->loans || !is_still_wanted(model))
        return false;
    await_change(set);
    return true;
}

static bool on_shortage(void *context) {
    served_model *model = context;
    pthread_mutex_lock(&model->set->lock);
    bool loading = model->state == LOADING, again = loading && make_way_for(model);
    pthread_mutex_unlock(&model->set->lock);
    return loading ? again : await_memory(model);
}

static bool load(served_model *model, const moe_watcher *watcher, moe_error *error) {
    model_set *set = model->set;
    double start = moe_now();
    set_state(model, LOADING);
    pthread_mutex_unlock(&set->lock);
    bool loaded = load_model(model, on_shortage, watcher, error);
    if (loaded && set->started)
        log_load(model, moe_now() - start);
    pthread_mutex_lock(&set->lock);
    model->loaded_at = model->last_used = moe_now();
    set->loads += loaded;
    if (!loaded) // a stop that came meanwhile is not for the next load
        model->keep_alive = set->settings->idle;
    set_state(model, loaded ? LOADED : UNLOADED);
    return loaded;
}

// All who waited become users at once, so that each load serves them before the model can go again.
static void load_for_waiters(served_model *model) {
    model_set *set = model->set;
    moe_error error;
    bool loaded = load(model, &(moe_watcher){watch_load, model}, &error);
    if (!loaded &&
        (error.status == MOE_ERROR_CANCELLED || (error.status == MOE_ERROR_MEMORY && set->victim)))
        return;
    if (!loaded)
        log_failed_load(&error);
    for (waiter *next = set->waiters; next; next = next->next)
        if (next->model == model && !next->answered) {
            next->answered = !loaded || admit(model, next->keep_alive);
            next->error = loaded ? (moe_error){0} : error;
        }
}

static bool any_is_short(const model_set *self) {
    for (const served_model *model = self->models; model; model = model->next)
        if (is_short(model))
            return true;
    return false;
}

// Replies that have begun get memory before models that are yet to load. False if there is no work.
static bool tend(model_set *self) {
    served_model *awaited = longest_awaited(self);
    bool replies_first = any_is_short(self);
    // The need may have passed, or another model have come to rest.
    if (self->victim && !replies_first)
        self->victim = awaited ? choose_victim(self, true) : NULL;
    served_model *due = due_to_unload(self);
    if (due) {
        self->victim = NULL;
        unload(due);
    } else if (awaited && !replies_first && !self->victim) {
        load_for_waiters(awaited);
    } else {
        return false;
    }
    return true;
}

static void *run_loader(void *context) {
    model_set *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping)
        if (!tend(self))
            await_change(self);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

// ---- For other threads ----

bool load_at_start(served_model *model, const moe_watcher *watcher, moe_error *error) {
    pthread_mutex_lock(&model->set->lock);
    bool loaded = load(model, watcher, error);
    pthread_mutex_unlock(&model->set->lock);
    return loaded;
}

bool residency_start(model_set *self) {
    pthread_mutex_lock(&self->lock);
    self->started = pthread_create(&self->loader, NULL, run_loader, self) == 0;
    pthread_mutex_unlock(&self->lock);
    return self->started;
}

void residency_stop(model_set *self) {
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->started)
        pthread_join(self->loader, NULL);
    for (served_model *model = self->models; model; model = model->next)
        unload_model(model);
}

bool try_acquire_model(served_model *model, double keep_alive) {
    pthread_mutex_lock(&model->set->lock);
    bool admitted = admit(model, keep_alive);
    pthread_mutex_unlock(&model->set->lock);
    return admitted;
}

static bool join_waiters(waiter *self, problem *why) {
    model_set *set = self->model->set;
    size_t ahead = 0;
    waiter **end = &set->waiters;
    for (; *end; end = &(*end)->next)
        ahead += (*end)->model == self->model;
    if (ahead >= set->settings->parallel + set->settings->max_queue)
        return refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
                      "the queue is full, with %zu waiting for the model to load; try again, or "
                      "raise --max-queue",
                      ahead);
    *end = self;
    set->waiting++;
    pthread_cond_broadcast(&set->changed);
    return true;
}

static void leave_waiters(const waiter *self) {
    waiter **link = &self->model->set->waiters;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    self->model->set->waiting--;
}

bool acquire_model(served_model *model, double keep_alive, int socket, problem *why) {
    waiter self = {.model = model, .keep_alive = keep_alive};
    pthread_mutex_lock(&model->set->lock);
    if (join_waiters(&self, why)) {
        while (!self.answered && !(self.answered = admit(model, keep_alive)) &&
               !peer_has_left(socket))
            await_change(model->set);
        leave_waiters(&self);
    }
    pthread_mutex_unlock(&model->set->lock);
    if (!self.answered)
        return refuse(why, HUNG_UP, "the client hung up");
    return !self.error.status || refuse_for_model(why, model->name, &self.error);
}

void release_model(served_model *model) {
    pthread_mutex_lock(&model->set->lock);
    model->users--;
    model->last_used = moe_now();
    pthread_cond_broadcast(&model->set->changed);
    pthread_mutex_unlock(&model->set->lock);
}

void stop_model(served_model *model) {
    model_set *set = model->set;
    pthread_mutex_lock(&set->lock);
    if (model->state == LOADING || model->state == LOADED)
        model->keep_alive = 0;
    pthread_cond_broadcast(&set->changed);
    while (set->started && (model->state == UNLOADING ||
                            (model->state == LOADED && !model->users && time_left(model) <= 0)))
        await_change(set);
    pthread_mutex_unlock(&set->lock);
}

bool await_memory(served_model *model) {
    model_set *set = model->set;
    pthread_mutex_lock(&set->lock);
    double now = moe_now();
    // The try that failed may have come just too early for what has been freed.
    bool changing = now - set->last_unload < 2 * RETRY_PERIOD, alone = true;
    for (const served_model *other = set->models; other; other = other->next) {
        changing |= other->state == LOADING || other->state == UNLOADING;
        alone &= other == model || other->state == UNLOADED;
    }
    bool begins = !is_short(model);
    model->short_until = now + SHORTAGE_LASTS;
    served_model *victim = choose_victim(set, false);
    if (victim && !changing) {
        set->victim = victim;
        pthread_cond_broadcast(&set->changed);
    }
    // A loan will come back too, but a download's only after hours, so no idle model waits for it.
    changing |= set->loans > 0;
    if (begins || victim || changing)
        model->stuck_since = now;
    bool again = changing || (!alone && now - model->stuck_since < DEADLOCK_TIME);
    if (!again) {
        model->short_until = 0;
        model->gave_way = !alone;
    }
    pthread_mutex_unlock(&set->lock);
    if (again)
        usleep((useconds_t)(RETRY_PERIOD * 1e6));
    return again;
}

bool refuse_failed_run(served_model *model, const moe_error *error, problem *why) {
    if (error->status != MOE_ERROR_MEMORY || !atomic_exchange(&model->gave_way, false))
        return refuse_as(why, error);
    return refuse(why, MHD_HTTP_SERVICE_UNAVAILABLE,
                  "this conversation and one with another model are too long to fit together; try "
                  "again, or raise --memory");
}

bool visit_loaded_models(model_set *self, loaded_model_visitor *visit, void *user, moe_cost *total,
                         problem *why) {
    pthread_mutex_lock(&self->lock);
    moe_cost sum = self->retired;
    for (const served_model *model = self->models; model && !why->status; model = model->next) {
        moe_error error;
        moe_activity *now =
            model->state == LOADED ? moe_model_activity(model->handle, &error) : NULL;
        if (now) {
            add_cost(&sum, now->total);
            visit(user, model, now);
        } else if (model->state == LOADED) {
            refuse_as(why, &error);
        }
        moe_free(now);
    }
    pthread_mutex_unlock(&self->lock);
    if (total)
        *total = sum;
    return !why->status;
}
