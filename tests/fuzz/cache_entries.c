// A prompt cache's folder. Whatever is read from it without a failure is what was written.
#include <stdlib.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "prompt_cache/tiers.h"

enum { ROW_BYTES = 3, BODY_BYTES = ROW_BYTES * MOE_PAGE_POSITIONS };

// The body that the seeds have for a label.
static moe_body fill(const moe_entry_label *label, char bytes[BODY_BYTES]) {
    uint64_t random = label->own.low + label->kind;
    for (size_t i = 0; i < BODY_BYTES; i++)
        bytes[i] = (char)random_bits(&random);
    size_t length = label->kind == MOE_ENTRY_HIDDEN ? ROW_BYTES * label->count : BODY_BYTES;
    return (moe_body){{{NULL, bytes, length}}};
}

static moe_entry_label label_of(moe_entry_kind kind, size_t count) {
    int32_t tokens[MOE_PAGE_POSITIONS];
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)(i * i);
    return moe_entry_label_of((moe_cache_key){1, 2}, kind, tokens, count);
}

static moe_cache_tiers open_tiers(const char *path) {
    moe_cache_tiers tiers = {.folder = moe_disk_open(path, "model", &(moe_error){0}),
                             .disk_limit = 4 * moe_disk_bytes(BODY_BYTES)};
    REQUIRE(tiers.folder);
    return tiers;
}

static void put(moe_cache_tiers *tiers, moe_entry_label label) {
    char bytes[BODY_BYTES];
    moe_body body = fill(&label, bytes);
    moe_tiers_begin_puts(tiers);
    moe_tiers_put(tiers, &label, &body, INT64_MAX / 2);
    moe_tiers_end_puts(tiers);
}

static bool restore(moe_cache_tiers *tiers, moe_entry_label label) {
    size_t shared;
    char got[BODY_BYTES], expected[BODY_BYTES];
    moe_entry *entry = moe_tiers_find(tiers, &label, &shared);
    if (!entry || !moe_tiers_get(tiers, entry, &(moe_body){{{NULL, got, BODY_BYTES}}}))
        return false;
    REQUIRE(shared && memcmp(entry->label.tokens, label.tokens, shared * sizeof(int32_t)) == 0);
    moe_body body = fill(&entry->label, expected);
    REQUIRE(memcmp(got, expected, moe_body_bytes(&body)) == 0);
    return true;
}

static bool run(moe_slice input) {
    moe_cache_tiers tiers = open_tiers(write_parts(input));
    moe_tiers_refresh(&tiers);
    bool restored = false;
    for (moe_entry_kind kind = 0; kind <= MOE_ENTRY_CHECKPOINT; kind++)
        restored |= restore(&tiers, label_of(kind, MOE_PAGE_POSITIONS));
    // No damage keeps a new entry out.
    put(&tiers, label_of(MOE_ENTRY_CHECKPOINT, 7));
    REQUIRE(restore(&tiers, label_of(MOE_ENTRY_CHECKPOINT, 7)));
    moe_tiers_free(&tiers);
    return restored;
}

static void add_entries(moe_entry_kind kind, size_t count, slice_list *seeds) {
    moe_error error = {0};
    const char *path = write_parts((moe_slice){"", 0});
    moe_cache_tiers tiers = open_tiers(path);
    put(&tiers, label_of(kind, count));
    put(&tiers, label_of(MOE_ENTRY_PAGE, 2));
    moe_tiers_free(&tiers);
    moe_source *folder = moe_source_open_folder(path, &error);
    REQUIRE(folder);
    moe_buffer input = {0};
    for (const moe_source_file *file = folder->files; file < folder->files + folder->file_count;
         file++) {
        begin_part(&input, file->name, 0);
        REQUIRE(moe_source_read(folder, file, 0, file->size, &input, &error));
    }
    list_add(seeds, moe_slice_of(&input));
    moe_buffer_free(&input);
    folder->close(folder);
}

static void seed(slice_list *seeds) {
    add_entries(MOE_ENTRY_PAGE, 5, seeds);
    add_entries(MOE_ENTRY_HIDDEN, 9, seeds);
    add_entries(MOE_ENTRY_CHECKPOINT, MOE_PAGE_POSITIONS, seeds);
}

const fuzz_target CACHE_TARGET = {"cache", {"src/prompt_cache/disk.c"}, seed, run, 40};
