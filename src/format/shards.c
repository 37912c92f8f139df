// Which of a folder's files make up the model.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "format/container.h"

enum { MAX_DIGITS = 9 };

static const char EXTENSION[] = ".safetensors", INDEX[] = "model.safetensors.index.json";

// Reads the digits that end at `*end`, and moves `*end` to the first of them.
static bool number_before(const char *name, size_t *end, size_t *number) {
    size_t digits = 0;
    for (; *end && name[*end - 1] >= '0' && name[*end - 1] <= '9'; --*end)
        digits++;
    *number = strtoul(name + *end, NULL, 10);
    return digits && digits <= MAX_DIGITS;
}

bool moe_shard_name_parse(const char *name, const char *extension, moe_shard_name *shard) {
    if (!moe_name_ends(name, extension))
        return false;
    size_t end = strlen(name) - strlen(extension), of = strlen("-of-");
    if (!number_before(name, &end, &shard->count) || end < of ||
        !moe_name_starts(name + end - of, "-of-"))
        return false;
    shard->start = end - of;
    bool ok = number_before(name, &shard->start, &shard->index);
    shard->digits = end - of - shard->start;
    return ok && shard->count;
}

static void fail_missing(const moe_source *source, const char *name, moe_error *error) {
    moe_fail(error, MOE_ERROR_INPUT, "%s/%s is missing; %s", source->location, name,
             moe_source_remedy(source));
}

const moe_source_file *moe_shard_find(const moe_source *source, const char *name,
                                      const moe_shard_name *shard, size_t index, moe_error *error) {
    char sibling[4096];
    snprintf(sibling, sizeof sibling, "%.*s%0*zu%s", (int)shard->start, name, (int)shard->digits,
             index, name + shard->start + shard->digits);
    const moe_source_file *file = moe_source_find(source, sibling);
    if (!file)
        fail_missing(source, sibling, error);
    return file;
}

// A choice among the source's files.
typedef struct {
    bool *chosen;
    uint64_t bytes;
    moe_error missing; // the first member that is not there
} file_set;

static void choose(file_set *set, const moe_source *source, const moe_source_file *file) {
    if (!file || set->chosen[file - source->files])
        return;
    set->chosen[file - source->files] = true;
    set->bytes += file->size + 1; // an empty file counts too
}

static void clear(file_set *set, const moe_source *source) {
    memset(set->chosen, 0, source->file_count * sizeof *set->chosen);
    *set = (file_set){.chosen = set->chosen};
}

static bool is_whole(const file_set *set) {
    return set->bytes && !moe_failed(&set->missing);
}

static void choose_indexed(file_set *set, const moe_source *source, json_object *weight_map) {
    if (!json_object_is_type(weight_map, json_type_object))
        return;
    for (const struct lh_entry *entry = json_object_get_object(weight_map)->head; entry;
         entry = entry->next) {
        const char *name = json_object_get_string(lh_entry_v(entry));
        const moe_source_file *file = name ? moe_source_find(source, name) : NULL;
        if (name && !file)
            fail_missing(source, name, &set->missing);
        choose(set, source, file);
    }
}

// The numbered set that `file` belongs to; model.safetensors is a set of one.
static void choose_set_of(file_set *set, const moe_source *source, const moe_source_file *file) {
    moe_shard_name shard;
    if (strcmp(file->name, MOE_SINGLE_WEIGHTS) == 0)
        choose(set, source, file);
    if (!moe_shard_name_parse(file->name, EXTENSION, &shard))
        return;
    moe_error optional = {0}; // a few publishers count from 0
    choose(set, source, file);
    choose(set, source, moe_shard_find(source, file->name, &shard, 0, &optional));
    for (size_t index = 1; index <= shard.count && !moe_failed(&set->missing); index++)
        choose(set, source, moe_shard_find(source, file->name, &shard, index, &set->missing));
}

bool moe_is_weights_name(const char *name, const char *prefix) {
    return moe_name_starts(name, prefix) && moe_name_ends(name, EXTENSION) && name[0] != '.' &&
           !strchr(name, '/');
}

// Leftovers of another upload may lie about: a whole set beats a broken one, then size decides.
static void choose_best_set(file_set *set, const moe_source *source, const char *prefix) {
    const moe_source_file *best = NULL;
    file_set best_set = {0};
    for (const moe_source_file *file = source->files; file < source->files + source->file_count;
         file++) {
        if (!moe_is_weights_name(file->name, prefix) || set->chosen[file - source->files])
            continue;
        clear(set, source);
        choose_set_of(set, source, file);
        if (is_whole(set) != is_whole(&best_set) ? is_whole(set) : set->bytes > best_set.bytes) {
            best = file;
            best_set = *set;
        }
    }
    clear(set, source);
    if (best)
        choose_set_of(set, source, best);
}

static void choose_unindexed(file_set *set, const moe_source *source) {
    moe_error indexed = set->bytes ? set->missing : (moe_error){0};
    const char *prefix = "";
    for (size_t i = 0; i < source->file_count; i++)
        if (moe_is_weights_name(source->files[i].name, "model"))
            prefix = "model";
    clear(set, source);
    choose_best_set(set, source, prefix);
    if (set->bytes)
        return;
    set->missing = indexed;
    for (size_t i = 0; i < source->file_count; i++)
        if (moe_is_weights_name(source->files[i].name, prefix))
            choose(set, source, &source->files[i]);
}

bool moe_refuse_adapter(const moe_source *source, moe_error *error) {
    const moe_source_file *weights = moe_source_find(source, "adapter_model.safetensors");
    weights = weights ? weights : moe_source_find(source, "adapter_model.bin");
    return !weights || !moe_source_find(source, MOE_ADAPTER_CONFIG) ||
           moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "%s holds a PEFT adapter (%s), which moestream does not apply; merge it into "
                    "the weights with merge_and_unload, or move it out to run the model without it",
                    source->location, weights->name);
}

bool moe_is_companion_name(const char *name) {
    moe_shard_name shard;
    if (!moe_name_ends(name, EXTENSION) || name[0] == '.' ||
        moe_shard_name_parse(name, EXTENSION, &shard))
        return false;
    const char *slash = strchr(name, '/'), *mark = strcasestr(name, "mtp");
    return slash ? mark && mark < slash && !strchr(slash + 1, '/') : mark || strstr(name, "ngram");
}

static bool is_companion(const moe_source_file *file, bool indexed) {
    moe_shard_name shard;
    return moe_is_companion_name(file->name) ||
           (!indexed && moe_is_weights_name(file->name, "model") &&
            strcmp(file->name, MOE_SINGLE_WEIGHTS) != 0 &&
            !moe_shard_name_parse(file->name, EXTENSION, &shard));
}

// A subfolder that is named for its head may hold a whole other model. Of heads, only DSpark has
// several layers.
static bool add_companion(moe_checkpoint *checkpoint, const moe_source_file *file,
                          moe_error *error) {
    size_t first = checkpoint->tensor_count;
    if (!moe_safetensors_add(checkpoint, file, "", error))
        return false;
    bool several_layers = false, dspark = false;
    for (size_t i = first; strchr(file->name, '/') && i < checkpoint->tensor_count; i++) {
        several_layers |= strstr(checkpoint->tensors[i].name, "layers.1.") != NULL;
        dspark |= moe_name_starts(checkpoint->tensors[i].name, "markov_head.");
    }
    return !several_layers || dspark ||
           moe_fail(error, MOE_ERROR_INPUT,
                    "%s/%s holds more than a draft head; move it out of the model's folder",
                    checkpoint->name, file->name);
}

bool moe_pass_over_head(moe_checkpoint *checkpoint, const moe_error *reason, moe_error *error) {
    if (reason->status == MOE_ERROR_MEMORY ||
        (checkpoint->source->remote && reason->status != MOE_ERROR_INPUT))
        return moe_fail(error, reason->status, "%s", reason->message);
    checkpoint->unread_draft_head = moe_arena_printf(&checkpoint->arena, "%s", reason->message);
    return true;
}

// They join in if they can be read, and do no harm if not. `chosen` marks the files added already.
static bool add_companions(moe_checkpoint *checkpoint, const bool *chosen, bool indexed,
                           moe_error *error) {
    const moe_source *source = checkpoint->source;
    for (size_t i = 0; i < source->file_count; i++) {
        const moe_source_file *file = &source->files[i];
        size_t files = checkpoint->file_count, tensors = checkpoint->tensor_count;
        moe_error stray = {0};
        if ((chosen && chosen[i]) || !is_companion(file, indexed) ||
            add_companion(checkpoint, file, &stray))
            continue;
        if (strcasestr(file->name, "mtp")) {
            if (!moe_pass_over_head(checkpoint, &stray, error))
                return false;
        } else if (stray.status != MOE_ERROR_INPUT) {
            return moe_fail(error, stray.status, "%s", stray.message);
        }
        checkpoint->file_count = files;
        checkpoint->tensor_count = tensors;
    }
    return true;
}

bool moe_companions_add(moe_checkpoint *checkpoint, moe_error *error) {
    return add_companions(checkpoint, NULL, true, error);
}

static bool add_shards(moe_checkpoint *checkpoint, json_object *weight_map, file_set *set,
                       moe_error *error) {
    const moe_source *source = checkpoint->source;
    choose_indexed(set, source, weight_map);
    bool indexed = is_whole(set);
    const moe_source_file *single = moe_source_find(source, MOE_SINGLE_WEIGHTS);
    if (single && !(indexed && set->chosen[single - source->files])) {
        indexed = false;
        clear(set, source);
        choose(set, source, single);
    } else if (!indexed) {
        choose_unindexed(set, source);
    }
    if (moe_failed(&set->missing))
        return moe_fail(error, MOE_ERROR_INPUT, "%s", set->missing.message);
    for (size_t i = 0; i < source->file_count; i++)
        if (set->chosen[i] && !moe_safetensors_add(checkpoint, &source->files[i], "", error))
            return false;
    size_t required = checkpoint->file_count;
    return add_companions(checkpoint, set->chosen, indexed, error) &&
           moe_checkpoint_sort(checkpoint, indexed ? weight_map : NULL, required, error);
}

bool moe_safetensors_open(moe_checkpoint *checkpoint, moe_error *error) {
    moe_source *source = checkpoint->source;
    const char *named = moe_json_text(checkpoint->config, "transformers_weights");
    if (named && strcmp(named, MOE_SINGLE_WEIGHTS) != 0 && strcmp(named, INDEX) != 0)
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "%s/config.json sets transformers_weights to %s; rename that file to %s, "
                        "and remove the key",
                        source->location, named,
                        moe_name_ends(named, ".json") ? INDEX : MOE_SINGLE_WEIGHTS);
    const moe_source_file *index_file = moe_source_find(source, INDEX);
    moe_error unread = {0}; // a damaged index is as good as none
    json_object *index = index_file ? moe_source_json(source, index_file, &unread) : NULL;
    if (moe_failed(&unread) && unread.status != MOE_ERROR_INPUT)
        return moe_fail(error, unread.status, "%s", unread.message);
    file_set set = {.chosen = calloc(source->file_count, sizeof *set.chosen)};
    bool ok = set.chosen ? add_shards(checkpoint, moe_json_get(index, "weight_map"), &set, error)
                         : moe_fail_memory(error);
    free(set.chosen);
    json_object_put(index);
    return ok;
}
