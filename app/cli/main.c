#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "terminal.h"

enum { TAKES_INPUT = TAKES_PROMPT | TAKES_FILE | TAKES_IDS };

static const command COMMANDS[] = {
    {"run", "MODEL", "MODEL [-p TEXT | --file F | --ids 1,2,3]",
     "Stream a reply to a prompt, or to standard input",
     TAKES_INPUT | TAKES_RUN | TAKES_CHAT | TAKES_SAMPLING | TAKES_ENGINE | TAKES_JSON,
     run_command},
    {"chat", "MODEL", "MODEL [--system TEXT]", "Talk with a model at the terminal",
     TAKES_CHAT | TAKES_SAMPLING | TAKES_ENGINE, chat_command},
    {"serve", "MODEL", "MODEL [--host H] [--port P] [--api-key K]",
     "Serve the OpenAI, Anthropic and Ollama APIs, and a chat page",
     TAKES_SERVER | TAKES_SAMPLING | TAKES_ENGINE | TAKES_JSON, serve_command},
    {"score", "MODEL", "MODEL (--file F | --ids 1,2,3) [--logits OUT.npy]",
     "Give the perplexity and logits of a text",
     TAKES_INPUT | TAKES_LOGITS | TAKES_ENGINE | TAKES_JSON, score_command},
    {"tokenize", "MODEL", "MODEL (-p TEXT | --file F)", "Print the token ids of a text",
     TAKES_PROMPT | TAKES_FILE, tokenize_command},
    {"template", "MODEL", "MODEL --request F.json", "Print the prompt for a chat request",
     TAKES_REQUEST, template_command},
    {"plan", "MODEL", "MODEL", "Show where the memory would go, and the speed to expect",
     TAKES_ENGINE | TAKES_JSON, plan_command},
    {"bench", "MODEL", "MODEL", "Measure prefill and decode beside this machine's ceilings",
     TAKES_LENGTHS | TAKES_ENGINE | TAKES_JSON, bench_command},
    {"pull", "HUB_ID", "HUB_ID [-o DIR] [--bits N]",
     "Download a model straight into a packed folder", TAKES_PACKING, pull_command},
    {"pack", "MODEL", "MODEL -o DIR [--bits N]", "Write a packed folder from local files",
     TAKES_PACKING, pack_command},
    {"verify", "MODEL", "MODEL", "Check that a model is whole", TAKES_JSON, verify_command},
    {"list", NULL, "", "List the pulled models", TAKES_JSON, list_command},
    {"rm", "HUB_ID", "HUB_ID", "Delete a pulled model", 0, remove_command},
};

enum { COMMAND_COUNT = sizeof COMMANDS / sizeof COMMANDS[0] };

static int show_overview(void) {
    puts("Runs Mixture-of-Experts models larger than memory, streaming their experts from disk.\n\n"
         "Usage: moestream COMMAND ...\n");
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        printf("  %-9s %s\n", COMMANDS[i].name, COMMANDS[i].summary);
    puts("\nmoestream COMMAND --help lists a command's options; --version prints the version.");
    return EXIT_SUCCESS;
}

static int dispatch(int count, char **words) {
    const char *name = words[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return show_overview();
    if (strcmp(name, "--version") == 0) {
        printf("moestream %s\n", moe_version());
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(name, COMMANDS[i].name) == 0) {
            arguments given = parse_arguments(&COMMANDS[i], count - 1, words + 1);
            return COMMANDS[i].run(&given);
        }
    wrong_call("there is no command '%s'; see moestream --help", name);
}

int main(int count, char **words) {
    if (count < 2)
        wrong_call("a command is missing; see moestream --help");
    // A file size limit then shows as a failed write, which is reported and can be resumed from.
    signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(count - 1, words + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status != EXIT_FAILURE)
        return fail("cannot write to standard output: %s", strerror(errno));
    return status;
}
