// Model routing: which models a server offers, and the names that select them.
#pragma once

#include "problem.h"
#include "served_model.h"

// With the models and aliases of the settings. Whether or not it fails, the set is to be destroyed.
// Names that are at odds fail with MOE_ERROR_ARGUMENT.
bool model_set_init(model_set *self, const server_settings *settings, moe_error *error);
// None may be loaded.
void model_set_destroy(model_set *self);

// The model of that name, if the server has one.
served_model *model_named(model_set *self, const char *name);
// The model for a request, whose name may be NULL; or else NULL, with a problem.
served_model *select_model(model_set *self, const char *name, problem *why);

// Offers a model that has just been pulled into that folder.
bool add_pulled_model(model_set *self, const char *folder, moe_error *error);

// Visits, with the lock, each model under each of its names. Of those that were only found on the
// machine, any that does not run is left out.
typedef void listed_model_visitor(void *user, const char *name, const served_model *model);
bool list_models(model_set *self, listed_model_visitor *visit, void *user, problem *why);
