// The rules for strings, numbers and listed values under a schema.
#pragma once

#include "grammar/terms.h"

typedef struct {
    size_t least, most;
} moe_count_bounds;

moe_count_bounds moe_terms_bounds(const moe_terms *terms, const char *least, const char *most);

// Whichever of null, booleans, numbers and strings the terms admit.
moe_rule moe_rule_scalars(moe_grammar *grammar, const moe_terms *terms);

// For terms with an `enum` or a `const`.
moe_rule moe_rule_listed(moe_schema_reader *reader, const moe_terms *terms);

moe_rule moe_rule_key(moe_grammar *grammar, const char *key);
// Any key but the members of `declared`.
moe_rule moe_rule_other_key(moe_grammar *grammar, json_object *declared);
