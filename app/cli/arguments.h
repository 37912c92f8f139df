// The command line, parsed.
#pragma once

#include "moestream.h"

enum { MAX_REPEATS = 64 };

// Options come in groups; a command names those that it takes.
enum {
    TAKES_PROMPT = 1 << 0,
    TAKES_FILE = 1 << 1,
    TAKES_IDS = 1 << 2,
    TAKES_CHAT = 1 << 3,
    TAKES_ENGINE = 1 << 4,
    TAKES_SAMPLING = 1 << 5,
    TAKES_LOGITS = 1 << 6,
    TAKES_REQUEST = 1 << 7,
    TAKES_PACKING = 1 << 8,
    TAKES_LENGTHS = 1 << 9,
    TAKES_JSON = 1 << 10,
    TAKES_SERVER = 1 << 11,
    TAKES_RUN = 1 << 12,
    TAKES_CACHE_DIR = 1 << 13,
    TAKES_AGENT = 1 << 14, // as its first operand, and words for it after --
    TAKES_THINKING = 1 << 15,
    TAKES_TEMPLATE = 1 << 16,
    TAKES_MIRRORS = 1 << 17,
    TAKES_MODELS = 1 << 18, // any number of them
    TAKES_PLAN = 1 << 19,
    TAKES_IMAGES = 1 << 20,
};

typedef struct {
    const char *items[MAX_REPEATS];
    size_t count;
} text_list;

// What was not given is NULL, false or 0; where 0 is a value, it is NaN or NOT_GIVEN.
#define NOT_GIVEN SIZE_MAX

typedef struct {
    const char *model; // of several, the first
    text_list models;
    const char *config;
    const char *prompt, *file, *ids, *system, *thinking, *json_schema, *chat_template;
    const char *logits, *hidden, *request, *output, *look_ahead;
    bool raw, json, ignore_eos, seeded, verbose;
    bool file_first; // --file came before --prompt
    const char *agent;
    char *const *agent_words; // which end in NULL
    bool print;
    bool for_serving; // of plan
    const char *layers;
    bool cluster;
    float cluster_timeout;
    moe_options engine;
    size_t max_tokens, thinking_budget, top_k, penalty_window, seed, bits, reply_tokens;
    float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    text_list stops, mirrors, images;
    size_t image_tokens;
    struct {
        const char *host, *api_key;
        size_t port, max_body, max_connections, max_queue;
        text_list origins, hosts, aliases;
        float idle;
        bool log;
    } server;
} arguments;

typedef struct {
    const char *name;
    const char *operand; // "MODEL", "[PATH]" where it may be left out, or NULL for none
    const char *usage, *summary;
    unsigned groups;
    int (*run)(const arguments *given);
    const char *needs; // options between '|', of which one must be given; or NULL
} command;

// As an option's highest value: no limit.
#define ANY 0x1p64

typedef enum { FLAG, TEXT, TEXTS, CHOICE, SIZE, COUNT, REAL } value_kind;

typedef struct {
    unsigned group;
    value_kind kind;
    const char *name, *short_name;
    const char *value; // for help; a choice's values stand between '|'
    size_t offset;
    double low, high; // of a count or a real
    const char *help;
} option_rule;

extern const option_rule OPTIONS[], *const OPTIONS_END;

// Whether the name that help gives a value stands for a file or a folder.
bool names_path(const char *value);

// Exits after --help or a wrong call.
arguments parse_arguments(const command *chosen, int count, char **words);
