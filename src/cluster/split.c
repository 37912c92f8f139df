#include "cluster/split.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/platform.h"
#include "models/range.h"

static const char REMEDY[] = "each rank must take the layers that follow those of the rank before";

// Ranks [first, end) are free, and lie between fixed ones that leave them `gap`.
static bool check_gap(moe_layer_range gap, size_t first, size_t end, size_t ranks,
                      moe_error *error) {
    size_t room = gap.end - gap.first, free_ranks = end - first;
    if (!free_ranks && room)
        return end < ranks
                   ? moe_fail(error, MOE_ERROR_ARGUMENT,
                              "layers %s are missing before rank %zu; %s",
                              moe_range_format(gap).text, end, REMEDY)
                   : moe_fail(error, MOE_ERROR_ARGUMENT,
                              "layers %s are missing after the last rank; add a rank for them",
                              moe_range_format(gap).text);
    return free_ranks <= room ||
           moe_fail(error, MOE_ERROR_ARGUMENT,
                    "%zu layers are too few for ranks %zu to %zu; start fewer ranks", room, first,
                    end - 1);
}

bool moe_split_check(const moe_layer_range *ranges, size_t ranks, size_t layers, moe_error *error) {
    size_t next_layer = 0, next_rank = 0;
    for (size_t rank = 0; rank < ranks; rank++) {
        moe_layer_range range = ranges[rank];
        if (!range.end)
            continue;
        if (range.end > layers)
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "rank %zu is to take layers %s, but the model's last is %zu", rank,
                            moe_range_format(range).text, layers - 1);
        if (range.first < next_layer)
            return moe_fail(error, MOE_ERROR_ARGUMENT,
                            "rank %zu has layers %s, and rank %zu has %s; %s", next_rank - 1,
                            moe_range_format(ranges[next_rank - 1]).text, rank,
                            moe_range_format(range).text, REMEDY);
        if (!check_gap((moe_layer_range){next_layer, range.first}, next_rank, rank, ranks, error))
            return false;
        next_layer = range.end;
        next_rank = rank + 1;
    }
    return check_gap((moe_layer_range){next_layer, layers}, next_rank, ranks, ranks, error);
}

moe_layer_range *moe_split_parse(const char *text, size_t layers, size_t *ranks, moe_error *error) {
    moe_layer_range *ranges = calloc(strlen(text) / 2 + 1, sizeof *ranges);
    if (!ranges) {
        moe_fail_memory(error);
        return NULL;
    }
    const char *next = text;
    bool sound;
    for (*ranks = 0; (sound = moe_range_read(&next, &ranges[(*ranks)++])) && *next == ',';)
        next++;
    if (!sound || *next)
        moe_fail(
            error, MOE_ERROR_ARGUMENT,
            "moe_options.split takes a range of layers for each rank, such as 0-13,14-26, not '%s'",
            text);
    else if (moe_split_check(ranges, *ranks, layers, error))
        return ranges;
    else
        moe_error_prefix(error, "moe_options.split = %s", text);
    free(ranges);
    return NULL;
}

static char *path_of(uint64_t key) {
    char name[64];
    snprintf(name, sizeof name, "moestream/splits/%016" PRIx64, key);
    return moe_user_cache_path(name);
}

bool moe_split_remembered(uint64_t key, size_t layers, size_t ranks, moe_layer_range *ranges) {
    char *path = path_of(key);
    moe_buffer text = {0};
    moe_error ignored = {0};
    size_t count = 0;
    moe_layer_range *kept = path && moe_file_read(path, MOE_MIB, &text, &ignored) && text.length
                                ? moe_split_parse(text.data, layers, &count, &ignored)
                                : NULL;
    bool found = kept && count == ranks;
    if (found)
        memcpy(ranges, kept, ranks * sizeof *ranges);
    free(kept);
    moe_buffer_free(&text);
    free(path);
    return found;
}

void moe_split_remember(uint64_t key, const moe_layer_range *ranges, size_t ranks) {
    char *folder = moe_user_cache_path("moestream/splits"), *path = path_of(key);
    moe_buffer text = {0};
    moe_error ignored = {0};
    for (size_t rank = 0; rank < ranks; rank++)
        moe_buffer_printf(&text, "%s%s", rank ? "," : "", moe_range_format(ranges[rank]).text);
    if (folder && path && !text.failed && moe_make_folders(folder, &ignored))
        moe_file_replace(path, text.data, text.length, &ignored);
    moe_buffer_free(&text);
    free(path);
    free(folder);
}
