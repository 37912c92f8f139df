// What a chat format holds; shared by its reader and its renderer.
#pragma once

#include "chat/prompt.h"
#include "template/template.h"

typedef struct {
    moe_template *template; // NULL if the model has none for this use
    char *name;             // of its file, for messages
} moe_chat_template;

struct moe_chat_format {
    moe_chat_template plain, tool_use;
    json_object *special_tokens; // such as "bos_token", each a string
};

// Sets a member and takes over the reference to `value`. A NULL in `object` or `value` counts as a
// failed allocation.
static inline bool moe_chat_put(json_object *object, const char *key, json_object *value,
                                moe_fault *fault) {
    if (object && value && json_object_object_add(object, key, value) == 0)
        return true;
    json_object_put(value);
    return moe_fail_memory(fault);
}

// Sets a member to a new reference to `value`, or to null.
static inline bool moe_chat_share(json_object *object, const char *key, json_object *value,
                                  moe_fault *fault) {
    if (value)
        return moe_chat_put(object, key, json_object_get(value), fault);
    return (object && json_object_object_add(object, key, NULL) == 0) || moe_fail_memory(fault);
}
