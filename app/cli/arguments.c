#include "arguments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "agents.h"
#include "config_file.h"
#include "help.h"
#include "option_names.h"
#include "option_values.h"
#include "terminal.h"

#define AT(field) offsetof(arguments, field)
#define TAKES_RANKS (TAKES_ENGINE | TAKES_PACKING)

// clang-format off
const option_rule OPTIONS[] = {
    {TAKES_PROMPT, TEXT, "--prompt", "-p", "TEXT", AT(prompt), 0, 0, "The text"},
    {TAKES_FILE, TEXT, "--file", "-f", "FILE", AT(file), 0, 0, 
     "Read text from a file, or with - from standard input"},
    {TAKES_IDS, TEXT, "--ids", NULL, "1,2,3", AT(ids), 0, 0, "Token ids, used as given"},
    {TAKES_RUN, FLAG, "--raw", NULL, "", AT(raw), 0, 0, "Leave out the chat template"},
    {TAKES_RUN, TEXTS, "--image", NULL, "FILE", AT(images), 0, 0,
     "A PNG, JPEG or WebP image to go before the text; may be repeated"},
    {TAKES_RUN, TEXT, "--json-schema", NULL, "FILE", AT(json_schema), 0, 0,
     "Hold the reply to this JSON Schema"},
    {TAKES_CHAT, TEXT, "--system", NULL, "TEXT", AT(system), 0, 0, "A system message"},
    {TAKES_THINKING, CHOICE, "--thinking", NULL, "on|off", AT(thinking), 0, 0,
     "Reasoning, for a model that has it"},
    {TAKES_THINKING, COUNT, "--thinking-budget", NULL, "N", AT(thinking_budget), 0, 0x1p31,
     "Close the reasoning after this many tokens"},
    {TAKES_IMAGES, COUNT, "--image-tokens", NULL, "N", AT(image_tokens), 1, 0x1p16,
     "Scale an image down to at most this many tokens (2048)"},
    {TAKES_TEMPLATE, TEXT, "--chat-template", NULL, "FILE", AT(chat_template), 0, 0,
     "A Jinja template in place of the model's own"},
    {TAKES_LOGITS, TEXT, "--logits", NULL, "OUT.npy", AT(logits), 0, 0,
     "Write float32 [tokens, vocab_size]"},
    {TAKES_LOGITS, TEXT, "--hidden", NULL, "OUT.npy", AT(hidden), 0, 0,
     "Write the final hidden states, float32 [tokens, hidden_size]"},
    {TAKES_REQUEST, TEXT, "--request", NULL, "FILE", AT(request), 0, 0,
     "JSON with messages, tools and chat_template_kwargs"},
    {TAKES_PACKING, TEXT, "--output", "-o", "DIR", AT(output), 0, 0, "The packed folder"},
    {TAKES_PACKING, COUNT, "--bits", NULL, "N", AT(bits), 2, 8, "Quantize float and FP8 weights"},
    {TAKES_PACKING, TEXT, "--layers", NULL, "A-B", AT(layers), 0, 0,
     "Only these layers, for one rank of a cluster"},
    {TAKES_PACKING, SIZE, "--memory", NULL, "SIZE", AT(engine.memory), 0, 0,
     "With --cluster: the budget that this rank will run with"},
    {TAKES_LENGTHS, COUNT, "--prompt-tokens", NULL, "N", AT(engine.prompt_tokens), 1, 0x1p24,
     "Length of the prompt (512)"},
    {TAKES_LENGTHS, COUNT, "--max-tokens", "-n", "N", AT(reply_tokens), 1, 0x1p24,
     "Tokens to decode (64)"},

    {TAKES_AGENT, FLAG, "--print", NULL, "", AT(print), 0, 0,
     "Only show the command that starts the agent"},
    {TAKES_PLAN, FLAG, "--serve", NULL, "", AT(for_serving), 0, 0,
     "Plan for serve, with the server's options below"},
    {TAKES_PLAN, FLAG, "--no-forecast", NULL, "", AT(engine.no_forecast), 0, 0,
     "Show only the memory, and time nothing"},

    {TAKES_MODELS, TEXT, "--config", NULL, "FILE", AT(config), 0, 0,
     "Read options and models from lines of NAME = VALUE"},
    {TAKES_MODELS, TEXTS, "--alias", NULL, "NAME=MODEL", AT(server.aliases), 0, 0,
     "Another name for a served model; may be repeated"},
    {TAKES_SERVER, REAL, "--idle", NULL, "SECONDS", AT(server.idle), 0, 1e9,
     "Unload a model that has been unused for so long (never)"},
    {TAKES_SERVER, TEXT, "--host", NULL, "HOST", AT(server.host), 0, 0,
     "Address to listen on (127.0.0.1)"},
    {TAKES_SERVER, COUNT, "--port", NULL, "N", AT(server.port), 0, 65535,
     "Port to listen on (8080); 0 takes a free one"},
    {TAKES_SERVER, TEXT, "--api-key", NULL, "KEY", AT(server.api_key), 0, 0,
     "Require this key ($MOESTREAM_API_KEY)"},
    {TAKES_SERVER, TEXTS, "--allow-origin", NULL, "URL", AT(server.origins), 0, 0,
     "Answer web pages of this origin, or of '*'; may be repeated"},
    {TAKES_SERVER, TEXTS, "--allow-host", NULL, "NAME", AT(server.hosts), 0, 0,
     "Answer under this host name, or '*'; may be repeated"},
    {TAKES_SERVER, COUNT, "--parallel", NULL, "N", AT(engine.parallel), 1, 64,
     "Requests that run at once (8)"},
    {TAKES_SERVER, COUNT, "--max-queue", NULL, "N", AT(server.max_queue), 0, 4096,
     "Requests that may wait for those (64)"},
    {TAKES_SERVER, COUNT, "--max-connections", NULL, "N", AT(server.max_connections), 1, 4096,
     "Open connections (128)"},
    {TAKES_SERVER, SIZE, "--max-body", NULL, "SIZE", AT(server.max_body), 0, 0,
     "Largest request (1/1024 of --memory, from 512K to 4M)"},
    {TAKES_SERVER, FLAG, "--log", NULL, "", AT(server.log), 0, 0,
     "Print a line for each reply and each refusal"},

    {TAKES_SAMPLING, COUNT, "--max-tokens", "-n", "N", AT(max_tokens), 1, ANY,
     "Longest reply (as long as the context allows)"},
    {TAKES_SAMPLING, REAL, "--temperature", NULL, "T", AT(temperature), 0, 1000,
     "0 is greedy; sampling defaults are the model's own"},
    {TAKES_SAMPLING, COUNT, "--top-k", NULL, "N", AT(top_k), 0, 0x1p32,
     "Keep the N likeliest tokens; 0 keeps all"},
    {TAKES_SAMPLING, REAL, "--top-p", NULL, "P", AT(top_p), 0, 1,
     "Keep the likeliest tokens that add up to P"},
    {TAKES_SAMPLING, REAL, "--min-p", NULL, "P", AT(min_p), 0, 1,
     "Keep tokens at least P times as likely as the best"},
    {TAKES_SAMPLING, REAL, "--repetition-penalty", NULL, "X", AT(repetition_penalty), 0.001, 1000,
     "Scale down tokens already seen; 1 is off"},
    {TAKES_SAMPLING, REAL, "--presence-penalty", NULL, "X", AT(presence_penalty), -1000, 1000,
     "Subtract X from tokens of the reply"},
    {TAKES_SAMPLING, REAL, "--frequency-penalty", NULL, "X", AT(frequency_penalty), -1000, 1000,
     "The same, for each time that they occur"},
    {TAKES_SAMPLING, COUNT, "--penalty-window", NULL, "N", AT(penalty_window), 0, 0x1p32,
     "Penalize only the last N tokens; 0 counts all"},
    {TAKES_SAMPLING, COUNT, "--seed", NULL, "N", AT(seed), 0, ANY, "Repeat a sampled reply"},
    {TAKES_SAMPLING, TEXTS, "--stop", NULL, "TEXT", AT(stops), 0, 0,
     "End the reply before this text; may be repeated"},
    {TAKES_SAMPLING, FLAG, "--ignore-eos", NULL, "", AT(ignore_eos), 0, 0,
     "Go on past the model's stop tokens"},

    {TAKES_ENGINE, SIZE, "--memory", NULL, "SIZE", AT(engine.memory), 0, 0,
     "Ceiling for the whole process (most of what is free)"},
    {TAKES_ENGINE, COUNT, "--expert-cache", NULL, "N", AT(engine.expert_cache), 1, ANY,
     "At most N routed experts in RAM"},
    {TAKES_ENGINE, COUNT, "--ctx", NULL, "N", AT(engine.context), 1, 0x1p24,
     "Context length (the model's, or what the budget leaves)"},
    {TAKES_ENGINE, COUNT, "--kv-bits", NULL, "16|8", AT(engine.kv_bits), 8, 16,
     "Width of cached keys and values (16)"},
    {TAKES_ENGINE, REAL, "--yarn", NULL, "FACTOR", AT(engine.yarn), 1, 1024,
     "Extend the trained context by this factor, with YaRN"},
    {TAKES_ENGINE, COUNT, "--threads", NULL, "N", AT(engine.threads), 1, 1024,
     "Compute threads (one for each core)"},
    {TAKES_ENGINE, COUNT, "--chunk", NULL, "N", AT(engine.chunk), 1, 65536,
     "Tokens in a prefill step"},
    {TAKES_ENGINE, CHOICE, "--precision", NULL, "fast|f32", AT(engine.precision), 0, 0,
     "f32 is for comparing with other implementations"},
    {TAKES_ENGINE, CHOICE, "--device", NULL, "auto|cpu|cuda|vulkan", AT(engine.device), 0, 0, "Back end"},
    {TAKES_ENGINE, SIZE, "--vram", NULL, "SIZE", AT(engine.vram), 0, 0, "Ceiling for GPU memory"},
    {TAKES_ENGINE, COUNT, "--vram-experts", NULL, "N", AT(engine.vram_experts), 1, ANY,
     "At most N routed experts on the GPU"},
    {TAKES_ENGINE, CHOICE, "--cpu-experts", NULL, "auto|off|all", AT(engine.cpu_experts), 0, 0,
     "The CPU's share of experts that the GPU lacks (auto)"},
    {TAKES_ENGINE, COUNT, "--gpu-layers", NULL, "N", AT(engine.gpu_layers), 1, ANY,
     "Layers on the GPU (as many as fit)"},
    {TAKES_ENGINE, CHOICE, "--prompt-cache", NULL, "off|ram|disk", AT(engine.prompt_cache), 0, 0,
     "Where prompts' state is kept (disk for serve and chat)"},
    {TAKES_ENGINE | TAKES_CACHE_DIR, TEXT, "--cache-dir", NULL, "DIR", AT(engine.cache_dir), 0, 0,
     "Keep it in this folder (~/.cache/moestream/prompts)"},
    {TAKES_ENGINE, SIZE, "--cache-size", NULL, "SIZE", AT(engine.cache_size), 0, 0,
     "Ceiling for that folder (10G)"},
    {TAKES_ENGINE, COUNT, "--stream-layers", NULL, "N", AT(engine.streamed_layers), 1, ANY,
     "Layers whose dense weights stay on disk (as few as fit)"},
    {TAKES_ENGINE, CHOICE, "--draft", NULL, "auto|off|mtp|lookup", AT(engine.draft), 0, 0,
     "Speculative decoding; the reply stays the same (auto)"},
    {TAKES_ENGINE, COUNT, "--draft-tokens", NULL, "N", AT(engine.draft_tokens), 1, 31,
     "Draft tokens in a step; with auto, the most (7)"},
    {TAKES_ENGINE, FLAG, "--preload", NULL, "", AT(engine.preload), 0, 0,
     "Read every expert at start"},
    {TAKES_ENGINE, CHOICE, "--look-ahead", NULL, "on|off", AT(look_ahead), 0, 0,
     "Read the next layer's likely experts early (on)"},
    {TAKES_ENGINE | TAKES_MIRRORS, TEXTS, "--mirror", NULL, "PATH", AT(mirrors), 0, 0,
     "A copy of the model on another drive, to read from too; may be repeated"},
    {TAKES_ENGINE, CHOICE, "--io", NULL, "auto|uring|pread|buffered", AT(engine.io), 0, 0,
     "How to read"},
    {TAKES_ENGINE, CHOICE, "--isa", NULL, "auto|scalar|avx2|avxvnni|avx512|amx|neon", AT(engine.isa), 0, 0,
     "Instruction set"},
    {TAKES_RANKS, FLAG, "--cluster", NULL, "", AT(cluster), 0, 0,
     "Be one rank of an mpirun job that shares the layers"},
    {TAKES_RANKS, TEXT, "--split", NULL, "A-B,C-D", AT(engine.split), 0, 0,
     "Each rank's layers (by memory and measured speed)"},
    {TAKES_RANKS, REAL, "--cluster-timeout", NULL, "SECONDS", AT(cluster_timeout), 1, 86400,
     "End the job when a rank is silent for so long (30)"},
    {TAKES_CHAT, FLAG, "--verbose", "-v", "", AT(verbose), 0, 0,
     "Show the statistics of each reply, as run always does"},
    {TAKES_JSON, FLAG, "--json", NULL, "", AT(json), 0, 0, "Print one JSON object"},
};
// clang-format on

const option_rule *const OPTIONS_END = OPTIONS + sizeof OPTIONS / sizeof OPTIONS[0];

bool names_path(const char *value) {
    return strstr(value, "FILE") || strstr(value, "DIR") || strstr(value, "PATH") ||
           strstr(value, "OUT");
}

_Noreturn static void refuse_option(const command *chosen, const char *word, size_t length) {
    const option_rule *meant = nearest_option(chosen, word, length);
    if (meant)
        wrong_call("%s has no option %.*s; did you mean %s?", chosen->name, (int)length, word,
                   meant->name);
    wrong_call("%s has no option %.*s; see moestream %s --help", chosen->name, (int)length, word,
               chosen->name);
}

// Other programs take the model as an option. True for that option's name, which is to be passed
// over; of "--model=NAME", the name is left.
static bool announces_model(const command *chosen, char **word) {
    if (!chosen->operand || !strstr(chosen->operand, "MODEL"))
        return false;
    if (strncmp(*word, "--model=", strlen("--model=")) == 0)
        *word += strlen("--model=");
    else if (is_choice("-m|--model", *word))
        return true;
    return false;
}

// Moves `*at` to the option's last word.
static const option_rule *parse_option(const command *chosen, arguments *given, int count,
                                       char **words, int *at) {
    const char *word = words[*at], *following = *at + 1 < count ? words[*at + 1] : NULL;
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        show_help(chosen);
        exit(EXIT_SUCCESS);
    }
    size_t length = strcspn(word, "=");
    const option_rule *known = find_option(chosen, word, length);
    if (!known)
        refuse_option(chosen, word, length);
    const char *value = word[length] ? word + length + 1 : following;
    if (known->kind == FLAG ? word[length] != '\0' : !value)
        wrong_call("%s %s", known->name, known->kind == FLAG ? "takes no value" : "needs a value");
    complaint why;
    if (!set_option(given, known, value, &why))
        wrong_call("%s", why.text);
    *at += known->kind != FLAG && !word[length];
    return known;
}

static arguments nothing_given(void) {
    return (arguments){
        .engine.size = sizeof(moe_options),
        .thinking_budget = NOT_GIVEN,
        .top_k = NOT_GIVEN,
        .penalty_window = NOT_GIVEN,
        .server = {.port = NOT_GIVEN, .max_queue = NOT_GIVEN, .idle = NAN},
        .temperature = NAN,
        .top_p = NAN,
        .min_p = NAN,
        .repetition_penalty = NAN,
        .presence_penalty = NAN,
        .frequency_penalty = NAN,
    };
}

// Adds the command line's words to what is given.
static arguments read_words(const command *chosen, arguments given, int count, char **words) {
    bool lacking = chosen->needs;
    for (int i = 0; i < count; i++) {
        if (chosen->groups & TAKES_AGENT && strcmp(words[i], "--") == 0) {
            given.agent_words = words + i + 1;
            break;
        }
        if (announces_model(chosen, &words[i]))
            continue;
        if (words[i][0] == '-') {
            const char *name = parse_option(chosen, &given, count, words, &i)->name;
            lacking = lacking && !is_choice(chosen->needs, name);
        } else if (chosen->groups & TAKES_AGENT && !given.agent) {
            if (!is_choice(AGENT_NAMES, given.agent = words[i]))
                wrong_call("%s takes %s first, not '%s'", chosen->name, AGENT_NAMES, words[i]);
        } else if (chosen->operand && (!given.models.count || chosen->groups & TAKES_MODELS)) {
            if (given.models.count == MAX_REPEATS)
                wrong_call("%s takes %d models at most", chosen->name, MAX_REPEATS);
            if (!*words[i] && chosen->groups & TAKES_MODELS)
                wrong_call("a MODEL is empty; usage: moestream %s %s", chosen->name, chosen->usage);
            given.models.items[given.models.count++] = words[i];
        } else if (chosen->groups & TAKES_RUN && !given.prompt) {
            given.prompt = words[i];
        } else {
            wrong_call("unexpected '%s'; usage: moestream %s %s", words[i], chosen->name,
                       chosen->usage);
        }
    }
    given.model = given.models.items[0];
    if (chosen->operand && *chosen->operand != '[' && !(given.model && *given.model))
        wrong_call("%s is missing; usage: moestream %s %s", chosen->operand, chosen->name,
                   chosen->usage);
    if (lacking)
        wrong_call("%s needs %s; usage: moestream %s %s", chosen->name, chosen->needs, chosen->name,
                   chosen->usage);
    if (given.ids && (given.prompt || given.file))
        wrong_call("--ids takes the place of --prompt and --file; give only one of them");
    return given;
}

arguments parse_arguments(const command *chosen, int count, char **words) {
    arguments given = read_words(chosen, nothing_given(), count, words);
    if (given.config) { // the command line has the last word
        arguments configured = nothing_given();
        read_config_file(chosen, given.config, given.models.count, &configured);
        given = read_words(chosen, configured, count, words);
    }
    static text_list mirrors; // the arguments are copied, and the engine's options point here
    mirrors = given.mirrors;
    given.engine.mirrors = mirrors.items;
    given.engine.mirror_count = mirrors.count;
    given.engine.no_look_ahead = given.look_ahead && strcmp(given.look_ahead, "off") == 0;
    return given;
}
