#include "help.h"

#include <stdio.h>
#include <string.h>

void show_overview(const command *commands) {
    puts("Runs Mixture-of-Experts models larger than memory, streaming their experts from disk.\n\n"
         "Usage: moestream COMMAND ...\n");
    for (const command *next = commands; next->name; next++)
        printf("  %-9s %s\n", next->name, next->summary);
    puts("\nmoestream COMMAND --help lists a command's options; --version prints the version.");
}

void show_help(const command *chosen) {
    printf("Usage: moestream %s %s\n\n%s.\n", chosen->name, chosen->usage, chosen->summary);
    if (chosen->operand && strstr(chosen->operand, "MODEL"))
        puts("MODEL is a .gguf file, a checkpoint folder, a packed folder, a hub id, or a name\n"
             "that `moestream list` shows.");
    if (chosen->groups & TAKES_MODELS)
        puts("With none, all that `moestream list` shows are served.");
    puts("");
    for (const option_rule *next = OPTIONS; next < OPTIONS_END; next++) {
        if (!(next->group & chosen->groups))
            continue;
        int width = printf("  %s%s%s %s", next->short_name ? next->short_name : "",
                           next->short_name ? ", " : "", next->name, next->value);
        printf("%*s%s\n", width < 27 ? 28 - width : 2, "", next->help);
    }
}

// `font` is roff's letter: R, B or I.
static void roff(char font, const char *text) {
    printf("\\f%c", font);
    for (; *text; text++)
        if (*text == '-')
            fputs("\\-", stdout);
        else if (strchr("'~\\", *text))
            printf("\\(%s", *text == '\'' ? "aq" : *text == '~' ? "ti" : "rs");
        else
            putchar(*text);
    fputs("\\fP", stdout);
}

static void roff_entry(const char *name, const char *value, const char *meaning) {
    roff('B', name);
    if (*value) {
        putchar(' ');
        roff('I', value);
    }
    putchar('\n');
    roff('R', meaning);
    puts(".");
}

// A bit for each command that takes the option.
static unsigned takers(const command *commands, const option_rule *taken) {
    unsigned bits = 0;
    for (unsigned i = 0; commands[i].name; i++)
        bits |= (commands[i].groups & taken->group ? 1U : 0) << i;
    return bits;
}

void show_manual(const command *commands) {
    puts(".SH COMMANDS");
    for (const command *next = commands; next->name; next++) {
        puts(".TP");
        roff_entry(next->name, next->usage, next->summary);
    }
    puts(".SH OPTIONS");
    unsigned heading = 0;
    for (const option_rule *next = OPTIONS; next < OPTIONS_END; next++) {
        if (takers(commands, next) != heading) {
            heading = takers(commands, next);
            fputs(".SS Of", stdout);
            for (unsigned i = 0, rest = heading; rest; i++, rest >>= 1)
                if (rest & 1)
                    printf(" %s%c", commands[i].name, rest > 1 ? ',' : '\n');
        }
        puts(".TP");
        if (next->short_name) {
            roff('B', next->short_name);
            fputs(", ", stdout);
        }
        roff_entry(next->name, next->value, next->help);
    }
}
