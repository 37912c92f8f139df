#include "models/unused_tensors.h"

#include <stdio.h>
#include <string.h>

#include "models/range.h"

// Scales for quantized activations and caches, and buffers such as inv_freq, change nothing here.
static bool is_learned(const char *name) {
    static const char *const ENDINGS[] = {"weight", "weight_packed", "bias", "sinks"};
    for (size_t i = 0; i < MOE_COUNT(ENDINGS); i++)
        if (moe_name_ends(name, ENDINGS[i]))
            return true;
    return false;
}

// AutoGPTQ gave every quantized matrix a bias, of zeros where the model has none.
static bool is_gptq_filler(const moe_checkpoint *checkpoint, const char *name) {
    if (!moe_name_ends(name, ".bias"))
        return false;
    char codes[MOE_NAME_BYTES];
    snprintf(codes, sizeof codes, "%.*sqweight", (int)(strlen(name) - strlen("bias")), name);
    return moe_checkpoint_find(checkpoint, codes);
}

static void refuse(moe_binder *binder, const moe_tensor *tensor) {
    if (tensor && !binder->used[tensor - binder->checkpoint->tensors])
        moe_fail(binder->error, MOE_ERROR_UNSUPPORTED,
                 "%s has the tensor %s, which its config does not call for; use the config that "
                 "came with these weights, or a copy without that tensor",
                 binder->checkpoint->name, tensor->name);
}

// Running only the first layers would give fluent nonsense. A draft layer is no such case, and a
// GGUF file counts its own layers.
static void refuse_further_layers(const moe_bound_model *model, moe_binder *binder) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    size_t layers = model->architecture.layers;
    moe_model_enter_layer(model, binder, layers);
    if (checkpoint->gguf_tensors || moe_binder_has(binder, MOE_NAMES("eh_proj|enorm", "")))
        return;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (moe_name_starts(checkpoint->tensors[i].name, binder->scope))
            moe_fail(binder->error, MOE_ERROR_INPUT,
                     "%s has tensors in %s*, but num_hidden_layers in the config is %zu; use the "
                     "config that came with these weights",
                     checkpoint->name, binder->scope, layers);
}

void moe_refuse_unused_tensors(const moe_bound_model *model, moe_binder *binder) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    refuse_further_layers(model, binder);
    for (size_t i = 0, layer; i < checkpoint->tensor_count; i++) {
        const char *name = checkpoint->tensors[i].name;
        if (!binder->used[i] && checkpoint->tensors[i].bytes && is_learned(name) &&
            moe_layer_in_name(checkpoint, model->trunk, name, &layer) &&
            moe_range_has(model->layers, layer) && !is_gptq_filler(checkpoint, name))
            refuse(binder, &checkpoint->tensors[i]);
    }
    if (!moe_model_has_end(model))
        return;
    moe_binder_enter(binder, "%s", model->trunk);
    refuse(binder, moe_binder_find(binder, MOE_NAMES("norm.bias", "output_norm.bias")));
    moe_binder_enter(binder, "%s", "");
    refuse(binder, moe_binder_find(binder, MOE_NAMES("lm_head.bias|language_model.lm_head.bias",
                                                     "output.bias")));
}
