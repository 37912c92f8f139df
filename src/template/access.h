// value.name, value[key] and value[start:stop:step], as jinja2's sandbox does them: the first two
// fall back on each other, and then on an undefined value.
#pragma once

#include "template/value.h"

py_value moe_jinja_attribute(sandbox *box, py_value value, py_value name);
py_value moe_jinja_item(sandbox *box, py_value value, py_value key);
py_value moe_jinja_slice(sandbox *box, py_value value, py_value start, py_value stop,
                         py_value step);

// Follows a path such as "function.name" or "parts.0", as filters take them, if one is given.
// `fallback`, if given, stands in for what is undefined on the way.
py_value moe_jinja_follow(sandbox *box, py_value value, py_value path, py_value fallback);
