#include "chat_file.h"

#include <string.h>

#include "input.h"
#include "output.h"
#include "report.h"
#include "terminal.h"

enum { CHAT_VERSION = 1 };

bool save_chat(const char *path, json_object *messages) {
    json_object *chat = new_object();
    put_count(chat, "version", CHAT_VERSION);
    put(chat, "messages", json_object_get(messages));
    output file;
    if (output_open(&file, path, 0600)) {
        const char *contents =
            json_object_to_json_string_ext(chat, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                     JSON_C_TO_STRING_NOSLASHESCAPE);
        output_check(&file, contents && fprintf(file.stream, "%s\n", contents) >= 0);
    }
    bool saved = output_close(&file, true);
    if (!saved)
        fail("cannot save the chat to %s: %s", path, strerror(file.error));
    json_object_put(chat);
    return saved;
}

static bool is_message(json_object *message) {
    const char *role = json_object_get_string(json_object_object_get(message, "role"));
    json_object *content = json_object_object_get(message, "content");
    return role &&
           (strcmp(role, "system") == 0 || strcmp(role, "user") == 0 ||
            strcmp(role, "assistant") == 0) &&
           (json_object_is_type(content, json_type_string) ||
            json_object_is_type(content, json_type_array));
}

static int check_chat(const char *path, json_object *version, json_object *messages) {
    if ((!json_object_is_type(version, json_type_int) &&
         !json_object_is_type(version, json_type_double)) ||
        !json_object_is_type(messages, json_type_array))
        return fail("%s is not a saved chat: it needs a 'version' and a list of 'messages'", path);
    if (json_object_get_double(version) != CHAT_VERSION)
        return fail("%s is a chat of version %s, and this moestream reads version %d; update it",
                    path, json_object_get_string(version), CHAT_VERSION);
    for (size_t i = 0; i < json_object_array_length(messages); i++)
        if (!is_message(json_object_array_get_idx(messages, i)))
            return fail("%s: messages[%zu] needs a 'role' of system, user or assistant, and text "
                        "or a list of parts as its 'content'",
                        path, i);
    return 0;
}

json_object *load_chat(const char *path) {
    json_object *chat = read_json(path), *messages = json_object_object_get(chat, "messages");
    bool sound = chat && !check_chat(path, json_object_object_get(chat, "version"), messages);
    messages = sound ? json_object_get(messages) : NULL;
    json_object_put(chat);
    return messages;
}
