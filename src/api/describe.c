// Model metadata, as a list of models shows it.
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "api/vision.h"
#include "chat/inference.h"
#include "format/pooling.h"
#include "format/text_files.h"
#include "models/fingerprint.h"

// Parameters by the type that they are stored in. Few models have more types than this.
typedef struct {
    moe_matrix types[16];
    uint64_t counts[16], all;
} type_counts;

static void count(type_counts *self, const moe_stored *stored) {
    const moe_matrix *matrix = &stored->matrix;
    uint64_t parameters = (uint64_t)stored->stack * matrix->rows * matrix->cols;
    size_t i = 0;
    while (i + 1 < MOE_COUNT(self->counts) && self->counts[i] &&
           (self->types[i].encoding != matrix->encoding || self->types[i].bits != matrix->bits))
        i++;
    self->types[i] = *matrix;
    self->counts[i] += parameters;
    self->all += parameters;
}

static void count_parameters(const moe_bound_model *bound, moe_model_info *info) {
    type_counts found = {0};
    count(&found, &bound->embedding);
    for (size_t i = 0; i < bound->resident_count; i++)
        if (bound->residents[i].stored.tensor[MOE_CODES] != bound->embedding.tensor[MOE_CODES])
            count(&found, &bound->residents[i].stored);
    for (size_t layer = bound->layers.first; layer < bound->layers.end; layer++) {
        const moe_expert_locations *experts = &bound->expert_locations[layer];
        for (size_t i = 0; i < experts->count * MOE_EXPERT_MATRICES; i++)
            count(&found,
                  &experts->experts[i / MOE_EXPERT_MATRICES].matrix[i % MOE_EXPERT_MATRICES]);
        for (size_t i = 0; i < bound->lookups[layer].shard_count; i++)
            count(&found, &bound->lookups[layer].shards[i]);
    }
    size_t most = 0;
    for (size_t i = 0; i < MOE_COUNT(found.counts); i++)
        most = found.counts[i] > found.counts[most] ? i : most;
    const moe_matrix *type = &found.types[most];
    info->parameters = found.all;
    snprintf(info->weight_type, sizeof info->weight_type,
             type->encoding == MOE_AFFINE ? "%s %zu-bit" : "%s", moe_quant_name(type->encoding),
             type->bits);
}

static bool hash_piece(void *hash, const void *bytes, size_t length, moe_error *failure) {
    (void)failure;
    XXH3_64bits_update(hash, bytes, length);
    return true;
}

// Of the config, the tokenizer and the templates. A GGUF file holds them itself, and its size tells
// versions of them apart.
static uint64_t hash_settings(const moe_checkpoint *checkpoint, moe_error *failure) {
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return moe_fail_memory(failure);
    XXH3_64bits_reset_withSeed(hash,
                               checkpoint->gguf_tensors ? checkpoint->gguf_metadata->size : 0);
    moe_source *source = checkpoint->source;
    for (const char *const *name = moe_text_files; *name && !checkpoint->gguf_tensors; name++) {
        const moe_source_file *file = moe_source_find(source, *name);
        if (file && !moe_failed(failure))
            source->stream(source, file, 0, file->size, hash_piece, hash, failure);
    }
    uint64_t digest = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return digest;
}

static void find_abilities(moe_model *model, moe_model_info *info, moe_error *failure) {
    info->embeds = moe_names_pooling(model->checkpoint);
    // A template that could not be read fails the requests that need it, and no others.
    bool usable = moe_has_chat_template(model) && !moe_failed(&model->chat_error);
    const moe_reply_traits *traits = usable ? moe_chat_infer(model->chat, true, failure) : NULL;
    info->takes_images = moe_has_tower(model);
    info->takes_tools = traits && traits->calls != MOE_CALLS_UNREADABLE;
    info->reasons = traits && traits->reasons;
}

// Clients keep a model's abilities under its digest, and a template of the user's may change them.
static void write_digest(const moe_bound_model *bound, moe_model_info *info, moe_error *failure) {
    uint64_t parts[] = {0,
                        moe_config_fingerprint(bound),
                        hash_settings(bound->checkpoint, failure),
                        info->takes_tools,
                        info->reasons,
                        info->takes_images};
    unsigned char sum[SHA256_DIGEST_LENGTH] = {0};
    if (!moe_failed(failure) && moe_weights_fingerprint(bound, 0, parts, failure) &&
        !SHA256((const unsigned char *)parts, sizeof parts, sum))
        moe_fail_memory(failure);
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(info->digest + 2 * i, 3, "%02x", sum[i]);
}

moe_model_info *moe_model_describe(moe_model *model, moe_error *error) {
    static const char *const formats[] = {
        [MOE_SAFETENSORS] = "safetensors", [MOE_GGUF] = "gguf", [MOE_PACKED] = "packed"};
    moe_error failure = {0};
    moe_model_info *info = NULL;
    if (!model->bound) {
        moe_fail(&failure, MOE_ERROR_ARGUMENT,
                 "the model is open only for text; open it for planning");
    } else if (!(info = calloc(1, sizeof *info))) {
        moe_fail_memory(&failure);
    } else {
        info->format = formats[model->checkpoint->container];
        info->family = model->bound->family->model_type;
        info->layers = model->bound->architecture.layers;
        info->hidden = model->bound->architecture.hidden;
        info->trained_context = model->bound->architecture.context;
        for (size_t i = 0; i < model->checkpoint->file_count; i++)
            info->bytes += model->checkpoint->files[i].source_file->size;
        find_abilities(model, info, &failure);
        count_parameters(model->bound, info);
        write_digest(model->bound, info, &failure);
    }
    if (moe_conclude(&failure, error))
        return info;
    free(info);
    return NULL;
}
