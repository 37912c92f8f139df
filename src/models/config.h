// Typed reading of config.json. A wrong or missing value is recorded in the error and a harmless
// one returned, so that a family's reader is straight-line code.
#pragma once

#include "format/checkpoint.h"
#include "nn/architecture.h"

typedef struct {
    const moe_checkpoint *checkpoint;
    const json_object *top_level;
    const json_object *values; // text_config where there is one
    moe_error *error;
} moe_config;

// What the family's reference code takes for a key that config.json leaves out. A flag is 0 or 1.
// A list ends with {0}.
typedef struct {
    const char *key;
    double value;
} moe_default;

// A family's own name for a key that the shared readers know by another. A list ends with {0}.
typedef struct {
    const char *key, *standard;
} moe_alias;

// The same reader, on another object of the config.
static inline moe_config moe_config_at(const moe_config *config, const json_object *values) {
    return (moe_config){config->checkpoint, config->top_level, values, config->error};
}

// The text config of `top_level` over `defaults`, to release with json_object_put; NULL on failure.
// Both lists may be NULL.
json_object *moe_config_complete(json_object *top_level, const moe_alias *aliases,
                                 const moe_default *defaults, moe_error *error);

// A null counts as absent.
bool moe_config_has(const moe_config *config, const char *key);

// A whole number from 1 up, which must be there.
size_t moe_config_size(const moe_config *config, const char *key);
// The same, refused above `most`.
size_t moe_config_size_up_to(const moe_config *config, const char *key, size_t most);
// A whole number from 0 up.
size_t moe_config_count(const moe_config *config, const char *key, size_t fallback);
double moe_config_number(const moe_config *config, const char *key, double fallback);
bool moe_config_flag(const moe_config *config, const char *key, bool fallback);
const char *moe_config_text(const moe_config *config, const char *key, const char *fallback);

// A reader on the object under `key`. Its values are NULL if that is absent or empty.
moe_config moe_config_section(const moe_config *config, const char *key);

// Reads up to `room` whole numbers below `limit`, and returns how long the list is. A missing list
// is empty.
size_t moe_config_list(const moe_config *config, const char *key, size_t *values, size_t room,
                       size_t limit);
bool moe_config_lists(const moe_config *config, const char *key, size_t number);
// A layer's entry in a list of strings, or `fallback` without that list.
const char *moe_config_layer_text(const moe_config *config, const char *key, size_t layer,
                                  const char *fallback);

// Records that the key's value is one that moestream does not run, or one at odds with the rest.
void moe_config_refuse(const moe_config *config, const char *key);
void moe_config_require(const moe_config *config, bool holds, const char *statement);
// Refuse a key that is there with another value.
void moe_config_expect_flag(const moe_config *config, const char *key, bool value);
void moe_config_expect_text(const moe_config *config, const char *key, const char *value);

// The part of a model's shape that every family names alike.
void moe_config_shape(const moe_config *config, moe_architecture *shape);
