// Models on the Hugging Face hub: read where they are, or downloaded into its cache.
//
// An id is org/name, then optionally :TAG, which picks a GGUF file, and @REVISION, in either order.
// While nothing measurable is going on, progress is reported with a total of 0, so that it can
// still cancel.
#pragma once

#include "base/progress.h"
#include "format/source.h"

// Whether `text` has the form of an id. So has many a relative path: look on disk first.
bool moe_is_hub_id(const char *text);

// The files that make up the model, at the commit that the revision names now; nothing is stored.
// `progress` is copied and only asked whether to go on. One thread at a time may use the source.
moe_source *moe_hub_open(const char *id, const moe_progress *progress, moe_fault *fault);

// The next two take a source from moe_hub_open, and their results live as long as it does.

// 40 hex digits.
const char *moe_hub_commit(const moe_source *source);

// What to pass to moe_checkpoint_open: the (first) GGUF file, perhaps in a subfolder, or NULL.
const char *moe_hub_gguf_name(const moe_source *source);

// Whether a failure says that the hub has no such revision, which waiting will not mend.
bool moe_hub_lacks_revision(const moe_fault *fault);

typedef enum {
    MOE_HUB_TEXT,  // config, tokenizer and template; a GGUF model, which embeds them, comes whole
    MOE_HUB_MODEL, // the weights too
} moe_hub_scope;

// The model's folder or (first) .gguf file in the cache, as a heap string. Makes no request if the
// cache holds all of `scope`, and otherwise downloads what it lacks.
char *moe_hub_fetch(const char *id, moe_hub_scope scope, const moe_progress *progress,
                    moe_fault *fault);

// The same without any request: NULL unless the cache holds all of `scope`.
char *moe_hub_cached(const char *id, moe_hub_scope scope);
