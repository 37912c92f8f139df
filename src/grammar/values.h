// The rules for JSON values under a conjunction of terms. Each admits only values that fit the
// terms, though not always all of them, and is MOE_RULE_NOTHING if it is known to admit none.
#pragma once

#include "grammar/terms.h"

// Any value. Equal terms share one rule, which may still be under way.
moe_rule moe_value_rule(moe_compiler *c, moe_terms terms);

// Settles the open terms, in each of the ways that they allow.
moe_rule moe_alternatives_rule(moe_compiler *c, moe_terms terms);

// The rest are for terms of which none is open.
moe_rule moe_scalars_rule(moe_compiler *c, const moe_terms *terms);
moe_rule moe_listed_scalar_rule(moe_compiler *c, const moe_terms *terms, json_object *value);
// `listed` is the only value that may come, or NULL.
moe_rule moe_array_rule(moe_compiler *c, const moe_terms *terms, json_object *listed);
moe_rule moe_object_rule(moe_compiler *c, const moe_terms *terms, json_object *listed);

// Some ways for a value to fail a schema, the most natural first.
typedef struct {
    moe_terms *ways;
    size_t count, capacity;
    size_t natural; // the others are a last resort, such as inventing a member
} moe_failures;

// `terms` admit only one type of value, or only numbers. Release the result with free(result.ways).
moe_failures moe_ways_to_fail(moe_compiler *c, const moe_terms *terms, const moe_schema *schema);
