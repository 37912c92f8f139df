// The values of JSON Schema's `format` that are enforced.
#pragma once

// The regular expression that a string of the format matches from end to end, or NULL.
const char *moe_format_pattern(const char *format);
