// The rules for an object's members, each a key, a colon and a value.
#pragma once

#include "grammar/values.h"

// Where the key first came in the schema, from 0 on; -1 if memory ran out.
int moe_key_number(moe_compiler *c, const char *key);

// `listed` is the only object that may come, or NULL.
moe_rule moe_named_member_rule(moe_compiler *c, const moe_terms *terms, const char *key,
                               json_object *listed);

// Any member whose key does not match `named`. Unless the object is `open`, the key must match one
// of its patternProperties. `canonical` keys have one spelling each.
moe_rule moe_other_member_rule(moe_compiler *c, const moe_terms *terms, moe_regex *named, bool open,
                               bool canonical);
