#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agents.h"
#include "cluster.h"
#include "commands.h"
#include "control_filter.h"
#include "help.h"
#include "input.h"
#include "option_values.h"
#include "serve.h"
#include "terminal.h"

enum {
    TAKES_INPUT = TAKES_PROMPT | TAKES_FILE | TAKES_IDS,
    TAKES_TURNS = TAKES_THINKING | TAKES_TEMPLATE | TAKES_IMAGES
};

static const command COMMANDS[] = {
    {"run", "MODEL", "MODEL [[-p] TEXT] [--file F] [--ids 1,2,3]",
     "Stream a reply to a prompt, or to standard input",
     TAKES_INPUT | TAKES_RUN | TAKES_CHAT | TAKES_TURNS | TAKES_SAMPLING | TAKES_ENGINE |
         TAKES_JSON,
     .run = run_command},
    {"chat", "MODEL", "MODEL [--system TEXT]", "Talk with a model at the terminal",
     TAKES_CHAT | TAKES_TURNS | TAKES_SAMPLING | TAKES_ENGINE, .run = chat_command},
    {"serve", "[MODEL...]", "[MODEL...] [--host H] [--port P] [--api-key K]",
     "Serve the OpenAI, Anthropic and Ollama APIs, and a chat page",
     TAKES_MODELS | TAKES_SERVER | TAKES_TURNS | TAKES_SAMPLING | TAKES_ENGINE | TAKES_JSON,
     .run = serve_command},
    {"launch", "MODEL", AGENT_NAMES " MODEL [--print] [-- ARGUMENTS]",
     "Serve a model, and start a coding agent that is set up for it",
     TAKES_AGENT | TAKES_SERVER | TAKES_TURNS | TAKES_SAMPLING | TAKES_ENGINE,
     .run = launch_command},
    {"score", "MODEL", "MODEL (--file F | --ids 1,2,3) [--logits OUT.npy]",
     "Give the perplexity and logits of a text",
     TAKES_INPUT | TAKES_LOGITS | TAKES_ENGINE | TAKES_JSON, .run = score_command,
     "--file|--prompt|--ids"},
    {"check", "MODEL", "MODEL",
     "Score a built-in text, and say whether the model makes sense of it",
     TAKES_ENGINE | TAKES_JSON, .run = check_command},
    {"tokenize", "MODEL", "MODEL (-p TEXT | --file F)", "Print the token ids of a text",
     TAKES_PROMPT | TAKES_FILE, .run = tokenize_command, .needs = "--prompt|--file"},
    {"template", "MODEL", "MODEL --request F.json", "Print the prompt for a chat request",
     TAKES_REQUEST | TAKES_TEMPLATE, .run = template_command, .needs = "--request"},
    {"plan", "MODEL", "MODEL", "Show where the memory would go, and the speed to expect",
     TAKES_PLAN | TAKES_SERVER | TAKES_ENGINE | TAKES_JSON, .run = plan_command},
    {"bench", "MODEL", "MODEL", "Measure prefill and decode beside this machine's ceilings",
     TAKES_LENGTHS | TAKES_ENGINE | TAKES_JSON, .run = bench_command},
    {"pull", "HUB_ID", "HUB_ID [-o DIR] [--bits N] [--layers A-B]",
     "Download a model straight into a packed folder", TAKES_PACKING, .run = pull_command},
    {"pack", "MODEL", "MODEL -o DIR [--bits N] [--layers A-B]",
     "Write a packed folder from local files", TAKES_PACKING, .run = pack_command,
     .needs = "--output"},
    {"verify", "MODEL", "MODEL", "Check that a model is whole", TAKES_JSON, .run = verify_command},
    {"list", NULL, "", "List the models on this machine, and say whether they run", TAKES_JSON,
     .run = list_command},
    {"rm", "HUB_ID", "HUB_ID", "Delete a model that moestream downloaded", 0,
     .run = remove_command},
    {"cache", "list|clear", "list|clear [--cache-dir DIR]",
     "Show or delete the prompt cache on disk", TAKES_CACHE_DIR | TAKES_JSON, .run = cache_command},
    {"doctor", "[PATH]", "[PATH]",
     "Examine this machine and PATH's disk, and say what would make them faster",
     TAKES_MIRRORS | TAKES_JSON, .run = doctor_command},
    {0},
};

static int run_parsed(const command *chosen, arguments *given) {
    if (chosen->groups & TAKES_MODELS)
        check_sole_model_options(given);
    int status = given->cluster ? run_in_cluster(chosen, given) : chosen->run(given);
    // Only now, since the other end of a pipe may be slow to write.
    if (!status && given->prompt && !given->file && has_piped_input())
        note("standard input was not read; add --file - to join it to the prompt");
    return status;
}

static const command *command_named(const char *name) {
    for (const command *next = COMMANDS; next->name; next++)
        if (strcmp(name, next->name) == 0)
            return next;
    return NULL;
}

static int dispatch(int count, char **words) {
    const char *name = words[0];
    const command *chosen = command_named(name);
    if (chosen) {
        arguments given = parse_arguments(chosen, count - 1, words + 1);
        return run_parsed(chosen, &given);
    }
    bool help = is_choice("--help|-h|help", name);
    if (help && count > 1 && command_named(words[1]))
        show_help(command_named(words[1]));
    else if (help)
        show_overview(COMMANDS);
    else if (is_choice("--version|-v|-V|version", name))
        printf("moestream %s\n", moe_version());
    else if (strcmp(name, "--manual") == 0)
        show_manual(COMMANDS);
    else if (strcmp(name, "--complete") == 0)
        show_completions(COMMANDS, count - 1, words + 1);
    else
        wrong_call("there is no command '%s'; see moestream --help", name);
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    if (!filter_controls())
        return fail("out of memory");
    if (count < 2)
        wrong_call("a command is missing; see moestream --help");
    // A file size limit then shows as a failed write, which is reported and can be resumed from.
    signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(count - 1, words + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status != EXIT_FAILURE)
        return fail("cannot write to standard output: %s", strerror(errno));
    return status;
}
