#include "option_names.h"

#include <string.h>

#include "base/numbers.h"

enum { LONGEST_NAME = 40, MOST_EDITS = 2 };

// As llama.cpp, Ollama, vLLM and mlx-lm spell them.
static const struct {
    const char *theirs, *ours;
} ALIASES[] = {
    {"-c", "--ctx"},
    {"--ctx-size", "--ctx"},
    {"--context", "--ctx"},
    {"--num-ctx", "--ctx"},
    {"--max-model-len", "--ctx"},
    {"--temp", "--temperature"},
    {"--n-predict", "--max-tokens"},
    {"--num-predict", "--max-tokens"},
    {"--repeat-penalty", "--repetition-penalty"},
    {"-s", "--seed"},
    {"-t", "--threads"},
    {"-ngl", "--gpu-layers"},
    {"--n-gpu-layers", "--gpu-layers"},
    {"-np", "--parallel"},
    {"-sys", "--system"},
    {"--system-prompt", "--system"},
    {"-v", "--log"},
    {"--verbose", "--log"},
};

// False if it is longer than any option's.
static bool read_name(const char *word, size_t length, char name[LONGEST_NAME]) {
    if (length >= LONGEST_NAME)
        return false;
    for (size_t i = 0; i < length; i++)
        name[i] = (char)(word[i] == '_' ? '-' : word[i]);
    name[length] = '\0';
    return true;
}

static const option_rule *find_own(const command *chosen, const char *name) {
    for (const option_rule *next = OPTIONS; next < OPTIONS_END; next++)
        if ((next->group & chosen->groups) &&
            (strcmp(next->name, name) == 0 ||
             (next->short_name && strcmp(next->short_name, name) == 0)))
            return next;
    return NULL;
}

const option_rule *find_option(const command *chosen, const char *word, size_t length) {
    char typed[LONGEST_NAME];
    if (!read_name(word, length, typed))
        return NULL;
    const option_rule *found = find_own(chosen, typed);
    for (size_t i = 0; !found && i < MOE_COUNT(ALIASES); i++)
        if (strcmp(typed, ALIASES[i].theirs) == 0)
            found = find_own(chosen, ALIASES[i].ours);
    return found;
}

// Levenshtein's.
static size_t distance(const char typed[LONGEST_NAME], const char *name) {
    size_t length = strlen(typed), row[LONGEST_NAME];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (typed[j - 1] != *name);
            diagonal = row[j];
            row[j] = moe_min(replaced, moe_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const option_rule *nearest_option(const command *chosen, const char *word, size_t length) {
    char typed[LONGEST_NAME];
    const option_rule *nearest = NULL;
    if (length < strlen("--abc") || !read_name(word, length, typed))
        return NULL;
    size_t fewest = MOST_EDITS + 1;
    for (const option_rule *next = OPTIONS; next < OPTIONS_END; next++) {
        size_t edits = strncmp(next->name, typed, length) == 0 ? 1 : distance(typed, next->name);
        if ((next->group & chosen->groups) && edits < fewest) {
            nearest = next;
            fewest = edits;
        }
    }
    return nearest;
}
