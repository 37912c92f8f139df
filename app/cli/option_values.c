#include "option_values.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((format(printf, 2, 3))) static bool complain(complaint *why, const char *format,
                                                           ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(why->text, sizeof why->text, format, values);
    va_end(values);
    return false;
}

bool is_choice(const char *choices, const char *value) {
    for (size_t length; *choices; choices += length + (choices[length] == '|')) {
        length = strcspn(choices, "|");
        if (strlen(value) == length && strncmp(choices, value, length) == 0)
            return true;
    }
    return false;
}

// A context of 32k is 32,768 tokens.
static bool read_count(const option_rule *known, const char *value, size_t *field, complaint *why) {
    char *end;
    errno = 0;
    size_t count = strtoull(value, &end, 10);
    unsigned shift = tolower((unsigned char)*end) == 'k'   ? 10
                     : tolower((unsigned char)*end) == 'm' ? 20
                                                           : 0;
    if (isdigit((unsigned char)*value) && !end[shift != 0] && !errno &&
        count <= SIZE_MAX >> shift && (double)(count << shift) >= known->low &&
        (double)(count << shift) <= known->high) {
        *field = count << shift;
        return true;
    }
    if (known->high == ANY)
        return complain(why, "%s takes a whole number from %.0f up, not '%s'", known->name,
                        known->low, value);
    return complain(why, "%s takes a whole number from %.0f to %.0f, not '%s'", known->name,
                    known->low, known->high, value);
}

static bool read_real(const option_rule *known, const char *value, float *field, complaint *why) {
    char *end;
    double real = strtod(value, &end);
    if (end == value || *end || !(real >= known->low && real <= known->high))
        return complain(why, "%s takes a number from %g to %g, not '%s'", known->name, known->low,
                        known->high, value);
    *field = (float)real;
    return true;
}

static bool store(const option_rule *known, const char *value, void *field, complaint *why) {
    text_list *list = field;
    size_t bytes;
    if (strchr(known->value, '|') && !is_choice(known->value, value) &&
        (known->kind == CHOICE || known->kind == COUNT))
        return complain(why, "%s takes %s, not '%s'", known->name, known->value, value);
    switch (known->kind) {
    case FLAG:
        *(bool *)field = true;
        break;
    case CHOICE:
    case TEXT:
        if (!*value && names_path(known->value))
            return complain(why, "%s is empty; give it a path", known->name);
        *(const char **)field = value;
        break;
    case TEXTS:
        if (list->count == MAX_REPEATS)
            return complain(why, "%s may be given %d times at most", known->name, MAX_REPEATS);
        list->items[list->count++] = value;
        break;
    case SIZE:
        if (!moe_parse_size(value, &bytes) || !bytes)
            return complain(why, "%s takes a size such as 2.5G or 800M, not '%s'", known->name,
                            value);
        *(size_t *)field = bytes;
        break;
    case COUNT:
        return read_count(known, value, field, why);
    case REAL:
        return read_real(known, value, field, why);
    }
    return true;
}

// llama.cpp and Ollama give a meaning to some values that are out of range here. Most of them ask
// for the default.
static bool take_special_value(arguments *given, const option_rule *known, const char *value) {
    if (strcmp(known->name, "--gpu-layers") == 0 && strcmp(value, "0") == 0)
        given->engine.device = "cpu";
    else if (strcmp(known->name, "--seed") == 0 && strcmp(value, "-1") == 0)
        given->seeded = false;
    else if ((is_choice("--max-tokens|--gpu-layers", known->name) && strcmp(value, "-1") == 0) ||
             (strcmp(known->name, "--ctx") == 0 && strcmp(value, "0") == 0))
        memset((char *)given + known->offset, 0, sizeof(size_t));
    else
        return false;
    return true;
}

bool set_option(arguments *given, const option_rule *known, const char *value, complaint *why) {
    if (take_special_value(given, known, value))
        return true;
    if (!store(known, value, (char *)given + known->offset, why))
        return false;
    given->seeded |= known->offset == offsetof(arguments, seed);
    given->file_first |= given->file && !given->prompt;
    return true;
}
