#include "hub/id.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "format/container.h"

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

// What follows the hub's host, or HF_ENDPOINT; NULL if `text` is no address there.
static const char *path_on_hub(const char *text) {
    static const char *const HOSTS[] = {"huggingface.co/", "www.huggingface.co/", "hf.co/"};
    const char *endpoint = getenv("HF_ENDPOINT"), *scheme_end = strstr(text, "://");
    if (endpoint && scheme_end && *endpoint && moe_name_starts(text, endpoint))
        return text + strlen(endpoint) + strspn(text + strlen(endpoint), "/");
    if (moe_name_starts(text, "hf://"))
        return scheme_end + 3;
    if (moe_name_starts(text, "https://") || moe_name_starts(text, "http://"))
        text = scheme_end + 3;
    for (size_t i = 0; i < MOE_COUNT(HOSTS); i++)
        if (moe_name_starts(text, HOSTS[i]))
            return text + strlen(HOSTS[i]);
    return NULL;
}

static bool unescape(char field[256], const char *text, size_t length) {
    char *plain = length ? curl_easy_unescape(NULL, text, (int)length, NULL) : NULL;
    bool ok = plain && snprintf(field, 256, "%s", plain) < 256 && moe_hub_name_is_safe(field);
    curl_free(plain);
    return ok;
}

// A GGUF file, any part of a split one, or a folder picks a model. Other files mean the repository.
static bool read_file_path(const char *path, size_t length, moe_hub_id *id) {
    static const char *const OTHERS[] = {".safetensors", ".json", ".jinja", ".md", ".txt"};
    while (length && path[length - 1] == '/')
        length--;
    if (length && !unescape(id->tag, path, length))
        return false;
    moe_shard_name shard;
    if (moe_shard_name_parse(id->tag, ".gguf", &shard) && shard.start)
        id->tag[shard.start - 1] = '\0';
    for (size_t i = 0; i < MOE_COUNT(OTHERS); i++)
        if (moe_name_ends(id->tag, OTHERS[i]))
            *id->tag = '\0';
    return true;
}

// What follows org/name in a browser: /tree/REVISION/FOLDER, /blob/REVISION/FILE?QUERY and the
// like.
static bool read_page(const char *rest, moe_hub_id *id) {
    static const char *const VIEWS[] = {"/tree/", "/blob/", "/resolve/"};
    static const char SHOWN[] = "show_file_info=";
    const char *shown = strstr(rest, SHOWN);
    for (size_t i = 0; i < MOE_COUNT(VIEWS); i++)
        if (moe_name_starts(rest, VIEWS[i])) {
            rest += strlen(VIEWS[i]);
            size_t length = strcspn(rest, "/?#");
            if (!unescape(id->revision, rest, length))
                return false;
            rest += length;
            break;
        }
    rest = shown ? shown + strlen(SHOWN) : rest + (*rest == '/');
    return read_file_path(rest, strcspn(rest, "?#&"), id);
}

static bool parse(const char *text, moe_hub_id *id) {
    const char *path = path_on_hub(text);
    text = path ? path : text;
    size_t org = name_length(text);
    size_t name = org && text[org] == '/' ? name_length(text + org + 1) : 0;
    if (!name)
        return false;
    memcpy(id->repository, text, org + 1 + name);
    // The cache writes the slash as two hyphens, which is why the hub forbids them.
    if (strstr(id->repository, "--"))
        return false;
    const char *rest = text + org + 1 + name;
    if (path && strchr("/?#", *rest))
        return read_page(rest, id);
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
    if (path && strcmp(id->tag, "latest") == 0) // as Ollama writes no tag
        *id->tag = '\0';
    return true;
}

bool moe_hub_id_parse(const char *text, moe_hub_id *id, moe_error *error) {
    *id = (moe_hub_id){0};
    if (!parse(text, id))
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "\"%s\" is not a hub id; write org/name, org/name:Q4_K_M or "
                        "org/name@revision",
                        text);
    if (!*id->revision)
        memcpy(id->revision, "main", sizeof "main");
    return true;
}

moe_hub_id_text moe_hub_id_format(const moe_hub_id *id) {
    bool main = strcmp(id->revision, "main") == 0;
    moe_hub_id_text out;
    snprintf(out.text, sizeof out.text, "%s%s%s%s%s", id->repository, *id->tag ? ":" : "", id->tag,
             main ? "" : "@", main ? "" : id->revision);
    return out;
}
