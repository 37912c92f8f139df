// From a name to a model whose tensors are all accounted for.
#include <stdlib.h>

#include "api/handle.h"
#include "catalog/catalog.h"

static moe_hub_scope scope_for(moe_purpose purpose) {
    return purpose == MOE_FOR_TEXT ? MOE_HUB_TEXT : MOE_HUB_MODEL;
}

static bool open_on_hub(moe_model *model, const char *id, const moe_progress *progress,
                        moe_fault *fault) {
    // A GGUF file's tokenizer is in its header, so text needs no download of the whole.
    if (model->purpose != MOE_FOR_RUNNING) {
        moe_source *source = moe_hub_open(id, progress, fault);
        if (!source)
            return false;
        const char *gguf = moe_hub_gguf_name(source);
        if (gguf || model->purpose == MOE_FOR_PLANNING)
            return (model->checkpoint = moe_checkpoint_open(source, gguf, fault));
        source->close(source);
    }
    return (model->path = moe_hub_fetch(id, scope_for(model->purpose), progress, fault));
}

static bool open_model(moe_model *model, const char *name, const moe_progress *progress,
                       moe_fault *fault) {
    model->path = moe_catalog_find(name, scope_for(model->purpose), fault);
    if (moe_failed(fault) || (!model->path && !open_on_hub(model, name, progress, fault)))
        return false;
    if (model->purpose == MOE_FOR_TEXT)
        return true;
    if (model->path && !(model->checkpoint = moe_checkpoint_open_path(model->path, fault)))
        return false;
    return (model->bound = moe_model_bind(model->checkpoint, fault));
}

moe_model *moe_model_open(const char *name, moe_purpose purpose, const moe_watcher *watcher,
                          moe_error *error) {
    moe_fault fault = {0};
    moe_model *model = calloc(1, sizeof *model);
    if (model) {
        model->purpose = purpose;
        pthread_mutex_init(&model->text_lock, NULL);
        open_model(model, name, watcher, &fault);
    } else {
        moe_fail_memory(&fault);
    }
    if (moe_conclude(&fault, error))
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
    moe_model_unbind(model->bound);
    moe_checkpoint_close(model->checkpoint);
    pthread_mutex_destroy(&model->text_lock);
    free(model->shares);
    free(model->path);
    free(model);
}
