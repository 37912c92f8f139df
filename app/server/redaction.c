#include "redaction.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// They may be relative or have blanks in them, so their looks would not give them away.
typedef struct private_path {
    struct private_path *next;
    size_t folders; // the length of all but its last part
    bool shown;     // that part
    char text[];    // ends in a slash, even if it is a file's
} private_path;

static private_path *paths;
static pthread_mutex_t paths_lock = PTHREAD_MUTEX_INITIALIZER;

// The length of the text up to and with its last slash.
static size_t to_last_slash(const char *text, size_t length) {
    while (length && text[length - 1] != '/')
        length--;
    return length;
}

static bool note_path(const char *path, bool shown) {
    size_t length = path ? strlen(path) : 0;
    while (length && path[length - 1] == '/')
        length--;
    pthread_mutex_lock(&paths_lock);
    private_path *noted = paths;
    while (length && noted &&
           !(strlen(noted->text) == length + 1 && strncmp(noted->text, path, length) == 0))
        noted = noted->next;
    if (length && !noted && (noted = calloc(1, sizeof *noted + length + 2))) {
        *noted = (private_path){paths, to_last_slash(path, length), shown};
        memcpy(noted->text, path, length);
        noted->text[length] = '/';
        paths = noted;
    }
    pthread_mutex_unlock(&paths_lock);
    return !length || noted;
}

bool redact_path(const char *path) {
    return note_path(path, true);
}

bool redact_usual_folders(void) {
    static const char *const VARIABLES[] = {"HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE",
                                            "OLLAMA_MODELS"};
    bool noted = true;
    for (size_t i = 0; i < MOE_COUNT(VARIABLES); i++)
        noted &= note_path(getenv(VARIABLES[i]), false);
    return noted;
}

// Of the folders that a path at `at` begins with; 0 if there is no path.
static size_t folders_length(const char *at) {
    size_t shared = 0, of_model = 0;
    for (const private_path *known = paths; known; known = known->next) {
        size_t alike = 0;
        while (at[alike] && at[alike] == known->text[alike])
            alike++;
        if (known->shown && alike + 1 >= strlen(known->text))
            of_model = moe_max(of_model, known->folders);
        shared = moe_max(shared, to_last_slash(at, alike));
    }
    if (of_model)
        return of_model;
    if (!shared && *at != '/')
        return 0;
    size_t length = to_last_slash(at, shared + strcspn(at + shared, " "));
    return length > 1 ? length : 0;
}

char *redact(char *message) {
    char *out = message;
    pthread_mutex_lock(&paths_lock);
    for (const char *at = message; *at;) {
        if (out == message || strchr(" ('\"", out[-1]))
            at += folders_length(at);
        if (*at)
            *out++ = *at++;
    }
    pthread_mutex_unlock(&paths_lock);
    *out = '\0';
    return message;
}
