// Pulled models live in the user's cache, as moestream/models/ORG/NAME[:TAG][@REVISION].
#pragma once

#include "hub/hub.h"

// The folder for an id, whether or not it exists, as a heap string; or NULL.
char *moe_pulled_path(const char *id, moe_error *error);

// The same if the model was pulled, to the end or not; else NULL.
char *moe_pulled_find(const char *id, bool *finished);

bool moe_pulled_scan(moe_download_visitor *visit, void *context, moe_error *error);

// Deletes a pulled model, and adds its size to `bytes`. False, with no error, if there is none.
bool moe_pulled_remove(const char *id, uint64_t *bytes, moe_error *error);
