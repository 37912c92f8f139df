#include "prompt_cache/entry.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buffer.h"

moe_entry_label moe_entry_label_of(moe_cache_key parent, moe_entry_kind kind, const int32_t *tokens,
                                   size_t count) {
    // The kind is left out of the key, so that a page's key is the parent of every kind after it.
    moe_entry_label label = {.parent = parent, .count = (uint32_t)count};
    memcpy(label.tokens, tokens, count * sizeof *tokens);
    XXH128_hash_t hash = XXH3_128bits(&label, sizeof label);
    label.own = (moe_cache_key){hash.high64, hash.low64};
    label.kind = kind;
    return label;
}

size_t moe_entry_shares(const moe_entry_label *label, const int32_t *tokens, size_t count) {
    size_t shared = 0;
    while (shared < moe_min(count, label->count) && label->tokens[shared] == tokens[shared])
        shared++;
    return shared;
}

void moe_body_copy(const moe_body *body, size_t offset, char *host, size_t bytes, bool store) {
    for (size_t i = 0; i < MOE_COUNT(body->pieces); i++) {
        size_t skipped = moe_min(offset, body->pieces[i].bytes);
        size_t length = moe_min(bytes, body->pieces[i].bytes - skipped);
        offset -= skipped;
        if (!length)
            continue;
        moe_backend *backend = body->pieces[i].backend;
        char *memory = body->pieces[i].memory + skipped;
        if (!backend)
            memcpy(store ? memory : host, store ? host : memory, length);
        else if (store)
            backend->ops->write(backend, memory, host, length);
        else
            backend->ops->read(backend, host, memory, length);
        host += length;
        bytes -= length;
    }
}

bool moe_body_settle(const moe_body *body, moe_error *error) {
    for (size_t i = 0; i < MOE_COUNT(body->pieces); i++)
        if (body->pieces[i].backend)
            body->pieces[i].backend->ops->join(body->pieces[i].backend, error);
    return !moe_failed(error);
}

static int compare(const moe_entry_label *a, const moe_entry_label *b) {
    int order = memcmp(&a->parent, &b->parent, sizeof a->parent);
    if (!order)
        order = (int)a->kind - (int)b->kind;
    return order ? order : memcmp(&a->own, &b->own, sizeof a->own);
}

size_t moe_index_place(const moe_entry_index *index, const moe_entry_label *label) {
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare(&index->entries[middle]->label, label) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

moe_entry *moe_index_find(const moe_entry_index *index, const moe_entry_label *label) {
    size_t place = moe_index_place(index, label);
    return place < index->count && compare(&index->entries[place]->label, label) == 0
               ? index->entries[place]
               : NULL;
}

moe_entry *moe_index_add(moe_entry_index *index, const moe_entry_label *label) {
    moe_entry *entry = moe_index_find(index, label);
    if (entry ||
        !moe_reserve(&index->entries, &index->capacity, index->count + 1, sizeof(moe_entry *)) ||
        !(entry = calloc(1, sizeof *entry)))
        return entry;
    entry->label = *label;
    size_t place = moe_index_place(index, label);
    memmove(index->entries + place + 1, index->entries + place,
            (index->count++ - place) * sizeof(moe_entry *));
    return index->entries[place] = entry;
}

void moe_index_sweep(moe_entry_index *index) {
    size_t kept = 0;
    for (size_t i = 0; i < index->count; i++)
        if (index->entries[i]->ram_bytes || index->entries[i]->disk_bytes)
            index->entries[kept++] = index->entries[i];
        else
            free(index->entries[i]);
    index->count = kept;
}
