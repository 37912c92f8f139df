#include "hub/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

enum { DEFAULT_TIMEOUT = 10, MAX_TOKEN_BYTES = 16384 };

// An empty variable counts as unset.
static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

bool moe_hub_offline(void) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < MOE_COUNT(yes); i++)
        if (strcasecmp(variable("HF_HUB_OFFLINE", ""), yes[i]) == 0)
            return true;
    return false;
}

static const char *expand_tilde(moe_arena *arena, const char *path) {
    const char *home = variable("HOME", NULL);
    return home && strncmp(path, "~/", 2) == 0 ? moe_arena_printf(arena, "%s%s", home, path + 1)
                                               : path;
}

// The path in the variable `name`, else `leaf` under HF_HOME. NULL with no home or no memory.
static const char *path_setting(moe_arena *arena, const char *name, const char *leaf) {
    const char *path = variable(name, NULL);
    if (!path) {
        char *standard = moe_user_cache_path("huggingface");
        const char *home = variable("HF_HOME", standard);
        path = home ? moe_arena_printf(arena, "%s/%s", home, leaf) : NULL;
        free(standard);
    }
    return path ? expand_tilde(arena, path) : NULL;
}

const char *moe_hub_cache_root(moe_arena *arena, moe_fault *fault) {
    const char *root = path_setting(arena, "HF_HUB_CACHE", "hub");
    if (!root)
        moe_fault_record(fault, MOE_FAULT_IO, "there is no folder for downloads; set HF_HOME");
    return root;
}

static bool keep_token(moe_hub_settings *settings, const char *text, const char *origin,
                       moe_arena *arena, moe_fault *fault) {
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    size_t length = strcspn(text, space);
    if (text[length + strspn(text + length, space)])
        return moe_fail(fault, MOE_FAULT_ARGUMENT, "%s must hold one token and nothing else",
                        origin);
    if (!length)
        return true;
    settings->token = moe_arena_text(arena, text, length);
    return settings->token || moe_fail_memory(fault);
}

static bool read_token(moe_hub_settings *settings, moe_arena *arena, moe_fault *fault) {
    const char *token = variable("HF_TOKEN", NULL);
    if (token)
        return keep_token(settings, token, "HF_TOKEN", arena, fault);
    const char *path = path_setting(arena, "HF_TOKEN_PATH", "token");
    if (!path || !moe_is_file(path))
        return true;
    moe_buffer text = {0};
    bool ok = moe_file_read(path, MAX_TOKEN_BYTES, &text, fault) &&
              keep_token(settings, text.data, path, arena, fault);
    moe_buffer_free(&text);
    return ok;
}

bool moe_hub_settings_read(moe_hub_settings *settings, moe_arena *arena, moe_fault *fault) {
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    long timeout = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    *settings = (moe_hub_settings){
        .endpoint = moe_arena_text(arena, endpoint, length),
        .ca_bundle = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", NULL)),
        .timeout = timeout > 0 ? (double)timeout : DEFAULT_TIMEOUT,
    };
    return (settings->endpoint || moe_fail_memory(fault)) && read_token(settings, arena, fault);
}
