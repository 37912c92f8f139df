// A command line and its config file. Where the program would exit, the fakes below jump back.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "fuzz/fuzz.h"

#undef fail // cmocka's
// Whole, so that its strings, which the program keeps for good, can be freed after each input.
#include "../../app/cli/config_file.c" // NOLINT(bugprone-suspicious-include)
#include "../../app/cli/help.h"

enum { MOST_WORDS = 2 * MAX_REPEATS };

static jmp_buf leave;
static moe_slice config;

void wrong_call(const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    REQUIRE(vsnprintf(message, sizeof message, format, values) > 0);
    va_end(values);
    longjmp(leave, 1);
}

void show_help(const command *chosen) {
    (void)chosen;
    longjmp(leave, 1);
}

int read_whole(const char *path, text *contents) {
    (void)path;
    contents->data = strndup(config.data, config.length);
    REQUIRE(contents->data);
    contents->length = strlen(contents->data);
    return 0;
}

const char *needed_text(const char *made) {
    REQUIRE(made);
    return made;
}

size_t byte_order_mark(const char *data) {
    (void)data;
    return 0;
}

static void check_ranges(const arguments *given) {
    for (const option_rule *rule = OPTIONS; rule < OPTIONS_END; rule++) {
        const void *value = (const char *)given + rule->offset;
        if (rule->kind == TEXTS)
            REQUIRE(((const text_list *)value)->count <= MAX_REPEATS);
        if (rule->kind == CHOICE && *(const char *const *)value)
            REQUIRE(is_choice(rule->value, *(const char *const *)value));
        if (rule->kind == COUNT && *(const size_t *)value != NOT_GIVEN)
            REQUIRE((double)*(const size_t *)value <= rule->high);
    }
}

static bool parses(char *line) {
    static const command any = {"any", "[MODEL...]", "", "", .groups = ~(unsigned)TAKES_AGENT};
    char *words[MOST_WORDS];
    int count = 0;
    while (count < MOST_WORDS && line)
        words[count++] = strsep(&line, " ");
    arguments given = parse_arguments(&any, count, words);
    check_ranges(&given);
    return true;
}

static bool run(moe_slice input) {
    moe_slice line = part_named(input, "words");
    config = part_named(input, "config");
    moe_arena_free(&strings);
    if (setjmp(leave))
        return false;
    return parses((char *)needed_text(moe_arena_text(&strings, line.data, line.length)));
}

static void seed(slice_list *seeds) {
    add_written_seeds("options", seeds);
}

const fuzz_target OPTIONS_TARGET = {
    "options", {"app/cli/arguments.c", "app/cli/option_names.c"}, seed, run, 1000};
