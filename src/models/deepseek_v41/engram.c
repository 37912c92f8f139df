#include "models/deepseek_v41/engram.h"

#include <inttypes.h>

#include "nn/table_rows.h"
#include "text/token_classes.h"

static size_t rows_per_token(const moe_engram_config *config) {
    return (config->longest - 1) * config->heads;
}

static void choose_rows(const void *context, const int32_t *tokens, size_t position,
                        uint64_t *rows) {
    const moe_engram *self = context;
    uint32_t classes[MOE_MAX_ENGRAM_ORDER];
    for (size_t back = 0; back < self->config.longest; back++)
        classes[back] = self->classes[back <= position ? (size_t)tokens[position - back]
                                                       : self->config.padding];
    moe_engram_rows(&self->hash, classes, rows);
}

static bool learn_classes(void *context, const moe_tokenizer *tokenizer, moe_error *error) {
    const moe_engram *self = context;
    size_t found = moe_token_classes(tokenizer, self->classes, self->vocabulary, error);
    return found == self->config.classes ||
           moe_fail(error, MOE_ERROR_INPUT,
                    "the tokenizer has %zu classes of tokens, but engram_compressed_vocab_size is "
                    "%zu; use the tokenizer that came with these weights",
                    found, self->config.classes);
}

// A GGUF file has all tables in one tensor, outside the layers.
static void locate_table(moe_binder *binder, moe_engram *self, size_t table) {
    const moe_engram_config *config = &self->config;
    if (!binder->checkpoint->gguf_tensors) {
        moe_binder_locate(binder, MOE_NAMES("engram.embed", ""), 1, config->rows[table],
                          config->width, &self->table);
        return;
    }
    size_t first = 0, total = 0;
    for (size_t i = 0; i < config->tables; total += config->rows[i++])
        first = i == table ? total : first;
    moe_stored all;
    if (!moe_failed(binder->error) &&
        moe_stored_locate(binder->checkpoint, "per_layer_token_embd", 1, total, config->width, &all,
                          binder->error))
        self->table = moe_stored_slice(&all, 0, first, config->rows[table]);
}

static void bind_table(moe_binder *binder, moe_engram *self, size_t table,
                       const moe_engram *earlier) {
    const moe_engram_config *config = &self->config;
    moe_engram_hash_init(&self->hash, config, table);
    if (self->hash.rows != config->rows[table])
        moe_fail(binder->error, MOE_ERROR_INPUT,
                 "%s: engram_num_embeddings gives layer %zu %zu rows, but its heads take %" PRIu64
                 "; use the config that came with these weights",
                 binder->checkpoint->name, binder->layer, config->rows[table], self->hash.rows);
    locate_table(binder, self, table);
    self->vocabulary = binder->architecture->vocabulary;
    self->classes = earlier ? earlier->classes
                            : moe_binder_alloc(binder, self->vocabulary, sizeof *self->classes);
    *binder->lookup = (moe_lookup){.shards = &self->table,
                                   .shard_count = 1,
                                   .rows_per_token = rows_per_token(config),
                                   .choose = choose_rows,
                                   .use_tokenizer = earlier ? NULL : learn_classes,
                                   .context = self};
}

const moe_engram *moe_engram_bind(moe_binder *binder, const moe_engram_config *config,
                                  const moe_engram *earlier) {
    const moe_architecture *model = binder->architecture;
    size_t table = 0;
    while (table < config->tables && config->layers[table] != binder->layer)
        table++;
    moe_engram *self = table < config->tables ? moe_binder_alloc(binder, 1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    self->config = *config;
    bind_table(binder, self, table, earlier);
    moe_bind_matrix(binder, &self->projection, MOE_NAMES("engram.wkv", "engram_kv"),
                    (model->streams + 1) * model->hidden, rows_per_token(config) * config->width);
    moe_bind_vector(binder, &self->stream_weights, MOE_NAMES("engram.q_weight", "engram_gate"),
                    model->streams, model->hidden, MOE_AS_STORED);
    // Only the product of the two counts, and that is what a GGUF file holds.
    moe_bind_vector(binder, &self->key_weights, MOE_NAMES("engram.k_weight", "engram_gate"),
                    model->streams, model->hidden,
                    binder->checkpoint->gguf_tensors ? MOE_ALL_ONES : MOE_AS_STORED);
    return self;
}

void moe_engram_run(moe_step *step, const moe_engram *weights, moe_view streams) {
    size_t found = step->scratch_used, all_keys = streams.heads * streams.width;
    moe_view rows = moe_table_rows(step, rows_per_token(&weights->config) * weights->config.width);
    moe_view projected = moe_step_scratch(step, all_keys + streams.width);
    moe_step_project(step, projected, rows, &weights->projection);

    moe_view keys = moe_view_heads(moe_view_part(projected, 0, all_keys), streams.heads);
    moe_agreement agreement = {streams, keys, weights->stream_weights, weights->key_weights,
                               step->architecture->epsilon};
    MOE_OP(step, gate_streams, keys, moe_view_part(projected, all_keys, streams.width), &agreement);
    MOE_OP(step, add, streams, keys, 1);
    step->scratch_used = found;
}
