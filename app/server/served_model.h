// The models that a server offers, of which some are loaded. model_names.h finds them, and
// residency.h says when they are loaded and unloaded.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "server.h"

typedef enum { UNLOADED, LOADING, LOADED, UNLOADING } model_state;

typedef struct model_set model_set;

// Lasts as long as its set. Times are by moe_now.
typedef struct served_model {
    model_set *set;
    char *name;   // for clients
    char *source; // for moe_model_open
    bool named;   // on the command line, and not found on the machine

    // All that follows is under the set's lock, but a user may read the next three without it.
    moe_model *handle;
    const moe_plan *plan;
    moe_sampling sampling;

    struct served_model *next;
    bool present; // still on the machine
    time_t modified;
    bool examined, runs; // the next three are known if it runs
    moe_model_info info;
    size_t context;
    bool infills;

    model_state state;
    size_t users; // requests that keep it loaded
    double loaded_at, last_used;
    double keep_alive;     // seconds that it stays without users
    double short_until;    // a reply of it counts as short of memory until then
    double stuck_since;    // and has had no prospect of any since then
    atomic_bool gave_way;  // that reply fails, so that another model's can go on
    atomic_size_t scoring; // requests in its queue that the library does not count
} served_model;

struct model_set {
    const server_settings *settings;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    served_model *models;
    served_model *aliased[MAX_ALIASES]; // for each of the settings' aliases

    pthread_mutex_t opening; // held while a model's files are read, which takes memory
    atomic_size_t loans;     // from the budget, for that or for a download

    // residency.c's
    pthread_t loader;
    bool started, stopping;
    struct waiter *waiters; // oldest first
    served_model *victim;   // takes no new users, and is unloaded when it has none
    double last_unload;
    atomic_size_t waiting, loads;
    moe_cost retired; // of the models that have been unloaded
};

// With exactly one model on the command line, any name selects that one.
static inline served_model *sole_model(const model_set *self) {
    return self->settings->models.count == 1 ? self->models : NULL;
}

// Of a loaded model, in MOE_IN_RAM or MOE_IN_VRAM.
size_t experts_held(const served_model *self, const moe_activity *now, unsigned memory);
size_t bytes_held(const served_model *self, const moe_activity *now, unsigned memory);

// moe_borrow_memory and its return, which those who wait for memory can see.
size_t take_loan(model_set *self, size_t bytes);
void repay_loan(model_set *self, size_t borrowed);

// None of these is called with the lock.
// Reads what the lists show of the model, unless that is known. Without a watcher, which could
// cancel it, nothing is downloaded.
bool examine_model(served_model *self, const moe_watcher *watcher, moe_error *error);
// Sets `handle`, `plan` and `sampling`, or none of them.
bool load_model(served_model *self, bool (*on_shortage)(void *model), const moe_watcher *watcher,
                moe_error *error);
// Closes it too, since its tokenizer and its table of tensors may take a hundred megabytes.
void unload_model(served_model *self);
