#include "flag_names.h"

#include <stdio.h>
#include <string.h>

// The first that matches applies. Where it ends in a dot, the flag is named after the field.
static const struct {
    const char *field, *flag;
} NAMES[] = {
    {"moe_options.context", "--ctx"},
    {"moe_options.streamed_layers", "--stream-layers"},
    {"moe_options.", "--"},
    {"moe_packing.", "--"},
    {"moe_cluster_options.", "--cluster-"},
};
enum { NAME_COUNT = sizeof NAMES / sizeof NAMES[0] };

char *name_flags(char *message) {
    char *out = message;
    for (const char *at = message; *at;) {
        size_t i = 0;
        while (i < NAME_COUNT && strncmp(at, NAMES[i].field, strlen(NAMES[i].field)) != 0)
            i++;
        if (i == NAME_COUNT) {
            *out++ = *at++;
            continue;
        }
        at += strlen(NAMES[i].field);
        for (const char *flag = NAMES[i].flag; *flag;)
            *out++ = *flag++;
        for (; *at == '_' || (*at >= 'a' && *at <= 'z'); at++)
            *out++ = (char)(*at == '_' ? '-' : *at);
        if (strncmp(at, " = ", 3) == 0)
            at += 2;
    }
    *out = '\0';
    return message;
}

char *name_flags_in_copy(const char *message, moe_error *room) {
    if (!message)
        return NULL;
    snprintf(room->message, sizeof room->message, "%s", message);
    return name_flags(room->message);
}
