// Typed reading of config.json. A wrong or missing value is recorded in the fault and a harmless
// one returned, so that a family's reader is straight-line code.
#pragma once

#include "format/checkpoint.h"
#include "nn/architecture.h"

typedef struct {
    const moe_checkpoint *checkpoint;
    const json_object *values; // text_config where there is one
    moe_fault *fault;
} moe_config;

// What the family's reference code takes for a key that config.json leaves out. A list ends with
// {0}.
typedef struct {
    const char *key;
    int value;
} moe_default;

// The top level, outside any text_config.
static inline moe_config moe_config_outer(const moe_config *config) {
    return (moe_config){config->checkpoint, config->checkpoint->config, config->fault};
}

// The checkpoint's text config over `defaults`, to release with json_object_put; NULL on failure.
json_object *moe_config_complete(const moe_checkpoint *checkpoint, const moe_default *defaults,
                                 moe_fault *fault);

// A whole number from 1 up, which must be there.
size_t moe_config_size(const moe_config *config, const char *key);
// The same, refused above `most`.
size_t moe_config_size_up_to(const moe_config *config, const char *key, size_t most);
// A whole number from 0 up.
size_t moe_config_count(const moe_config *config, const char *key, size_t fallback);
double moe_config_number(const moe_config *config, const char *key, double fallback);
bool moe_config_flag(const moe_config *config, const char *key, bool fallback);
const char *moe_config_text(const moe_config *config, const char *key, const char *fallback);

// Records that the key's value is one that moestream does not run, or one at odds with the rest.
void moe_config_refuse(const moe_config *config, const char *key);
void moe_config_require(const moe_config *config, bool holds, const char *statement);

// The parts that families have in common, each with the family's own default.
void moe_config_trunk(const moe_config *config, moe_architecture *model, double epsilon);
// A `head_dim` of 0 stands for the hidden size over the heads.
void moe_config_attention(const moe_config *config, moe_architecture *model, size_t head_dim);
// Softmax routing without groups; every layer is marked sparse.
void moe_config_experts(const moe_config *config, moe_architecture *model, const char *size_key);

// rope_parameters, or the older rope_scaling; reads as empty if there is neither.
moe_config moe_config_rope_section(const moe_config *config);
void moe_config_rope(const moe_config *config, moe_rope_config *rope, size_t head_dim,
                     double rotating_share);
