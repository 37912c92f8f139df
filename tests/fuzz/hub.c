// A hub id or address, the names of a repository's files, and the headers of the hub's answer.
#include <string.h>

#include "base/file.h"
#include "fuzz/fuzz.h"
#include "hub/choice.h"
#include "hub/reply.h"

static char *copy_part(moe_arena *arena, moe_slice input, const char *name) {
    moe_slice part = part_named(input, name);
    char *copy = moe_arena_text(arena, part.data, part.length);
    REQUIRE(copy);
    return copy;
}

static void read_headers(char *lines) {
    moe_hub_reply reply = {0};
    moe_error error = {0};
    while (lines)
        moe_hub_reply_read(&reply, strsep(&lines, "\n"));
    moe_hub_reply_explain(&reply, "page", false, &error);
    check_outcome(false, &error);
    moe_hub_reply_clear(&reply);
}

static bool read_id(const char *text, moe_hub_id *id) {
    moe_error error = {0};
    if (!check_outcome(moe_hub_id_parse(text, id, &error), &error))
        return false;
    REQUIRE(moe_hub_name_is_safe(id->repository) && moe_hub_name_is_safe(id->revision));
    REQUIRE(!*id->tag || moe_hub_name_is_safe(id->tag));
    return true;
}

static bool has_weights(void *context, const char *tag, const moe_hub_listing *weights,
                        moe_error *error) {
    (void)context, (void)error;
    REQUIRE(weights->count && !*tag == !moe_hub_chosen_gguf(weights));
    moe_hub_lacks_a_part(weights);
    return true;
}

static bool choose(char *names, const char *tag) {
    moe_error error = {0};
    moe_hub_listing listing = {0};
    for (size_t i = 0; names && i < 64; i++) // naming each model takes quadratic time
        REQUIRE(
            moe_hub_listing_add(&listing, (moe_hub_file){.name = strsep(&names, "\n")}, &error));
    moe_hub_listing_sort(&listing);
    REQUIRE(moe_hub_each_model(&listing, has_weights, NULL, &error));
    bool chosen = check_outcome(moe_hub_choose(&listing, tag, MOE_HUB_IMAGES, &error), &error);
    if (chosen && moe_hub_chosen_gguf(&listing))
        REQUIRE(!moe_hub_lacks_a_part(&listing));
    moe_hub_listing_free(&listing);
    return chosen;
}

static bool run(moe_slice input) {
    moe_arena arena = {0};
    moe_hub_id id;
    read_headers(copy_part(&arena, input, "headers"));
    bool chosen = read_id(copy_part(&arena, input, "id"), &id) &&
                  choose(copy_part(&arena, input, "files"), id.tag);
    moe_arena_free(&arena);
    return chosen;
}

static void seed(slice_list *seeds) {
    add_written_seeds("hub", seeds);
}

const fuzz_target HUB_TARGET = {
    "hub", {"src/hub/*.c", "src/format/gguf_names.c", "src/format/shards.c"}, seed, run, 1000};
