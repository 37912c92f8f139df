// Translates GGUF metadata into config.json's keys, so that a family has one config reader. A value
// that the file lacks is left out, for that reader to default or to name.
#pragma once

#include "format/checkpoint.h"

typedef struct {
    const moe_checkpoint *checkpoint;
    const char *prefix; // of the keys to read: the architecture
    json_object *config;
    bool failed; // out of memory
} moe_gguf_translator;

// A number that only changes its name. A list ends with {0}.
typedef struct {
    const char *gguf_key, *key;
} moe_gguf_key;

// The values of expert_gating_func.
enum { MOE_GGUF_SOFTMAX = 1, MOE_GGUF_SIGMOID = 2 };

// A number, or an array of them, under the prefix; NULL if absent.
json_object *moe_gguf_get_value(const moe_gguf_translator *t, const char *gguf_key);
// With a fallback of NAN an absent value stays absent through any arithmetic, since `set` skips it.
double moe_gguf_get(const moe_gguf_translator *t, const char *gguf_key, double fallback);
// The entry for one layer, of a key that has one for each or one for all.
double moe_gguf_get_at(const moe_gguf_translator *t, const char *gguf_key, size_t index,
                       double fallback);
bool moe_gguf_has_tensor_ending(const moe_gguf_translator *t, const char *suffix);
// Without the draft head's; at most 4096.
size_t moe_gguf_layers(const moe_gguf_translator *t);
double moe_gguf_head_dim(const moe_gguf_translator *t);

// Takes over `value`, and adds it to an object or, with a NULL key, to an array. Returns the
// value, or NULL on failure.
json_object *moe_gguf_put(moe_gguf_translator *t, json_object *container, const char *key,
                          json_object *value);
void moe_gguf_put_number(moe_gguf_translator *t, json_object *container, const char *key,
                         double number);

// These write to the config.
void moe_gguf_set(moe_gguf_translator *t, const char *key, double number);
void moe_gguf_set_flag(moe_gguf_translator *t, const char *key, bool flag);
void moe_gguf_set_text(moe_gguf_translator *t, const char *key, const char *text);
void moe_gguf_set_all(moe_gguf_translator *t, const moe_gguf_key *keys);
// The same for whole arrays.
void moe_gguf_set_lists(moe_gguf_translator *t, const moe_gguf_key *keys);

// The head size, KV heads and rotating share of grouped-query attention.
void moe_gguf_translate_gqa(moe_gguf_translator *t);
