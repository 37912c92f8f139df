// The program that scripts/fuzz runs. Beside libFuzzer's options it takes --target=NAME,
// --cpu-seconds=N, and --seed-into=FOLDER, which writes the target's seeds there and its dictionary
// beside it.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/numbers.h"
#include "fuzz/fuzz.h"

int __lsan_do_recoverable_leak_check(void); // NOLINT(bugprone-reserved-identifier)
int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t room);

static const fuzz_target *target;
static slice_list seeds, words;
// libFuzzer's own limits are by the wall clock, which says little on a busy machine.
static clock_t deadline;
enum { SLOWEST_INPUT_SECONDS = 30 };

static void write_seeds(const char *folder) {
    moe_error error = {0};
    moe_buffer dictionary = {0};
    for (size_t i = 0; i < words.count; i++) {
        moe_buffer_text(&dictionary, "\"");
        for (size_t at = 0; at < words.items[i].length; at++)
            moe_buffer_printf(&dictionary, "\\x%02x", (uint8_t)words.items[i].data[at]);
        moe_buffer_text(&dictionary, "\"\n");
    }
    REQUIRE(moe_make_folders(folder, &error) &&
            moe_file_replace(moe_arena_printf(&seeds.arena, "%s.dict", folder), dictionary.data,
                             dictionary.length, &error));
    moe_buffer_free(&dictionary);
    for (size_t i = 0; i < seeds.count; i++)
        REQUIRE(moe_file_replace(moe_arena_printf(&seeds.arena, "%s/seed-%zu", folder, i),
                                 seeds.items[i].data, seeds.items[i].length, &error));
}

static const char *option(int count, char **arguments, const char *prefix) {
    for (int i = 1; i < count; i++)
        if (moe_name_starts(arguments[i], prefix))
            return arguments[i] + strlen(prefix);
    return NULL;
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    static const fuzz_target *const targets[] = {FUZZ_TARGETS};
    const char *name = option(*count, *arguments, "--target=");
    const char *folder = option(*count, *arguments, "--seed-into=");
    const char *seconds = option(*count, *arguments, "--cpu-seconds=");
    deadline = seconds ? strtol(seconds, NULL, 10) * CLOCKS_PER_SEC : 0;
    for (size_t i = 0; i < MOE_COUNT(targets); i++)
        if (!name)
            puts(targets[i]->name);
        else if (strcmp(name, targets[i]->name) == 0)
            target = targets[i];
    if (!target) {
        if (name)
            fprintf(stderr, "there is no target %s\n", name);
        exit(name != NULL);
    }
    target->seed(&seeds);
    gather_words(target, &words);
    if (!folder)
        return 0;
    write_seeds(folder);
    exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    clock_t start = clock();
    fuzz_run(target, bytes, length);
    clock_t end = clock();
    REQUIRE(end - start < SLOWEST_INPUT_SECONDS * CLOCKS_PER_SEC);
    if (deadline && end > deadline) {
        // Once: the chat formats keep replies, so libFuzzer would look after nearly every input.
        REQUIRE(!__lsan_do_recoverable_leak_check());
        deadline = 0;
        raise(SIGUSR1); // libFuzzer then ends in good order
    }
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed) {
    uint64_t random = seed;
    if (random_bits(&random) % 4 == 0)
        return LLVMFuzzerMutate(bytes, length, room);
    moe_buffer input = {0};
    moe_buffer_append(&input, bytes, length);
    mutate(&input, &seeds, &words, &random);
    length = moe_min(input.length, room);
    memcpy(bytes, input.data, length);
    moe_buffer_free(&input);
    return length;
}
