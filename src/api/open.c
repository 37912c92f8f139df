// From a name to a model whose tensors are all accounted for.
#include <stdlib.h>

#include "api/vision.h"
#include "base/platform.h"
#include "catalog/catalog.h"
#include "text/from_gguf.h"

static moe_hub_scope scope_for(moe_purpose purpose) {
    return purpose == MOE_FOR_TEXT ? MOE_HUB_TEXT : MOE_HUB_MODEL;
}

// A model with no tokenizer at all still runs on ids.
static bool screen_tokenizer(const moe_checkpoint *checkpoint, const char *folder,
                             moe_error *failure) {
    moe_error found = {0};
    moe_gguf_vocabulary vocabulary;
    if (!checkpoint->gguf_tensors) {
        moe_tokenizer_close(moe_tokenizer_open(folder, &found));
    } else if (moe_gguf_vocabulary_read(checkpoint, &vocabulary, &found)) {
        moe_tokenizer_close(moe_tokenizer_from_gguf(&vocabulary, checkpoint->name, &found));
        moe_gguf_vocabulary_free(&vocabulary);
    }
    return (found.status != MOE_ERROR_UNSUPPORTED && found.status != MOE_ERROR_CANCELLED) ||
           moe_fail(failure, found.status, "%s", found.message);
}

// Refuses, from its headers on the hub, a model that could not run.
static bool screen(const char *id, const char *commit, const char *folder,
                   const moe_watcher *progress, moe_error *failure) {
    moe_source *source = moe_hub_open(id, commit, MOE_HUB_MODEL, progress, failure);
    moe_checkpoint *checkpoint =
        source ? moe_checkpoint_open(source, moe_hub_gguf_name(source), failure) : NULL;
    moe_bound_model *bound = checkpoint ? moe_model_bind(checkpoint, failure) : NULL;
    bool ok = bound && screen_tokenizer(checkpoint, folder, failure);
    moe_model_unbind(bound);
    moe_checkpoint_close(checkpoint);
    moe_trim_heap();
    return ok;
}

static bool open_on_hub(moe_model *model, const char *id, const moe_watcher *progress,
                        moe_error *failure) {
    // A GGUF file's tokenizer is in its header, so text needs no download of the whole.
    if (model->purpose != MOE_FOR_RUNNING) {
        moe_source *source = moe_hub_open(id, NULL, MOE_HUB_MODEL, progress, failure);
        if (!source)
            return false;
        const char *gguf = moe_hub_gguf_name(source);
        if (gguf || model->purpose == MOE_FOR_PLANNING)
            return (model->checkpoint = moe_checkpoint_open(source, gguf, failure));
        source->close(source);
    }
    return (model->path = moe_hub_fetch(id, scope_for(model->purpose),
                                        model->purpose == MOE_FOR_RUNNING ? screen : NULL, progress,
                                        failure));
}

static bool bind_model(moe_model *model, moe_error *failure) {
    if (model->path && !(model->checkpoint = moe_checkpoint_open_path(model->path, failure)))
        return false;
    return (model->bound = moe_model_bind(model->checkpoint, failure));
}

// Only the model tells whether its family takes images, and so whether a projector is worth having.
static bool fetch_for_images(moe_model *model, const char *name, const moe_watcher *progress,
                             moe_error *failure) {
    char *path = moe_hub_cached(name, MOE_HUB_IMAGES);
    bool complete = path;
    free(path);
    if (complete || !moe_tower_kind_of(model))
        return true;
    moe_model_unbind(model->bound);
    moe_checkpoint_close(model->checkpoint);
    free(model->path);
    model->bound = NULL;
    model->checkpoint = NULL;
    return (model->path = moe_hub_fetch(name, MOE_HUB_IMAGES, NULL, progress, failure)) &&
           bind_model(model, failure);
}

static bool open_model(moe_model *model, const char *name, const moe_watcher *progress,
                       moe_error *failure) {
    model->path = moe_catalog_find(name, scope_for(model->purpose), failure);
    bool on_hub = !model->path;
    if (moe_failed(failure) || (on_hub && !open_on_hub(model, name, progress, failure)))
        return false;
    if (model->purpose == MOE_FOR_TEXT)
        return true;
    return bind_model(model, failure) &&
           (!on_hub || !model->path || fetch_for_images(model, name, progress, failure));
}

moe_model *moe_model_open(const char *name, moe_purpose purpose, const moe_watcher *watcher,
                          moe_error *error) {
    moe_error failure = {0};
    moe_model *model = calloc(1, sizeof *model);
    if (model) {
        model->purpose = purpose;
        pthread_mutex_init(&model->text_lock, NULL);
        open_model(model, name, watcher, &failure);
    } else {
        moe_fail_memory(&failure);
    }
    if (moe_conclude(&failure, error))
        return model;
    moe_model_close(model);
    return NULL;
}

const char *moe_model_path(const moe_model *model) {
    return model->path;
}

void moe_model_close(moe_model *model) {
    if (!model)
        return;
    moe_model_unload(model);
    moe_chat_templates_close(model->chat);
    moe_token_trie_destroy(model->token_trie);
    moe_tokenizer_close(model->tokenizer);
    moe_vision_close(model->vision);
    moe_model_unbind(model->bound);
    moe_checkpoint_close(model->checkpoint);
    pthread_mutex_destroy(&model->text_lock);
    free(model->shares);
    free(model->path);
    free(model);
}
