#include "hub/choice.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/container.h"
#include "format/gguf_names.h"
#include "format/text_files.h"

// For a repository of GGUF files named with no tag: the usual trade of size for quality first.
static const char *const default_tags[] = {"Q4_K_M", "Q4_K_S", "Q4_0", "MXFP4", "IQ4_XS", "Q8_0"};

// Drops the files that `wanted` turns down.
static void keep(moe_hub_listing *listing, bool (*wanted)(const char *name, const void *context),
                 const void *context) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (wanted(listing->files[i].name, context))
            listing->files[kept++] = listing->files[i];
    listing->count = kept;
}

// The first file that passes `test`, or NULL.
static const char *first(const moe_hub_listing *listing, bool (*test)(const char *name)) {
    for (size_t i = 0; i < listing->count; i++)
        if (test(listing->files[i].name))
            return listing->files[i].name;
    return NULL;
}

// STEM-00002-of-00005.EXTENSION; a file that stands alone is part 1 of 1.
typedef struct {
    const char *name;
    size_t stem, part, parts;
} shard;

static shard read_shard(const char *name) {
    const char *extension = strrchr(name, '.');
    moe_shard_name numbered;
    if (moe_shard_name_parse(name, extension, &numbered) && numbered.start)
        return (shard){name, numbered.start - 1, numbered.index, numbered.count};
    return (shard){name, (size_t)(extension - name), 1, 1};
}

static bool same_stem(shard a, shard b) {
    return a.stem == b.stem && strncmp(a.name, b.name, a.stem) == 0;
}

static bool in_set(const char *name, const void *member) {
    const shard *of = member;
    if (!moe_name_ends(name, strrchr(of->name, '.')))
        return false;
    shard file = read_shard(name);
    return same_stem(file, *of) && file.parts == of->parts;
}

// The number of the first part of the set that is not listed, or 0.
static size_t missing_part(const moe_hub_listing *listing, shard member) {
    size_t next = 1;
    for (size_t i = 0; i < listing->count; i++)
        if (in_set(listing->files[i].name, &member))
            next += read_shard(listing->files[i].name).part == next;
    return next > member.parts ? 0 : next;
}

static bool starts_gguf_model(const char *name) {
    return moe_is_gguf_model_name(name) && read_shard(name).part == 1;
}

typedef enum { NO_MATCH, VARIANT, WORD, BASE_NAME, WHOLE_PATH } match;

// Whether `at` follows the mark of Unsloth's variant of a type, as in UD-Q4_K_M.
static bool is_variant(const char *name, const char *at) {
    return at - name >= 3 && strncasecmp(at - 3, "UD-", 3) == 0;
}

static match match_tag(const char *name, const char *tag) {
    const char *stem_end = name + read_shard(name).stem;
    size_t length = strlen(tag);
    match best = NO_MATCH;
    for (const char *at = strcasestr(name, tag); at; at = strcasestr(at + 1, tag)) {
        // An underscore may come before a type, but one after it continues it, except in MXFP4_MOE.
        const char *after = at + length + (strncasecmp(at + length, "_MOE", 4) == 0 ? 4 : 0);
        if ((at > name && !strchr("-._/", at[-1])) || !strchr("-./", *after))
            continue;
        match found = is_variant(name, at) ? VARIANT : WORD;
        if (at + length >= stem_end && (at == name || at == moe_base_name(name)))
            found = at == name ? WHOLE_PATH : BASE_NAME;
        best = found > best ? found : best;
    }
    return best;
}

// How many models match `tag` best, and the first of them. An empty tag matches them all.
static size_t find_models(const moe_hub_listing *listing, const char *tag, shard *model) {
    match best = VARIANT;
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->files[i].name;
        match found = !starts_gguf_model(name) ? NO_MATCH : *tag ? match_tag(name, tag) : WORD;
        if (found < best)
            continue;
        if (found > best || !count) {
            best = found;
            *model = read_shard(name);
            count = 1;
        } else if (!same_stem(read_shard(name), *model)) { // not the same one, both split and whole
            count++;
        }
    }
    return count;
}

// The shortest end of the model's name that picks it alone.
static void append_tag(moe_buffer *tags, const moe_hub_listing *listing, shard model) {
    moe_buffer_text(tags, tags->length ? ", " : "");
    size_t start = tags->length;
    for (size_t at = model.stem; at--;) {
        if ((at && !strchr("-./", model.name[at - 1])) || is_variant(model.name, model.name + at))
            continue;
        moe_buffer_truncate(tags, start);
        moe_buffer_append(tags, model.name + at, model.stem - at);
        shard found;
        if (tags->failed ||
            (find_models(listing, tags->data + start, &found) == 1 && same_stem(found, model)))
            return;
    }
}

static bool offer_tags(const moe_hub_listing *listing, const char *problem, moe_error *error) {
    moe_buffer tags = {0};
    shard previous = {.name = ""};
    for (size_t i = 0; i < listing->count && tags.length < sizeof error->message; i++) {
        const char *name = listing->files[i].name;
        if (!starts_gguf_model(name) || same_stem(read_shard(name), previous))
            continue;
        previous = read_shard(name);
        append_tag(&tags, listing, previous);
    }
    if (tags.failed || !tags.data)
        moe_error_record(error, MOE_ERROR_ARGUMENT, "%s", problem);
    else
        moe_error_record(error, MOE_ERROR_ARGUMENT, "%s; after a colon, name one of %s", problem,
                         tags.data);
    moe_buffer_free(&tags);
    return false;
}

typedef struct {
    shard model;
    const char *head, *table, *projector; // or NULL
} gguf_choice;

static bool in_gguf_choice(const char *name, const void *context) {
    const gguf_choice *choice = context;
    return name == choice->head || name == choice->table || name == choice->projector ||
           in_set(name, &choice->model);
}

static const char *find_side_file(const moe_hub_listing *listing, const char *model,
                                  unsigned (*rank_of)(const char *name, const char *model)) {
    const char *found = NULL;
    unsigned best = MOE_UNSUITED;
    for (size_t i = 0; i < listing->count; i++) {
        unsigned rank = rank_of(listing->files[i].name, model);
        if (rank < best) {
            best = rank;
            found = listing->files[i].name;
        }
    }
    return found;
}

static const char *find_projector(const moe_hub_listing *listing, const char *model) {
    bool mixed = false;
    for (size_t i = 0; i < listing->count; i++)
        mixed |= starts_gguf_model(listing->files[i].name) &&
                 !moe_gguf_same_base(listing->files[i].name, model);
    return find_side_file(listing, model,
                          mixed ? moe_gguf_named_projector_rank : moe_gguf_projector_rank);
}

static bool choose_gguf(moe_hub_listing *listing, const char *tag, moe_hub_scope scope,
                        moe_error *error) {
    shard model;
    size_t count = find_models(listing, tag, &model);
    for (size_t i = 0; !*tag && count != 1 && i < MOE_COUNT(default_tags); i++)
        count = find_models(listing, default_tags[i], &model);
    if (count != 1)
        return offer_tags(listing,
                          !*tag   ? "the repository holds several GGUF models"
                          : count ? "several GGUF files have that tag"
                                  : "no GGUF file has that tag",
                          error);
    size_t missing = missing_part(listing, model);
    if (missing)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "the repository lacks part %zu of %s; choose another tag", missing,
                        model.name);
    gguf_choice choice = {model, find_side_file(listing, model.name, moe_gguf_head_rank), NULL,
                          scope == MOE_HUB_IMAGES ? find_projector(listing, model.name) : NULL};
    if (moe_gguf_lacks_table(model.name))
        choice.table = find_side_file(listing, model.name, moe_gguf_table_rank);
    keep(listing, in_gguf_choice, &choice);
    return true;
}

// Subfolders and consolidated files repeat the weights for other programs.
static bool is_shard(const char *name) {
    return moe_is_weights_name(name, "") && !moe_name_starts(name, "consolidated") &&
           !moe_name_starts(name, "adapter");
}

static bool is_adapter(const char *name) {
    return moe_name_starts(name, "adapter_model.");
}

static bool is_usual_shard(const char *name) {
    return is_shard(name) && moe_name_starts(name, "model");
}

typedef struct {
    bool weights, images, has_tokenizer_json;
} needs;

static bool is_needed(const char *name, const void *context) {
    const needs *wanted = context;
    return moe_is_text_file(name, wanted->has_tokenizer_json) ||
           (wanted->images && moe_is_image_settings(name)) ||
           (wanted->weights &&
            (is_shard(name) || moe_is_companion_name(name) || strcmp(name, MOE_HUB_INDEX) == 0));
}

bool moe_hub_choose(moe_hub_listing *listing, const char *tag, moe_hub_scope scope,
                    moe_error *error) {
    bool has_shards = first(listing, is_shard);
    if (first(listing, starts_gguf_model) && (*tag || !has_shards))
        return choose_gguf(listing, tag, scope, error);
    if (*tag)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "the repository has no GGUF model; leave out \":%s\"", tag);
    if (scope != MOE_HUB_TEXT && !has_shards)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "the repository has no safetensors or GGUF model; name one that does");
    if (scope != MOE_HUB_TEXT && moe_hub_listing_find(listing, MOE_ADAPTER_CONFIG) &&
        first(listing, is_adapter))
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "the repository holds a PEFT adapter (%s), which moestream does not apply; "
                        "name a copy of the model with the adapter merged in",
                        first(listing, is_adapter));
    needs wanted = {.weights = scope != MOE_HUB_TEXT,
                    .images = scope == MOE_HUB_IMAGES,
                    .has_tokenizer_json = moe_hub_listing_find(listing, "tokenizer.json")};
    keep(listing, is_needed, &wanted);
    if (wanted.weights ? !moe_hub_listing_find(listing, "config.json") : !listing->count)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "the repository has no config.json; name one that holds a language model");
    return true;
}

static bool is_any_shard(const char *name, const void *unused) {
    (void)unused;
    return is_shard(name);
}

// `gguf` is NULL for the safetensors model.
static bool visit_model(const moe_hub_listing *listing, const shard *gguf,
                        moe_hub_model_visitor *visit, void *context, moe_error *error) {
    moe_hub_listing weights = {.files = calloc(listing->count, sizeof *listing->files),
                               .count = listing->count};
    moe_buffer tag = {0};
    moe_buffer_text(&tag, "");
    if (gguf)
        append_tag(&tag, listing, *gguf);
    bool ok = (weights.files && !tag.failed) || moe_fail_memory(error);
    if (ok) {
        memcpy(weights.files, listing->files, listing->count * sizeof *listing->files);
        keep(&weights, gguf ? in_set : is_any_shard, gguf);
        ok = visit(context, tag.data, &weights, error);
    }
    free(weights.files);
    moe_buffer_free(&tag);
    return ok;
}

bool moe_hub_each_model(const moe_hub_listing *listing, moe_hub_model_visitor *visit, void *context,
                        moe_error *error) {
    bool ok = !first(listing, is_shard) || visit_model(listing, NULL, visit, context, error);
    shard previous = {.name = ""};
    for (size_t i = 0; ok && i < listing->count; i++) {
        const char *name = listing->files[i].name;
        if (!starts_gguf_model(name) || same_stem(read_shard(name), previous))
            continue;
        previous = read_shard(name);
        ok = visit_model(listing, &previous, visit, context, error);
    }
    return ok;
}

const char *moe_hub_chosen_gguf(const moe_hub_listing *listing) {
    return first(listing, starts_gguf_model);
}

// The set of shards that the index names, if it names some and they are all listed.
static json_object *indexed_shards(const moe_hub_listing *listing, const json_object *index) {
    json_object *map = moe_json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || !json_object_object_length(map))
        return NULL;
    json_object *shards = json_object_new_object();
    json_object_iter tensor;
    json_object_object_foreachC(map, tensor) {
        const char *name = json_object_get_string(tensor.val);
        if (!shards || !name || !is_shard(name) || !moe_hub_listing_find(listing, name) ||
            json_object_object_add(shards, name, NULL) != 0) {
            json_object_put(shards);
            return NULL;
        }
    }
    return shards;
}

static bool is_no_stray(const char *name, const void *indexed) {
    return !is_shard(name) || moe_is_companion_name(name) ||
           (indexed ? json_object_object_get_ex(indexed, name, NULL) : is_usual_shard(name));
}

static bool is_unnumbered(const char *name, const void *unused) {
    (void)unused;
    return !is_shard(name) || !moe_shard_name_parse(name, ".safetensors", &(moe_shard_name){0});
}

bool moe_hub_follow_index(moe_hub_listing *listing, const char *path) {
    json_object *index = moe_json_load(path, &(moe_error){0});
    json_object *shards = indexed_shards(listing, index);
    bool single = moe_hub_listing_find(listing, MOE_SINGLE_WEIGHTS) &&
                  !json_object_object_get_ex(shards, MOE_SINGLE_WEIGHTS, NULL);
    bool truthful = shards && !single;
    if (single)
        keep(listing, is_unnumbered, NULL);
    if (truthful || first(listing, is_usual_shard))
        keep(listing, is_no_stray, truthful ? shards : NULL);
    json_object_put(shards);
    json_object_put(index);
    return truthful;
}

bool moe_hub_shards_are_whole(const moe_hub_listing *listing) {
    const char *name = first(listing, is_usual_shard);
    return moe_hub_listing_find(listing, MOE_SINGLE_WEIGHTS) ||
           (name && strstr(name, "-of-") && !missing_part(listing, read_shard(name)));
}

bool moe_hub_lacks_a_part(const moe_hub_listing *listing) {
    const char *name = moe_hub_chosen_gguf(listing);
    if (!name && !moe_hub_listing_find(listing, MOE_SINGLE_WEIGHTS))
        name = first(listing, is_usual_shard);
    return name && missing_part(listing, read_shard(name));
}
