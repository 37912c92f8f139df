#include <stdio.h>
#include <string.h>

#include "agents.h"
#include "help.h"
#include "option_names.h"

static void offer(const char *typed, const char *word, size_t length, const char *meaning) {
    if (strlen(typed) <= length && strncmp(word, typed, strlen(typed)) == 0)
        printf("%.*s%s%s\n", (int)length, word, meaning ? "\t" : "", meaning ? meaning : "");
}

static void offer_word(const char *typed, const char *word, const char *meaning) {
    offer(typed, word, strlen(word), meaning);
}

static void offer_model(void *typed, const moe_local_model *model) {
    offer_word(typed, model->name, NULL);
}

static void offer_choices(const char *typed, const char *choices) {
    for (const char *choice = choices; *choice;) {
        size_t length = strcspn(choice, "|");
        offer(typed, choice, length, NULL);
        choice += length + (choice[length] == '|');
    }
}

// `value` is the name that help gives it.
static void offer_value(char *typed, const char *value) {
    if (strchr(value, '|')) {
        offer_choices(typed, value);
        return;
    }
    bool model = strstr(value, "MODEL") && !strchr(value, '=');
    if (model || strcmp(value, "HUB_ID") == 0)
        moe_list_models(0, offer_model, typed, NULL);
    if (strstr(value, "DIR"))
        puts(":folders");
    else if (model || names_path(value))
        puts(":files");
}

static void offer_arguments(const command *chosen, int count, char **words) {
    char *typed = words[count - 1];
    bool agent = chosen->groups & TAKES_AGENT;
    const char *operand = agent ? AGENT_NAMES : chosen->operand;
    const option_rule *open = NULL;
    for (int i = 0; i < count - 1; i++) {
        if (!open && words[i][0] != '-') {
            operand = agent || chosen->groups & TAKES_MODELS ? chosen->operand : NULL;
            agent = false;
        }
        open = open ? NULL : find_option(chosen, words[i], strlen(words[i]));
        if (open && open->kind == FLAG)
            open = NULL;
    }
    if (open) {
        offer_value(typed, open->value);
    } else if (operand && *typed != '-') {
        offer_value(typed, operand);
    } else {
        for (const option_rule *next = OPTIONS; next < OPTIONS_END; next++)
            if (next->group & chosen->groups)
                offer_word(typed, next->name, next->help);
        offer_word(typed, "--help", "List the options");
    }
}

void show_completions(const command *commands, int count, char **words) {
    for (const command *next = commands; count && next->name; next++)
        if (count == 1)
            offer_word(words[0], next->name, next->summary);
        else if (strcmp(words[0], next->name) == 0)
            offer_arguments(next, count - 1, words + 1);
    if (count == 1 && words[0][0] == '-') {
        offer_word(words[0], "--help", "List the commands");
        offer_word(words[0], "--version", "Print the version");
    }
}
