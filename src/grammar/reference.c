#include "grammar/reference.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "grammar/keywords.h"

// An id counts if it is the name, or an address that ends in it.
static bool is_named(json_object *schema, const char *name, size_t length) {
    const char *anchor = moe_json_text(schema, "$anchor"), *id = moe_json_text(schema, "$id");
    if (anchor && *name == '#' && strcmp(anchor, name + 1) == 0)
        return true;
    id = id ? id : moe_json_text(schema, "id");
    size_t size = id ? strlen(id) : 0;
    size -= size && id[size - 1] == '#';
    return id && size >= length && memcmp(id + size - length, name, length) == 0 &&
           (size == length || *name == '#' || id[size - length - 1] == '/');
}

static json_object *find_named(moe_grammar *g, json_object *value, const char *name,
                               size_t length) {
    json_object *found = is_named(value, name, length) ? value : NULL;
    if (!moe_grammar_work(g, 1))
        return NULL;
    for (size_t i = 0; !found && i < moe_json_length(value); i++)
        found = find_named(g, json_object_array_get_idx(value, i), name, length);
    for (const struct lh_entry *entry = moe_first_member(value); !found && entry;
         entry = lh_entry_next(entry))
        found = find_named(g, lh_entry_v(entry), name, length);
    return found;
}

static json_object *follow_pointer(moe_grammar *g, json_object *base, const char *escaped) {
    moe_buffer pointer = {0};
    moe_buffer_text(&pointer, "");
    for (const char *c = escaped; *c; c++) {
        char byte = *c;
        if (byte == '%' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){c[1], c[2], 0}, NULL, 16);
            c += 2;
        }
        moe_buffer_append(&pointer, &byte, 1);
    }
    json_object *target = NULL;
    if (pointer.failed)
        moe_fail_memory(g->error);
    else if (json_pointer_get(base, pointer.data, &target) != 0)
        target = NULL;
    moe_buffer_free(&pointer);
    return target;
}

json_object *moe_resolve_reference(moe_grammar *g, json_object *root, const char *reference) {
    size_t length = strcspn(reference, "#");
    const char *fragment = reference + length;
    json_object *base = length ? find_named(g, root, reference, length) : root;
    if (!base || !fragment[0] || !fragment[1])
        return base;
    return fragment[1] == '/' ? follow_pointer(g, base, fragment + 1)
                              : find_named(g, base, fragment, strlen(fragment));
}
