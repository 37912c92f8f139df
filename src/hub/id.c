#include "hub/id.h"

#include <string.h>

#include "hub/hub.h"

enum { MAX_NAME_LENGTH = 96 }; // the hub's limit on an org's or a model's name

bool moe_hub_name_is_safe(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\\')
            return false;
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

bool moe_hub_is_hash(const char *text, unsigned digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

// The length of the org's or model's name that `text` starts with, or 0.
static size_t name_length(const char *text) {
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return length > MAX_NAME_LENGTH || strspn(text, "-.") ? 0 : length;
}

static bool parse(const char *text, moe_hub_id *id) {
    size_t org = name_length(text);
    size_t name = org && text[org] == '/' ? name_length(text + org + 1) : 0;
    if (!name)
        return false;
    memcpy(id->repository, text, org + 1 + name);
    // The cache writes the slash as two hyphens, which is why the hub forbids them.
    if (strstr(id->repository, "--"))
        return false;
    const char *rest = text + org + 1 + name;
    if (!*rest)
        return !moe_name_ends(text, ".gguf"); // far more likely a mistyped path
    while (*rest) {
        char *field = *rest == ':' ? id->tag : *rest == '@' ? id->revision : NULL;
        size_t length = strcspn(++rest, ":@");
        if (!field || *field || !length || length >= sizeof id->tag)
            return false;
        memcpy(field, rest, length);
        if (!moe_hub_name_is_safe(field))
            return false;
        rest += length;
    }
    return true;
}

bool moe_hub_id_parse(const char *text, moe_hub_id *id, moe_fault *fault) {
    *id = (moe_hub_id){0};
    if (!parse(text, id))
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "\"%s\" is not a hub id; write org/name, org/name:Q4_K_M or "
                        "org/name@revision",
                        text);
    if (!*id->revision)
        memcpy(id->revision, "main", sizeof "main");
    return true;
}

bool moe_is_hub_id(const char *text) {
    return parse(text, &(moe_hub_id){0});
}
