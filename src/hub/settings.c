#include "hub/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"

enum { DEFAULT_TIMEOUT = 10, MAX_TOKEN_BYTES = 16384 };

// An empty variable counts as unset.
static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool is_on(const char *name) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < MOE_COUNT(yes); i++)
        if (strcasecmp(variable(name, ""), yes[i]) == 0)
            return true;
    return false;
}

// The name of the variable in force: the hub's client still reads the older ones.
static const char *either(const char *name, const char *older) {
    return variable(name, NULL) ? name : older;
}

const char *moe_hub_offline(void) {
    const char *name = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return is_on(name) ? name : NULL;
}

// Appends `path` with ~, $NAME and ${NAME} replaced. Names that are not set stay as they are.
static void expand(moe_buffer *out, const char *path) {
    const char *home = variable("HOME", NULL);
    if (home && *path == '~' && (path[1] == '/' || !path[1])) {
        moe_buffer_text(out, home);
        path++;
    }
    while (*path) {
        char name[256] = "";
        int length = 0;
        if (sscanf(path, "${%255[^}]}%n", name, &length) < 1)
            (void)sscanf(path, "$%255[A-Za-z0-9_]%n", name, &length);
        const char *value = length ? getenv(name) : NULL;
        moe_buffer_append(out, value ? value : path, value ? strlen(value) : 1);
        path += value ? length : 1;
    }
}

// The path in the variable `name`, else `leaf` under HF_HOME. With no home it is NULL, and no
// error.
static const char *path_setting(moe_arena *arena, const char *name, const char *leaf,
                                moe_error *error) {
    const char *own = variable(name, NULL), *home = variable("HF_HOME", NULL);
    const char *caches = variable("XDG_CACHE_HOME", variable("HOME", NULL) ? "~/.cache" : NULL);
    if (!own && !home && !caches)
        return NULL;
    moe_buffer path = {0};
    expand(&path, own ? own : home ? home : caches);
    if (!own)
        moe_buffer_printf(&path, "%s/%s", home ? "" : "/huggingface", leaf);
    const char *kept = path.failed ? NULL : moe_arena_text(arena, path.data, path.length);
    moe_buffer_free(&path);
    if (!kept)
        (void)moe_fail_memory(error);
    return kept;
}

const char *moe_hub_cache_root(moe_arena *arena, moe_error *error) {
    const char *root =
        path_setting(arena, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error);
    if (!root)
        moe_error_record(error, MOE_ERROR_IO, "there is no folder for downloads; set HF_HOME");
    return root;
}

static bool keep_token(moe_hub_settings *settings, const char *text, const char *origin,
                       moe_arena *arena, moe_error *error) {
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    size_t length = strcspn(text, space);
    if (text[length + strspn(text + length, space)])
        return moe_fail(error, MOE_ERROR_ARGUMENT, "%s must hold one token and nothing else",
                        origin);
    if (!length)
        return true;
    settings->token = moe_arena_text(arena, text, length);
    return settings->token || moe_fail_memory(error);
}

static bool read_token(moe_hub_settings *settings, moe_arena *arena, moe_error *error) {
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *name = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *token = variable(name, NULL);
    if (token)
        return keep_token(settings, token, name, arena, error);
    const char *path = path_setting(arena, "HF_TOKEN_PATH", "token", error);
    if (!path || !moe_is_file(path))
        return !moe_failed(error);
    moe_buffer text = {0};
    bool ok = moe_file_read(path, MAX_TOKEN_BYTES, &text, error) &&
              keep_token(settings, text.data, path, arena, error);
    moe_buffer_free(&text);
    return ok;
}

bool moe_hub_settings_read(moe_hub_settings *settings, moe_arena *arena, moe_error *error) {
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    long timeout = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    *settings = (moe_hub_settings){
        .endpoint = moe_arena_text(arena, endpoint, length),
        .ca_bundle = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", NULL)),
        .ca_folder = variable("SSL_CERT_DIR", NULL),
        .timeout = timeout > 0 ? (double)timeout : DEFAULT_TIMEOUT,
    };
    return (settings->endpoint || moe_fail_memory(error)) && read_token(settings, arena, error);
}
