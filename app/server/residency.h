// Loading on demand. One thread loads the models that requests wait for, in the order of those
// requests, and unloads a model when its time is up or another needs its memory.
#pragma once

#include "problem.h"
#include "served_model.h"

// Before the thread starts: loads a model on the caller's.
bool load_at_start(served_model *model, const moe_watcher *watcher, moe_error *error);
bool residency_start(model_set *self);
// Unloads every model. None may have users.
void residency_stop(model_set *self);

// Both make the caller a user of the model, which stays loaded until it is released. `keep_alive`
// is its time from then on, or NaN to leave that as it is. The first never waits; the second waits
// for as long as the client at `socket` does.
bool try_acquire_model(served_model *model, double keep_alive);
bool acquire_model(served_model *model, double keep_alive, int socket, problem *why);
void release_model(served_model *model);

// Has the model unloaded once it has no users, and if it has none now, waits for that.
void stop_model(served_model *model);

// For a user whose state does not fit: has another model make way, and waits a moment. False if
// another try is of no use.
bool await_memory(served_model *model);

// refuse_as, for an error that may have come of that.
bool refuse_failed_run(served_model *model, const moe_error *error, problem *why);

// Visits, with the lock, each model that is loaded.
typedef void loaded_model_visitor(void *user, const served_model *model, const moe_activity *now);
// `total` gets the work of all models so far, also of those that have gone. It may be NULL.
bool visit_loaded_models(model_set *self, loaded_model_visitor *visit, void *user, moe_cost *total,
                         problem *why);
// With the lock: the seconds until it is unloaded if no request comes, which may be infinite.
double time_left(const served_model *model);
