#include "tables/lookup.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 64, // rows under way at once
    CACHE_BYTES = 8 << 20,
    BATCH_BYTES = 1 << 20, // dequantized at a time
    TASK_ROWS = 32,        // of those, by one thread
};

// A plane of one number serves its whole shard, and is read only once.
typedef struct {
    moe_stored stored; // without such planes, or those that are held
    moe_table *held;   // or NULL
    uint64_t first_row;
    char numbers[MOE_PLANES][sizeof(float)];
} shard;

typedef struct {
    const moe_lookup *lookup;
    size_t layer;
    shard *shards;
    uint64_t *wanted; // [tokens, rows per token]
    char *rows;       // as many, as stored: one plane after another
    size_t asked;     // so many of them are there or under way
} table;

typedef struct {
    moe_row_read row;
    uint64_t key;
    char *to;
} table_read;

typedef struct {
    size_t tables, shards, rows_per_token;
    size_t row_bytes, row_room, slots, batch_floats;
} sizes;

struct moe_lookups {
    moe_reader *reader;
    moe_pool *pool;
    sizes size;
    table *tables;

    // The cache: each row has one slot that it may take. A key of 0 marks an empty one.
    uint64_t *keys;
    char *cached;

    table_read reads[WINDOW];
    char *landing;
    size_t started, landed;

    size_t capacity, tokens, next_tokens; // in all, of the step, and of the next after those
    size_t next_table, end_table;
    bool reads_ahead; // the step's own rows are all there
    uint64_t *chosen; // one token's rows
    pthread_t thread;
    bool threaded;
    atomic_bool abandoned;
    moe_error error;

    float *batch;
    moe_arena arena;
};

static sizes measure(const moe_lookup *tables, size_t layers) {
    sizes size = {0};
    uint64_t rows = 0;
    for (const moe_lookup *lookup = tables; lookup < tables + layers; lookup++) {
        size.tables += lookup->shard_count > 0;
        size.shards += lookup->shard_count;
        size.rows_per_token += lookup->rows_per_token;
        for (size_t i = 0; i < lookup->shard_count; i++) {
            moe_matrix row = moe_stored_slice(&lookup->shards[i], 0, 0, 1).matrix;
            rows += lookup->shards[i].matrix.rows;
            size.row_bytes = moe_max(size.row_bytes, moe_matrix_bytes(&row));
            size.row_room = moe_max(size.row_room, moe_row_room(&lookup->shards[i]));
            size.batch_floats =
                moe_max(size.batch_floats,
                        moe_max(BATCH_BYTES / sizeof(float), lookup->rows_per_token * row.cols));
        }
    }
    size.slots = moe_min(rows, moe_ceil_div(CACHE_BYTES, size.row_bytes + sizeof(uint64_t)));
    return size;
}

size_t moe_lookups_bytes(const moe_lookup *tables, size_t layers, size_t tokens) {
    sizes size = measure(tables, layers);
    return sizeof(moe_lookups) + size.shards * sizeof(shard) + WINDOW * size.row_room +
           (size.slots + tokens * size.rows_per_token) * (size.row_bytes + sizeof(uint64_t)) +
           size.rows_per_token * sizeof(uint64_t) + size.batch_floats * sizeof(float);
}

static void drop_plane(moe_stored *stored, moe_plane plane) {
    stored->tensor[plane] = NULL;
    stored->extent[plane].bytes = 0;
}

static bool open_shard(moe_lookups *self, shard *part, moe_error *error) {
    moe_row_read first;
    bool read = false;
    for (moe_plane plane = MOE_SCALES; plane < MOE_PLANES; plane++) {
        size_t bytes = part->stored.extent[plane].bytes;
        if (!bytes || bytes != moe_stored_slice(&part->stored, 0, 0, 1).extent[plane].bytes ||
            bytes > sizeof(float))
            continue;
        if (!read)
            moe_row_start(self->reader, &first, &part->stored, 0, self->landing);
        if (!(read = moe_reader_wait(self->reader, &first.read, error)))
            return false;
        memcpy(part->numbers[plane], first.matrix.plane[plane], bytes);
        drop_plane(&part->stored, plane);
    }
    return true;
}

static bool open_table(moe_lookups *self, table *opened, size_t tokens, moe_error *error) {
    const moe_lookup *lookup = opened->lookup;
    size_t rows = tokens * lookup->rows_per_token;
    if (!(opened->shards = moe_arena_alloc(&self->arena, lookup->shard_count, sizeof(shard))) ||
        !(opened->wanted = moe_arena_alloc(&self->arena, rows, sizeof(uint64_t))) ||
        !(opened->rows = moe_arena_alloc(&self->arena, rows, self->size.row_bytes)))
        return moe_fail_memory(error);
    uint64_t first_row = 0;
    for (size_t i = 0; i < lookup->shard_count; first_row += lookup->shards[i++].matrix.rows) {
        opened->shards[i] = (shard){.stored = lookup->shards[i], .first_row = first_row};
        if (!open_shard(self, &opened->shards[i], error))
            return false;
    }
    return true;
}

static bool allocate(moe_lookups *self) {
    sizes size = self->size;
    if (!(self->tables = moe_arena_alloc(&self->arena, moe_max(size.tables, 1), sizeof(table))))
        return false;
    return !size.tables ||
           ((self->keys = moe_arena_alloc(&self->arena, size.slots, sizeof(uint64_t))) &&
            (self->cached = moe_arena_alloc(&self->arena, size.slots, size.row_bytes)) &&
            (self->chosen = moe_arena_alloc(&self->arena, size.rows_per_token, sizeof(uint64_t))) &&
            (self->batch = moe_arena_alloc(&self->arena, size.batch_floats, sizeof(float))) &&
            (self->landing = aligned_alloc(MOE_DIRECT_ALIGNMENT, WINDOW * size.row_room)));
}

moe_lookups *moe_lookups_open(moe_reader *reader, moe_pool *pool, const moe_lookup *tables,
                              size_t layers, size_t tokens, moe_error *error) {
    moe_lookups *self = calloc(1, sizeof *self);
    if (self) {
        self->reader = reader;
        self->pool = pool;
        self->capacity = tokens;
        self->size = measure(tables, layers);
    }
    bool ok = (self && allocate(self)) || moe_fail_memory(error);
    for (size_t layer = 0, count = 0; ok && count < self->size.tables; layer++) {
        const moe_lookup *lookup = &tables[layer];
        if (!lookup->shard_count)
            continue;
        self->tables[count] = (table){.lookup = lookup, .layer = layer};
        ok = open_table(self, &self->tables[count++], tokens, error);
    }
    if (ok)
        return self;
    moe_lookups_close(self);
    return NULL;
}

void moe_lookups_close(moe_lookups *lookups) {
    if (!lookups)
        return;
    for (size_t i = 0; lookups->tables && i < lookups->size.tables; i++)
        for (size_t j = 0; lookups->tables[i].shards && j < lookups->tables[i].lookup->shard_count;
             j++)
            moe_table_close(lookups->tables[i].shards[j].held);
    moe_arena_free(&lookups->arena);
    free(lookups->landing);
    free(lookups);
}

static moe_stored part_to_hold(const moe_lookup *lookup, moe_stored stored, moe_held_planes which) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (lookup->integer_bytes || which < (plane == MOE_CODES ? MOE_HOLD_ALL : MOE_HOLD_SCALES))
            drop_plane(&stored, plane);
    return stored;
}

size_t moe_lookups_held_bytes(const moe_lookup *tables, size_t layers, moe_held_planes which) {
    size_t bytes = 0;
    for (const moe_lookup *lookup = tables; lookup < tables + layers; lookup++)
        for (size_t i = 0; i < lookup->shard_count; i++) {
            moe_stored part = part_to_hold(lookup, lookup->shards[i], which);
            if (moe_table_held_bytes(&part))
                bytes += moe_table_bytes(&part) + moe_table_held_bytes(&part);
        }
    return bytes;
}

bool moe_lookups_hold(moe_lookups *lookups, moe_held_planes which, moe_error *error) {
    for (size_t i = 0; i < lookups->size.tables; i++) {
        const moe_lookup *lookup = lookups->tables[i].lookup;
        for (size_t j = 0; j < lookup->shard_count; j++) {
            shard *own = &lookups->tables[i].shards[j];
            moe_stored part = part_to_hold(lookup, own->stored, which);
            if (!moe_table_held_bytes(&part))
                continue;
            if (!(own->held = moe_table_open(lookups->reader, &part, error)) ||
                !moe_table_hold(own->held, lookups->pool, error))
                return false;
            for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
                if (part.extent[plane].bytes)
                    drop_plane(&own->stored, plane);
        }
    }
    return true;
}

// Rows that were read ahead are kept as far as they are the ones wanted.
static void choose(moe_lookups *self, const int32_t *tokens, size_t first, size_t count) {
    for (table *to = self->tables; to < self->tables + self->size.tables; to++) {
        size_t each = to->lookup->rows_per_token, bytes = each * sizeof(uint64_t);
        for (size_t i = 0, place = self->tokens * each; i < count; i++, place += each) {
            to->lookup->choose(to->lookup->context, tokens, first + i, self->chosen);
            if (place < to->asked && memcmp(to->wanted + place, self->chosen, bytes) != 0)
                to->asked = place;
            memcpy(to->wanted + place, self->chosen, bytes);
        }
    }
}

void moe_lookups_add(moe_lookups *lookups, const int32_t *tokens, size_t first, size_t count) {
    choose(lookups, tokens, first, count);
    lookups->tokens += count;
}

void moe_lookups_add_next(moe_lookups *lookups, const int32_t *tokens, size_t first, size_t count) {
    lookups->next_tokens = moe_min(count, lookups->capacity - lookups->tokens);
    choose(lookups, tokens, first, lookups->next_tokens);
}

static const shard *shard_of(const table *from, uint64_t row) {
    size_t low = 0, high = from->lookup->shard_count - 1;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        if (from->shards[middle].first_row <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return &from->shards[low];
}

// The rows are hashes already, so a remainder spreads them well.
static char *cache_slot(const moe_lookups *self, uint64_t key, uint64_t **held) {
    size_t slot = key % self->size.slots;
    *held = &self->keys[slot];
    return self->cached + slot * self->size.row_bytes;
}

static void fetch(moe_lookups *self, size_t index, size_t place) {
    const table *from = &self->tables[index];
    uint64_t row = from->wanted[place], key = row * self->size.tables + index + 1, *held;
    const shard *part = shard_of(from, row);
    if (!part->stored.extent[MOE_CODES].bytes) // it is held whole
        return;
    char *to = from->rows + place * self->size.row_bytes;
    const char *cached = cache_slot(self, key, &held);
    if (*held == key) {
        memcpy(to, cached, self->size.row_bytes);
        return;
    }
    size_t lane = self->started++ % WINDOW;
    self->reads[lane].key = key;
    self->reads[lane].to = to;
    moe_row_start(self->reader, &self->reads[lane].row, &part->stored, row - part->first_row,
                  self->landing + lane * self->size.row_room);
}

// Tells whether rows are left to ask for.
static bool fill_window(moe_lookups *self) {
    size_t tokens = self->tokens + (self->reads_ahead ? self->next_tokens : 0);
    while (self->next_table < self->end_table && !self->abandoned && !moe_failed(&self->error)) {
        table *next = &self->tables[self->next_table];
        if (next->asked >= tokens * next->lookup->rows_per_token)
            self->next_table++;
        else if (self->started - self->landed == WINDOW)
            return true;
        else
            fetch(self, self->next_table, next->asked++);
    }
    return false;
}

static void land_oldest(moe_lookups *self) {
    table_read *oldest = &self->reads[self->landed++ % WINDOW];
    if (!moe_reader_wait(self->reader, &oldest->row.read, &self->error))
        return;
    const moe_matrix *row = &oldest->row.matrix;
    char *to = oldest->to;
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        if (!row->plane[plane])
            continue;
        memcpy(to, row->plane[plane], moe_plane_bytes(row, plane));
        to += moe_plane_bytes(row, plane);
    }
    uint64_t *held;
    memcpy(cache_slot(self, oldest->key, &held), oldest->to, self->size.row_bytes);
    *held = oldest->key;
}

static void *fetch_all(void *context) {
    moe_lookups *self = context;
    while (fill_window(self) || self->landed < self->started)
        land_oldest(self);
    return NULL;
}

// A few tokens fit the window. More need a thread to keep it full, or else `finish` does that.
static void start(moe_lookups *lookups, size_t first_table, size_t end_table) {
    lookups->next_table = first_table;
    lookups->end_table = end_table;
    lookups->threaded =
        fill_window(lookups) && pthread_create(&lookups->thread, NULL, fetch_all, lookups) == 0;
}

void moe_lookups_start(moe_lookups *lookups) {
    start(lookups, 0, lookups->size.tables);
}

void moe_lookups_start_layer(moe_lookups *lookups, size_t layer) {
    size_t index = 0;
    while (lookups->tables[index].layer != layer)
        index++;
    // A layer with hash routing prefetches the next one's experts from that one's table.
    const table *next = &lookups->tables[index + 1];
    bool ahead = index + 1 < lookups->size.tables && next->lookup->integer_bytes;
    start(lookups, index, index + 1 + ahead);
}

static void finish(moe_lookups *self) {
    if (self->threaded)
        pthread_join(self->thread, NULL);
    self->threaded = false;
    fetch_all(self);
}

static void dequantize(const table *from, uint64_t index, const char *bytes, float *values) {
    const shard *part = shard_of(from, index);
    moe_stored row = moe_stored_slice(&part->stored, 0, 0, 1);
    moe_matrix held =
        part->held ? moe_table_row(part->held, index - part->first_row) : (moe_matrix){0};
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        row.matrix.plane[plane] = held.plane[plane]         ? held.plane[plane]
                                  : row.extent[plane].bytes ? bytes
                                                            : part->numbers[plane];
        bytes += row.extent[plane].bytes;
    }
    moe_dequantize_row(&row.matrix, 0, values);
}

// NULL on failure.
static const table *await_table(moe_lookups *self, size_t layer, moe_error *error) {
    if (!self->reads_ahead) {
        finish(self);
        if (moe_failed(&self->error)) {
            moe_error_record(error, self->error.status, "%s", self->error.message);
            return NULL;
        }
        if ((self->reads_ahead = self->next_tokens > 0))
            start(self, 0, self->size.tables);
    }
    const table *found = self->tables;
    while (found->layer != layer)
        found++;
    return found;
}

uint64_t moe_lookups_take_integer(moe_lookups *lookups, size_t layer, size_t from_end,
                                  size_t column, moe_error *error) {
    const table *from = await_table(lookups, layer, error);
    if (!from)
        return 0;
    const char *row = from->rows + (lookups->tokens - from_end) * lookups->size.row_bytes;
    uint64_t value = 0;
    memcpy(&value, row + column * from->lookup->integer_bytes, from->lookup->integer_bytes);
    return value;
}

typedef struct {
    const moe_lookups *lookups;
    const table *from;
    size_t first, count; // rows
} batch_rows;

static void dequantize_some(void *context, size_t task, size_t thread) {
    (void)thread;
    const batch_rows *batch = context;
    const table *from = batch->from;
    for (size_t i = task * TASK_ROWS; i < moe_min((task + 1) * TASK_ROWS, batch->count); i++)
        dequantize(from, from->wanted[batch->first + i],
                   from->rows + (batch->first + i) * batch->lookups->size.row_bytes,
                   batch->lookups->batch + i * from->shards->stored.matrix.cols);
}

const float *moe_lookups_take(moe_lookups *lookups, size_t layer, size_t first, size_t *count,
                              moe_error *error) {
    const table *from = await_table(lookups, layer, error);
    if (!from)
        return NULL;
    size_t per_token = from->lookup->rows_per_token, cols = from->shards->stored.matrix.cols;
    *count = moe_min(*count, lookups->size.batch_floats / (per_token * cols));
    batch_rows batch = {lookups, from, first * per_token, *count * per_token};
    moe_pool_run(lookups->pool, moe_ceil_div(batch.count, TASK_ROWS), dequantize_some, &batch);
    return lookups->batch;
}

void moe_lookups_settle(moe_lookups *lookups) {
    lookups->abandoned = true;
    finish(lookups);
    // A failure in reading ahead is met again by the step that needs those rows.
    bool keeps = lookups->reads_ahead && !moe_failed(&lookups->error);
    for (table *t = lookups->tables; t < lookups->tables + lookups->size.tables; t++) {
        size_t each = t->lookup->rows_per_token, used = lookups->tokens * each;
        t->asked = keeps ? moe_min(t->asked - used, lookups->next_tokens * each) : 0;
        memmove(t->wanted, t->wanted + used, moe_round_up(t->asked, each) * sizeof(uint64_t));
        memmove(t->rows, t->rows + used * lookups->size.row_bytes,
                t->asked * lookups->size.row_bytes);
    }
    lookups->abandoned = lookups->reads_ahead = false;
    lookups->tokens = lookups->next_tokens = lookups->next_table = lookups->end_table = 0;
    lookups->error.status = MOE_OK;
}
