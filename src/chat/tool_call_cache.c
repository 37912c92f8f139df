#include "chat/tool_call_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "base/numbers.h"

typedef struct entry {
    moe_past_reply reply; // first, so that freeing it frees the entry
    TAILQ_ENTRY(entry) link;
    size_t size;
    char bytes[];
} entry;

struct moe_tool_call_cache {
    pthread_mutex_t lock;
    TAILQ_HEAD(entries, entry) entries; // the latest first
    size_t size;
};

moe_tool_call_cache *moe_tool_call_cache_create(void) {
    moe_tool_call_cache *tool_calls = calloc(1, sizeof *tool_calls);
    if (tool_calls) {
        pthread_mutex_init(&tool_calls->lock, NULL);
        TAILQ_INIT(&tool_calls->entries);
    }
    return tool_calls;
}

static void shrink(moe_tool_call_cache *tool_calls, size_t size) {
    for (entry *last = TAILQ_LAST(&tool_calls->entries, entries), *before;
         last && tool_calls->size > size; last = before) {
        before = TAILQ_PREV(last, entries, link);
        TAILQ_REMOVE(&tool_calls->entries, last, link);
        tool_calls->size -= last->size;
        free(last);
    }
}

void moe_tool_call_cache_free(moe_tool_call_cache *tool_calls) {
    if (!tool_calls)
        return;
    shrink(tool_calls, 0);
    pthread_mutex_destroy(&tool_calls->lock);
    free(tool_calls);
}

static entry *copy_of(moe_past_reply reply) {
    moe_slice *parts[] = {&reply.opening, &reply.text,    &reply.reasoning,
                          &reply.trailer, &reply.call_id, &reply.ids};
    size_t size = sizeof(entry);
    for (size_t i = 0; i < MOE_COUNT(parts); i++)
        size += parts[i]->length;
    entry *copy = size <= MOE_TOOL_CALL_CACHE_BYTES ? malloc(size) : NULL;
    if (!copy)
        return NULL;
    for (size_t i = 0, at = 0; i < MOE_COUNT(parts); at += parts[i++]->length)
        parts[i]->data = memcpy(copy->bytes + at, parts[i]->data, parts[i]->length);
    copy->reply = reply;
    copy->size = size;
    return copy;
}

void moe_tool_call_cache_keep(moe_tool_call_cache *tool_calls, const moe_past_reply *reply) {
    entry *copy = copy_of(*reply);
    if (!copy)
        return;
    pthread_mutex_lock(&tool_calls->lock);
    shrink(tool_calls, MOE_TOOL_CALL_CACHE_BYTES - copy->size);
    TAILQ_INSERT_HEAD(&tool_calls->entries, copy, link);
    tool_calls->size += copy->size;
    pthread_mutex_unlock(&tool_calls->lock);
}

moe_past_reply *moe_tool_call_cache_find(moe_tool_call_cache *tool_calls, uint64_t key,
                                         moe_slice call_id) {
    pthread_mutex_lock(&tool_calls->lock);
    entry *best = NULL;
    for (entry *each = TAILQ_FIRST(&tool_calls->entries); each; each = TAILQ_NEXT(each, link))
        if (each->reply.key == key && (!best || moe_slice_is(each->reply.call_id, call_id.data)))
            best = each;
    entry *copy = best ? copy_of(best->reply) : NULL;
    if (best) {
        TAILQ_REMOVE(&tool_calls->entries, best, link);
        TAILQ_INSERT_HEAD(&tool_calls->entries, best, link);
    }
    pthread_mutex_unlock(&tool_calls->lock);
    return copy ? &copy->reply : NULL;
}

uint64_t moe_chat_chain(uint64_t key, json_object *message) {
    moe_slice content = moe_slice_trim(moe_chat_string(moe_json_get(message, "content")));
    json_object *calls = moe_json_get(message, "tool_calls");
    key = moe_chat_digest(moe_json_get(message, "role"), key);
    key = XXH3_64bits_withSeed(content.data, content.length, key);
    for (size_t i = 0; i < moe_json_length(calls); i++) {
        json_object *function = moe_chat_function(json_object_array_get_idx(calls, i));
        key = moe_chat_digest(moe_json_get(function, "name"), key);
        key = moe_chat_digest(moe_json_get(function, "arguments"), key);
    }
    return key;
}
