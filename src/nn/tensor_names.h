// Tensor names. Blocks ask by the standard ones, and a family lists where it departs from them.
#pragma once

#include "format/stored.h"

// A tensor's standard name within its layer: transformers' usual one, and llama.cpp's. Either may
// list alternatives between '|', or be empty where that container never has the tensor.
typedef struct {
    const char *hub, *gguf;
} moe_names;

#define MOE_NAMES(hub, gguf) ((moe_names){hub, gguf})

// A '*' in `standard` matches any text, which replaces the '*' in each alternative of `stored`. The
// first entry that matches applies, and the standard name is tried last. A list ends with {0}.
typedef struct {
    const char *standard, *stored;
} moe_rename;

enum { MOE_NAME_BYTES = 256 };

// Leaves in `module` the first name under `scope` that the checkpoint has, and returns its tensor.
// Failing that, leaves the first of all and returns NULL. `renames` may be NULL.
const moe_tensor *moe_resolve_name(const moe_checkpoint *checkpoint, const moe_rename *renames,
                                   const char *scope, moe_names names, char module[MOE_NAME_BYTES]);
