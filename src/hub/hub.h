// Models on the Hugging Face hub: read where they are, or downloaded into its cache.
//
// An id is org/name, then optionally :TAG, which picks a GGUF file, and @REVISION, in either order.
// While nothing measurable is going on, progress is reported with a total of 0, so that it can
// still cancel.
#pragma once

#include "base/progress.h"
#include "format/source.h"
#include "hub/id.h"

typedef enum {
    MOE_HUB_TEXT,   // config, tokenizer and template; a GGUF model, which embeds them, comes whole
    MOE_HUB_MODEL,  // the weights too
    MOE_HUB_IMAGES, // and what image input needs besides: a GGUF projector, or its settings
} moe_hub_scope;

// The files that make up the model; nothing is stored. They are those of `commit` if that is not
// NULL and the hub still has it, and else of the commit that the id's revision names now.
// `progress` is copied and only asked whether to go on. One thread at a time may use the source.
moe_source *moe_hub_open(const char *id, const char *commit, moe_hub_scope scope,
                         const moe_watcher *progress, moe_error *error);

// The next two take a source from moe_hub_open, and their results live as long as it does.

// 40 hex digits.
const char *moe_hub_commit(const moe_source *source);

// What to pass to moe_checkpoint_open: the (first) GGUF file, perhaps in a subfolder, or NULL.
const char *moe_hub_gguf_name(const moe_source *source);

// Judges a model whose settings and tokenizer are in `folder`, before its weights are fetched.
typedef bool moe_hub_screening(const char *id, const char *commit, const char *folder,
                               const moe_watcher *progress, moe_error *error);

// The model's folder or (first) .gguf file in the cache, as a heap string. Makes no request if the
// cache holds all of `scope`, and otherwise downloads what it lacks. `screen` may be NULL.
char *moe_hub_fetch(const char *id, moe_hub_scope scope, moe_hub_screening *screen,
                    const moe_watcher *progress, moe_error *error);

// The same without any request: NULL unless the cache holds all of `scope`.
char *moe_hub_cached(const char *id, moe_hub_scope scope);

// The commit that the cache has for an id's revision. False if it has none.
bool moe_hub_cached_commit(const moe_hub_id *id, char commit[MOE_SHA1_DIGITS + 1]);

// A model that was downloaded, or is being.
typedef struct {
    const char *id, *path;
    uint64_t bytes;
    bool finished;
} moe_download;
typedef bool moe_download_visitor(void *context, const moe_download *found, moe_error *error);

// Visits every model that has weights in the cache, whichever program put them there.
bool moe_hub_cache_scan(moe_download_visitor *visit, void *context, moe_error *error);

// Deletes those of a model's files that moestream downloaded and no other model needs, and adds
// their size to `bytes`. False, with no error, if there are none.
bool moe_hub_cache_remove(const moe_hub_id *id, uint64_t *bytes, moe_error *error);
