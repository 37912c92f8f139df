// The names that come from a user or a repository, and end up in addresses and paths.
#pragma once

#include "base/fault.h"

enum { MOE_SHA1_DIGITS = 40, MOE_SHA256_DIGITS = 64 };

typedef struct {
    char repository[200]; // org/name
    char tag[256];        // empty if there is none
    char revision[256];   // "main" if there is none
} moe_hub_id;

bool moe_hub_id_parse(const char *text, moe_hub_id *id, moe_fault *fault);

// Whether `name`, joined to a folder, stays inside it.
bool moe_hub_name_is_safe(const char *name);

// Whether `text`, which may be NULL, is exactly that many lower-case hex digits.
bool moe_hub_is_hash(const char *text, unsigned digits);
