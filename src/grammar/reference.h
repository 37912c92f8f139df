// `$ref`: JSON Pointers, anchors and ids, within one schema.
#pragma once

#include "grammar/nodes.h"

// NULL if the reference leads nowhere, or out of `root`.
json_object *moe_resolve_reference(moe_grammar *grammar, json_object *root, const char *reference);
