// The tool-call cache: what the model really wrote in its latest replies with tool calls. Clients
// send a call back in their own spelling, and often without its reasoning; the next prompt repeats
// the original, so that all of the state that the reply left behind is reused.
#pragma once

#include "chat/values.h"

enum { MOE_TOOL_CALL_CACHE_BYTES = 4 << 20 };

// Any number of threads may use one.
typedef struct moe_tool_call_cache moe_tool_call_cache;

typedef struct {
    uint64_t key; // moe_chat_chain of the conversation, up to and with this reply
    // The prompt that it followed: a stem, then perhaps the opening of a think block.
    uint64_t stem_hash;
    size_t stem_length;
    moe_slice opening;
    moe_slice text, reasoning;
    moe_slice trailer; // the end of the text, from where its calls end
    moe_slice call_id; // of its first call
    moe_slice ids;     // int32_t, unaligned; none if they do not spell `text`
    bool run_open;     // it stopped before what ends its run of calls
} moe_past_reply;

moe_tool_call_cache *moe_tool_call_cache_create(void);
void moe_tool_call_cache_free(moe_tool_call_cache *tool_calls);

// Copies the reply, and forgets the least recently used. Failing is only a loss of speed.
void moe_tool_call_cache_keep(moe_tool_call_cache *tool_calls, const moe_past_reply *reply);

// A copy to free, or NULL. Of replies with this key, the one with that id, or else the latest.
moe_past_reply *moe_tool_call_cache_find(moe_tool_call_cache *tool_calls, uint64_t key,
                                         moe_slice call_id);

// Extends a conversation's key by a message from moe_chat_shape_messages. Reasoning, ids and the
// spelling of arguments do not count.
uint64_t moe_chat_chain(uint64_t key, json_object *message);
