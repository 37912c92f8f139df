#include "nn/tensor_names.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *text;
    size_t length;
} piece;

typedef struct {
    const moe_checkpoint *checkpoint;
    const char *scope;
    char *module;
} search;

// Takes the next alternative off the front of `*list`.
static piece next_alternative(const char **list) {
    piece first = {*list, strcspn(*list, "|")};
    *list += first.length + (first.text[first.length] == '|');
    return first;
}

// `wildcard` receives what the pattern's '*' stands for.
static bool matches(const char *pattern, piece name, piece *wildcard) {
    size_t before = strcspn(pattern, "*");
    bool exact = !pattern[before];
    const char *ending = pattern + before + !exact;
    size_t after = strlen(ending);
    if (exact ? name.length != before : name.length < before + after)
        return false;
    *wildcard = (piece){name.text + before, name.length - before - after};
    return memcmp(name.text, pattern, before) == 0 &&
           memcmp(name.text + name.length - after, ending, after) == 0;
}

static const moe_tensor *try_name(const search *s, piece name, piece wildcard) {
    const char *star = memchr(name.text, '*', name.length), *end = name.text + name.length;
    const char *rest = star ? star + 1 : end;
    char module[MOE_NAME_BYTES];
    snprintf(module, sizeof module, "%s%.*s%.*s%.*s", s->scope,
             (int)((star ? star : end) - name.text), name.text, star ? (int)wildcard.length : 0,
             wildcard.text, (int)(end - rest), rest);
    const moe_tensor *tensor = moe_stored_tensor(s->checkpoint, module);
    if (tensor || !*s->module)
        memcpy(s->module, module, sizeof module);
    return tensor;
}

const moe_tensor *moe_resolve_name(const moe_checkpoint *checkpoint, const moe_rename *renames,
                                   const char *scope, moe_names names,
                                   char module[MOE_NAME_BYTES]) {
    search s = {checkpoint, scope, module};
    const moe_tensor *found = NULL;
    *module = '\0';
    for (const char *list = checkpoint->gguf_tensors ? names.gguf : names.hub; *list && !found;) {
        piece standard = next_alternative(&list), wildcard = {"", 0};
        const moe_rename *rename = renames;
        while (rename && rename->standard && !matches(rename->standard, standard, &wildcard))
            rename++;
        for (const char *stored = rename && rename->standard ? rename->stored : "";
             *stored && !found;)
            found = try_name(&s, next_alternative(&stored), wildcard);
        if (!found)
            found = try_name(&s, standard, wildcard);
    }
    return found;
}
