// Harnesses for the parsers. scripts/fuzz runs them under libFuzzer, and test_properties.c under a
// seeded mutator. Each aborts if an input breaks one of its properties.
#pragma once

#include "base/arena.h"
#include "chat/reader.h"
#include "format/source.h"
#include "support/testing.h"
#include "text/tokenizer.h"

typedef struct {
    moe_slice *items;
    size_t count, capacity;
    moe_arena arena;
} slice_list;

void list_add(slice_list *list, moe_slice text);
void list_free(slice_list *list);

typedef struct {
    const char *name;
    const char *sources[4]; // patterns of files, whose string literals are the dictionary
    void (*seed)(slice_list *seeds);
    bool (*run)(moe_slice input); // true if the input was accepted; a zero follows it
    size_t quick_rounds;
} fuzz_target;

extern const fuzz_target SAFETENSORS_TARGET, GGUF_TARGET, PACKED_TARGET, QUANTIZATION_TARGET,
    CACHE_TARGET, TOKENIZER_TARGET, TEMPLATE_TARGET, INFERENCE_TARGET, OLLAMA_TARGET, SCHEMA_TARGET,
    CALLS_TARGET, REQUEST_TARGET, IMAGE_TARGET, HUB_TARGET, OPTIONS_TARGET;
#define FUZZ_TARGETS                                                                            \
    &SAFETENSORS_TARGET, &GGUF_TARGET, &PACKED_TARGET, &QUANTIZATION_TARGET, &CACHE_TARGET,     \
        &TOKENIZER_TARGET, &TEMPLATE_TARGET, &INFERENCE_TARGET, &OLLAMA_TARGET, &SCHEMA_TARGET, \
        &CALLS_TARGET, &REQUEST_TARGET, &IMAGE_TARGET, &HUB_TARGET, &OPTIONS_TARGET

// Runs on a copy of just the input's size, so that a sanitizer sees a read past it.
bool fuzz_run(const fuzz_target *target, const void *bytes, size_t length);

_Noreturn void broken(const char *file, int line, const char *property);
#define REQUIRE(property) ((property) ? (void)0 : broken(__FILE__, __LINE__, #property))

// A failure has a message, and no small input is refused for lack of memory. Returns `ok`.
bool check_outcome(bool ok, const moe_error *error);
// That the text is one value of strict JSON, in UTF-8.
void check_json(moe_slice text);
// That any ids of the text are the tokenizer's own, and decode to UTF-8.
void check_tokenizing(const moe_tokenizer *tokenizer, moe_slice text);
// Renders a conversation, infers the template's format, and reads a reply in it. True if it
// rendered.
bool check_chat_template(const char *source);
// That a reply reads the same whole and in pieces of `step` bytes. Returns how many calls it has.
size_t check_reply(moe_reading reading, moe_slice reply, size_t step);

// ---- Seeds and dictionaries

// Visits the paths in the checkout that match.
void each_path(const char *pattern, void (*visit)(const char *path, slice_list *list),
               slice_list *list);
void add_file(const char *path, slice_list *seeds);
void append_file(const char *path, moe_buffer *out);
// The inputs of tests/fuzz/seeds/NAME.txt, which lines of "====" part.
void add_written_seeds(const char *name, slice_list *seeds);
void gather_words(const fuzz_target *target, slice_list *words);

// ---- Inputs of several files, each after a line "--- NAME" or "--- NAME SIZE"

enum { MAX_PARTS = 16 };

typedef struct {
    char name[96];
    uint64_t size; // as stated, or 0
    moe_slice text;
} input_part;

size_t split_parts(moe_slice input, input_part parts[MAX_PARTS]);
// Empty if there is none.
moe_slice part_named(moe_slice input, const char *name);
void begin_part(moe_buffer *input, const char *name, uint64_t size);
// Writes the parts into an emptied scratch folder, and returns its path.
const char *write_parts(moe_slice input);

// ---- Mutation

// One change that tends to keep the syntax: a value, a number, a word or a member at a time.
void mutate(moe_buffer *input, const slice_list *seeds, const slice_list *words, uint64_t *random);
