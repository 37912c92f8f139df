#include "prompt_cache/prompt_cache.h"

#include <stdlib.h>
#include <string.h>

#include "prompt_cache/identity.h"
#include "prompt_cache/tiers.h"

enum { PAGE = MOE_PAGE_POSITIONS, CHECKPOINT_INTERVAL = 1024 };

static const size_t DEFAULT_DISK_BYTES = 10 * MOE_GIB;
static const int64_t MICROSECOND = 1000, HOUR = 3600000000000;

struct moe_prompt_cache {
    const moe_engine *engine;
    moe_cache_key root;
    moe_cache_tiers tiers;
    bool paged, recurrent; // the kinds of state that the model has
    moe_error last_note;
};

size_t moe_prompt_cache_overhead(void) {
    return MOE_DISK_BUFFER + (size_t)2 * MOE_MAX_ENTRIES * (sizeof(moe_entry) + 32);
}

static bool open_folder(moe_prompt_cache *cache, const moe_settings *settings, moe_error *error) {
    moe_cache_tiers *tiers = &cache->tiers;
    const char *name = cache->engine->model->checkpoint->name;
    char *usual = moe_disk_default_path(), *model = realpath(name, NULL);
    const char *path = settings->cache_dir ? settings->cache_dir : usual;
    // Not having a folder that nobody asked for is only worth a note.
    if (path)
        tiers->folder = moe_disk_open(path, model ? model : name,
                                      settings->cache_dir ? error : &tiers->trouble);
    tiers->disk_limit = settings->cache_size ? settings->cache_size : DEFAULT_DISK_BYTES;
    // Files in RAM are charged to the process that wrote them, so they take the RAM tier's place.
    if (tiers->folder && moe_medium_of(path) == MOE_MEDIUM_MEMORY) {
        tiers->folder_in_ram = tiers->ram_limit < tiers->disk_limit;
        tiers->disk_limit = moe_min(tiers->disk_limit, tiers->ram_limit);
        tiers->ram_limit -= tiers->disk_limit;
    }
    free(model);
    free(usual);
    return !moe_failed(error);
}

moe_prompt_cache *moe_prompt_cache_open(const moe_engine *engine, const moe_settings *settings,
                                        moe_error *error) {
    if (settings->prompt_cache == MOE_CACHE_OFF)
        return NULL;
    moe_prompt_cache *cache = calloc(1, sizeof *cache);
    if (!cache) {
        moe_fail_memory(error);
        return NULL;
    }
    cache->engine = engine;
    cache->tiers.ram_limit = engine->plan.prompt_cache_ram;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        cache->paged |= engine->plan.stage[tier].state.page > 0;
        cache->recurrent |= engine->plan.stage[tier].state.recurrent > 0;
    }
    bool on_disk = settings->prompt_cache == MOE_CACHE_ON_DISK;
    if (moe_cache_identity(engine, on_disk, &cache->root, error) &&
        (!on_disk || open_folder(cache, settings, error)))
        return cache;
    moe_prompt_cache_close(cache);
    return NULL;
}

void moe_prompt_cache_close(moe_prompt_cache *cache) {
    if (cache)
        moe_tiers_free(&cache->tiers);
    free(cache);
}

size_t moe_prompt_cache_ram_bytes(const moe_prompt_cache *cache) {
    return cache ? cache->tiers.ram_used : 0;
}

// Walks a list of tokens a page at a time.
typedef struct {
    const int32_t *tokens;
    size_t count, first;
    moe_cache_key parent;
} walk;

static moe_entry_label label_at(const walk *at, moe_entry_kind kind, size_t end) {
    return moe_entry_label_of(at->parent, kind, at->tokens + at->first,
                              moe_min(moe_min(end, at->count) - at->first, PAGE));
}

static void turn_page(walk *at) {
    at->parent = label_at(at, MOE_ENTRY_PAGE, SIZE_MAX).own;
    at->first += PAGE;
}

// The label of the page that holds the last token, up to that token.
static moe_entry_label last_label(const moe_prompt_cache *cache, moe_entry_kind kind,
                                  const int32_t *tokens, size_t count) {
    walk at = {tokens, count, 0, cache->root};
    while (at.first + PAGE < count)
        turn_page(&at);
    return label_at(&at, kind, count);
}

static size_t tokens_known(moe_prompt_cache *cache, moe_entry_kind kind, const int32_t *tokens,
                           size_t count, size_t already) {
    for (walk at = {tokens, count, 0, cache->root}; at.first < count; turn_page(&at)) {
        if (at.first + PAGE <= already)
            continue;
        moe_entry_label label = label_at(&at, kind, count);
        size_t shared;
        moe_tiers_find(&cache->tiers, &label, &shared);
        if (shared < label.count)
            return at.first + shared;
    }
    return count;
}

// The last checkpoint after `already` within the tokens.
static moe_entry *find_checkpoint(moe_prompt_cache *cache, const int32_t *tokens, size_t count,
                                  size_t already, size_t *position) {
    moe_entry *last = NULL;
    *position = 0;
    for (walk at = {tokens, count, 0, cache->root}; at.first < count; turn_page(&at))
        for (size_t end = moe_max(at.first, already) + 1; end <= moe_min(at.first + PAGE, count);
             end++) {
            moe_entry_label label = label_at(&at, MOE_ENTRY_CHECKPOINT, end);
            size_t shared;
            moe_entry *entry = moe_tiers_find(&cache->tiers, &label, &shared);
            if (entry) {
                last = entry;
                *position = end;
            }
        }
    return last;
}

// A page of the sequence's state, or with SIZE_MAX, its recurrent state.
static moe_body body_of(const moe_sequence *sequence, size_t page) {
    moe_body body = {0};
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        const moe_stage *stage = &sequence->engine->stage[tier];
        const moe_sequence_state *sequence_state = &sequence->sequence_state[tier];
        if (!moe_stage_runs(stage->plan))
            continue;
        body.pieces[tier].backend = stage->backend;
        body.pieces[tier].memory =
            page == SIZE_MAX ? sequence_state->recurrent : sequence_state->pages[page];
        body.pieces[tier].bytes =
            page == SIZE_MAX ? stage->plan->state.recurrent : stage->plan->state.page;
    }
    return body;
}

// Of one conversation the end goes first, since what follows a gap is of no use.
static int64_t worth_at(int64_t time, size_t position) {
    return time - (int64_t)(position / PAGE + 1) * MICROSECOND;
}

// When space is short the regular checkpoints go first, every other one and then every other again.
static int64_t checkpoint_worth(int64_t time, size_t position) {
    if (position % CHECKPOINT_INTERVAL)
        return worth_at(time, position + PAGE);
    size_t roundness = moe_min((size_t)__builtin_ctzll(position / CHECKPOINT_INTERVAL), 7);
    return time - (int64_t)(8 - roundness) * HOUR;
}

static bool load_pages(moe_prompt_cache *cache, const moe_sequence *sequence, const int32_t *tokens,
                       size_t count) {
    for (walk at = {tokens, count, 0, cache->root}; cache->paged && at.first < count;
         turn_page(&at)) {
        if (at.first + PAGE <= sequence->length)
            continue;
        moe_entry_label label = label_at(&at, MOE_ENTRY_PAGE, count);
        size_t shared;
        moe_entry *entry = moe_tiers_find(&cache->tiers, &label, &shared);
        moe_body body = body_of(sequence, at.first / PAGE);
        if (!entry || shared < label.count || !moe_tiers_get(&cache->tiers, entry, &body))
            return false;
    }
    return true;
}

size_t moe_prompt_cache_restore(moe_prompt_cache *cache, moe_sequence *sequence,
                                const int32_t *tokens, size_t count) {
    if (!cache)
        return 0;
    moe_tiers_refresh(&cache->tiers);
    // A damaged entry is removed, so each round finds less.
    for (;;) {
        size_t known = cache->paged
                           ? tokens_known(cache, MOE_ENTRY_PAGE, tokens, count, sequence->length)
                           : count;
        size_t reach = known;
        moe_entry *checkpoint =
            cache->recurrent ? find_checkpoint(cache, tokens, known, sequence->length, &reach)
                             : NULL;
        if (reach <= sequence->length)
            return known;
        moe_body recurrent = body_of(sequence, SIZE_MAX);
        for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
            sequence->sequence_state[tier].block_distance = 0;
        if (load_pages(cache, sequence, tokens, reach) &&
            (!checkpoint || moe_tiers_get(&cache->tiers, checkpoint, &recurrent))) {
            if (checkpoint)
                moe_tiers_touch(&cache->tiers, checkpoint, worth_at(moe_disk_now(), reach + PAGE));
            memcpy(sequence->tokens, tokens, reach * sizeof *tokens);
            sequence->length = reach;
            return known;
        }
        sequence->length = cache->recurrent ? 0 : moe_round_down(sequence->length, PAGE);
    }
}

void moe_prompt_cache_save(moe_prompt_cache *cache, const moe_sequence *sequence, bool checkpoint) {
    size_t count = sequence->length;
    if (!cache || !count)
        return;
    int64_t time = moe_disk_now();
    moe_tiers_begin_puts(&cache->tiers);
    size_t saved = checkpoint ? count : moe_round_down(count, PAGE);
    for (walk at = {sequence->tokens, saved, 0, cache->root}; cache->paged && at.first < saved;
         turn_page(&at)) {
        moe_entry_label label = label_at(&at, MOE_ENTRY_PAGE, saved);
        moe_body body = body_of(sequence, at.first / PAGE);
        moe_tiers_put(&cache->tiers, &label, &body, worth_at(time, at.first));
    }
    if (checkpoint && cache->recurrent) {
        moe_entry_label label = last_label(cache, MOE_ENTRY_CHECKPOINT, sequence->tokens, count);
        moe_body body = body_of(sequence, SIZE_MAX);
        moe_tiers_put(&cache->tiers, &label, &body, checkpoint_worth(time, count));
    }
    moe_tiers_end_puts(&cache->tiers);
}

size_t moe_prompt_cache_next_pause(const moe_prompt_cache *cache, size_t position,
                                   const size_t *boundaries, size_t boundary_count) {
    if (!cache || !cache->engine->traits.recurrent)
        return SIZE_MAX;
    size_t pause = moe_round_up(position + 1, CHECKPOINT_INTERVAL);
    for (size_t i = 0; i < boundary_count; i++)
        if (boundaries[i] > position)
            pause = moe_min(pause, boundaries[i]);
    return pause;
}

static moe_body hidden_body(const moe_prompt_cache *cache, float *rows, size_t count) {
    size_t row_bytes = cache->engine->model->architecture.hidden * sizeof(float);
    return (moe_body){{{NULL, (char *)rows, count * row_bytes}}};
}

size_t moe_prompt_cache_hidden_known(moe_prompt_cache *cache, const int32_t *tokens, size_t count) {
    if (!cache)
        return 0;
    moe_tiers_refresh(&cache->tiers);
    return tokens_known(cache, MOE_ENTRY_HIDDEN, tokens, count, 0);
}

bool moe_prompt_cache_load_hidden(moe_prompt_cache *cache, const int32_t *tokens, size_t count,
                                  float *rows) {
    if (!cache)
        return false;
    moe_entry_label label = last_label(cache, MOE_ENTRY_HIDDEN, tokens, count);
    size_t shared;
    moe_entry *entry = moe_tiers_find(&cache->tiers, &label, &shared);
    moe_body body = hidden_body(cache, rows, PAGE);
    return entry && shared == label.count && moe_tiers_get(&cache->tiers, entry, &body);
}

void moe_prompt_cache_save_hidden(moe_prompt_cache *cache, const int32_t *tokens, size_t count,
                                  float *rows) {
    if (!cache)
        return;
    moe_entry_label label = last_label(cache, MOE_ENTRY_HIDDEN, tokens, count);
    moe_body body = hidden_body(cache, rows, label.count);
    moe_tiers_begin_puts(&cache->tiers);
    moe_tiers_put(&cache->tiers, &label, &body, worth_at(moe_disk_now(), count - 1));
    moe_tiers_end_puts(&cache->tiers);
}

void moe_prompt_cache_take_note(moe_prompt_cache *cache, moe_error *note) {
    if (!cache)
        return;
    moe_error *trouble = &cache->tiers.trouble;
    if (moe_failed(note) || !moe_failed(trouble))
        return;
    if (strcmp(trouble->message, cache->last_note.message) != 0)
        *note = cache->last_note = *trouble;
    *trouble = (moe_error){0};
}
