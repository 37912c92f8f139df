#include "support/wide_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "support/testing.h"

enum { HIDDEN = 128, INTERMEDIATE = WIDE_EXPERT_BYTES / 3 / 2 / HIDDEN, HEAD = 64 };

typedef struct {
    moe_buffer header;
    size_t bytes;
} listing;

// A vector has no `cols`.
static void list(listing *all, const char *prefix, const char *name, int rows, int cols) {
    char shape[32], entry[256];
    size_t end = all->bytes + (size_t)2 * (size_t)rows * (size_t)(cols ? cols : 1);
    snprintf(shape, sizeof shape, cols ? "%d,%d" : "%d", rows, cols);
    snprintf(entry, sizeof entry,
             "%c\"%s%s.weight\":{\"dtype\":\"BF16\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
             all->bytes ? ',' : '{', prefix, name, shape, all->bytes, end);
    moe_buffer_text(&all->header, entry);
    all->bytes = end;
}

static void list_layer(listing *all, int layer) {
    char at[64];
    snprintf(at, sizeof at, "model.layers.%d.", layer);
    list(all, at, "input_layernorm", HIDDEN, 0);
    list(all, at, "post_attention_layernorm", HIDDEN, 0);
    list(all, at, "self_attn.q_norm", HEAD, 0);
    list(all, at, "self_attn.k_norm", HEAD, 0);
    list(all, at, "self_attn.q_proj", HIDDEN, HIDDEN);
    list(all, at, "self_attn.k_proj", HIDDEN, HIDDEN);
    list(all, at, "self_attn.v_proj", HIDDEN, HIDDEN);
    list(all, at, "self_attn.o_proj", HIDDEN, HIDDEN);
    list(all, at, "mlp.gate", WIDE_EXPERTS, HIDDEN);
    for (int expert = 0; expert < WIDE_EXPERTS; expert++) {
        snprintf(at, sizeof at, "model.layers.%d.mlp.experts.%d.", layer, expert);
        list(all, at, "gate_proj", INTERMEDIATE, HIDDEN);
        list(all, at, "up_proj", INTERMEDIATE, HIDDEN);
        list(all, at, "down_proj", HIDDEN, INTERMEDIATE);
    }
}

// Of either sign, and from 1/32 to 1/16 in size.
static void write_weights(FILE *file, size_t bytes) {
    uint64_t seed = 1, block[4096];
    for (size_t done = 0; done < bytes; done += sizeof block) {
        for (size_t i = 0; i < sizeof block / sizeof *block; i++)
            block[i] = (random_bits(&seed) & 0x807F807F807F807F) | 0x3D003D003D003D00;
        size_t count = bytes - done < sizeof block ? bytes - done : sizeof block;
        assert_int_equal(fwrite(block, 1, count, file), count);
    }
}

const char *wide_model(void) {
    static const char *folder;
    if (folder)
        return folder;
    char config[512];
    snprintf(config, sizeof config,
             "{\"model_type\":\"qwen3_moe\",\"hidden_size\":%d,\"moe_intermediate_size\":%d,"
             "\"head_dim\":%d,\"num_attention_heads\":2,\"num_key_value_heads\":2,"
             "\"num_hidden_layers\":%d,\"num_experts\":%d,\"num_experts_per_tok\":2,"
             "\"vocab_size\":%d,\"max_position_embeddings\":16384}",
             HIDDEN, INTERMEDIATE, HEAD, WIDE_LAYERS, WIDE_EXPERTS, WIDE_VOCABULARY);
    scratch_text("wide/config.json", config);

    listing all = {0};
    list(&all, "", "model.embed_tokens", WIDE_VOCABULARY, HIDDEN);
    list(&all, "", "lm_head", WIDE_VOCABULARY, HIDDEN);
    list(&all, "", "model.norm", HIDDEN, 0);
    for (int layer = 0; layer < WIDE_LAYERS; layer++)
        list_layer(&all, layer);
    moe_buffer_text(&all.header, "}");
    while (all.header.length % 8)
        moe_buffer_text(&all.header, " ");

    FILE *file = fopen(scratch_path("wide/model.safetensors"), "wb");
    assert_non_null(file);
    uint64_t length = all.header.length;
    assert_int_equal(fwrite(&length, sizeof length, 1, file), 1);
    assert_int_equal(fwrite(all.header.data, length, 1, file), 1);
    write_weights(file, all.bytes);
    assert_int_equal(fclose(file), 0);
    moe_buffer_free(&all.header);
    return folder = scratch_path("wide");
}
