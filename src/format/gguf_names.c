#include "format/gguf_names.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/container.h"

static const char HEAD_PREFIX[] = "mtp-", DSPARK_PREFIX[] = "dspark-", TABLE_PREFIX[] = "ple-",
                  NO_TABLE[] = "no-ple-", EXTENSION[] = ".gguf";

enum { FULL_BITS = 16, MOST_BITS = 32 };

static bool begins(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_projector(const char *base) {
    return moe_name_ends(base, EXTENSION) && *base != '.' && strcasestr(base, "mmproj");
}

bool moe_is_gguf_head_name(const char *name) {
    return moe_name_starts(moe_base_name(name), HEAD_PREFIX) && moe_name_ends(name, EXTENSION);
}

bool moe_is_gguf_model_name(const char *name) {
    static const char *const SIDE_PREFIXES[] = {".",           "imatrix", "dflash-",
                                                DSPARK_PREFIX, "eagle3-", TABLE_PREFIX};
    const char *base = moe_base_name(name);
    for (size_t i = 0; i < MOE_COUNT(SIDE_PREFIXES); i++)
        if (begins(base, SIDE_PREFIXES[i]))
            return false;
    return moe_name_ends(base, EXTENSION) && !is_projector(base) &&
           !moe_name_ends(base, "imatrix.gguf") && !moe_is_gguf_head_name(base);
}

// The last word of a file's name that is a weight type, such as IQ3_XXS or BF16; or NULL.
static const char *find_type(const char *base, unsigned *bits) {
    static const char *const KINDS[] = {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"};
    const char *type = NULL;
    for (const char *word = base; *word; word++)
        for (size_t i = 0; i < MOE_COUNT(KINDS) && (word == base || strchr("-._", word[-1])); i++) {
            if (!begins(word, KINDS[i]))
                continue;
            const char *digits = word + strlen(KINDS[i]);
            size_t count = strspn(digits, "0123456789");
            if (count && count <= 2 && strchr("-._", digits[count])) {
                type = word;
                *bits = (unsigned)strtoul(digits, NULL, 10);
            }
        }
    return type;
}

static unsigned bits_of(const char *name) {
    unsigned bits = FULL_BITS;
    find_type(moe_base_name(name), &bits);
    return bits < MOST_BITS ? bits : MOST_BITS;
}

// Of two that are as near, the wider.
static unsigned distance(unsigned bits, unsigned wanted) {
    return bits < wanted ? 2 * (wanted - bits) + 1 : 2 * (bits - wanted);
}

static size_t folder_length(const char *name) {
    return (size_t)(moe_base_name(name) - name);
}

static bool same_folder(const char *a, const char *b) {
    return folder_length(a) == folder_length(b) && strncmp(a, b, folder_length(a)) == 0;
}

static unsigned rank_under(const char *prefix, const char *name, const char *model) {
    const char *base = moe_base_name(name);
    if (!moe_name_starts(base, prefix) || !moe_name_ends(base, EXTENSION) ||
        !same_folder(name, model))
        return MOE_UNSUITED;
    if (strcmp(base + strlen(prefix), moe_base_name(model)) == 0)
        return 0;
    return 1 + distance(bits_of(name), bits_of(model));
}

unsigned moe_gguf_head_rank(const char *name, const char *model) {
    return rank_under(HEAD_PREFIX, name, model);
}

unsigned moe_gguf_drafter_rank(const char *name, const char *model) {
    return rank_under(moe_is_gguf_head_name(name) ? HEAD_PREFIX : DSPARK_PREFIX, name, model);
}

// Of a file's own name, what precedes its type, its part and its extension.
static size_t base_length(const char *base) {
    const char *type = find_type(base, &(unsigned){0});
    moe_shard_name shard;
    size_t length = type                                            ? (size_t)(type - base)
                    : moe_shard_name_parse(base, EXTENSION, &shard) ? shard.start
                    : moe_name_ends(base, EXTENSION) ? strlen(base) - strlen(EXTENSION)
                                                     : strlen(base);
    if (length >= 3 && begins(base + length - 3, "UD-"))
        length -= 3;
    return length - (length && strchr("-._", base[length - 1]));
}

bool moe_gguf_same_base(const char *a, const char *b) {
    a = moe_base_name(a);
    b = moe_base_name(b);
    return base_length(a) == base_length(b) && strncasecmp(a, b, base_length(a)) == 0;
}

static bool bears_name(const char *base, const char *model) {
    size_t length = base_length(model);
    for (const char *word = base; length && *word; word++)
        if ((word == base || strchr("-._", word[-1])) && strncasecmp(word, model, length) == 0 &&
            strchr("-._", word[length]))
            return true;
    return false;
}

unsigned moe_gguf_named_projector_rank(const char *name, const char *model) {
    return bears_name(moe_base_name(name), moe_base_name(model))
               ? moe_gguf_projector_rank(name, model)
               : MOE_UNSUITED;
}

unsigned moe_gguf_projector_rank(const char *name, const char *model) {
    const char *base = moe_base_name(name);
    if (!is_projector(base) || (base != name && !same_folder(name, model)))
        return MOE_UNSUITED;
    return distance(bits_of(name), FULL_BITS);
}

bool moe_gguf_lacks_table(const char *model) {
    return strcasestr(moe_base_name(model), "no-ple") || strcasestr(moe_base_name(model), "nople");
}

unsigned moe_gguf_table_rank(const char *name, const char *model) {
    const char *base = moe_base_name(name), *own = moe_base_name(model);
    if (!begins(base, TABLE_PREFIX) || !moe_name_ends(base, EXTENSION) ||
        (base != name && !same_folder(name, model)))
        return MOE_UNSUITED;
    bool named = bears_name(base, own + (begins(own, NO_TABLE) ? strlen(NO_TABLE) : 0));
    return (named ? 0 : MOE_UNSUITED / 2) + distance(bits_of(name), bits_of(model));
}
