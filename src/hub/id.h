// Hub ids, and other names from a user or a repository that end up in addresses and paths.
#pragma once

#include "format/digest.h"

typedef struct {
    char repository[200]; // org/name
    char tag[256];        // empty if there is none
    char revision[256];   // "main" if there is none
} moe_hub_id;

// Takes the address of a model's page or file too, and hf.co/org/name:TAG.
bool moe_hub_id_parse(const char *text, moe_hub_id *id, moe_error *error);

typedef struct {
    char text[sizeof(moe_hub_id)];
} moe_hub_id_text;

// The shortest form.
moe_hub_id_text moe_hub_id_format(const moe_hub_id *id);

// Whether `name`, joined to a folder, stays inside it.
bool moe_hub_name_is_safe(const char *name);

// Whether `text`, which may be NULL, is exactly that many lower-case hex digits.
bool moe_hub_is_hash(const char *text, unsigned digits);
