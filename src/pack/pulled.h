// Pulled models live in the user's cache, as moestream/models/ORG/NAME[:TAG][@REVISION].
#pragma once

#include "base/fault.h"

// The folder for an id, whether or not it exists, as a heap string; or NULL.
char *moe_pulled_path(const char *id, moe_fault *fault);
