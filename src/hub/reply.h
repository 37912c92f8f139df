// What the headers of an HTTP response say.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

// A zeroed reply is empty.
typedef struct {
    long status;
    bool ranged;          // there is a Content-Range
    uint64_t first, size; // where the body starts, and the whole file's size or 0
    uint64_t reset_wait;  // seconds until the rate limit lifts, or 0
    char error_code[64], error_message[256];
    moe_buffer next_page;
} moe_hub_reply;

// Takes in one header, with no line break.
void moe_hub_reply_read(moe_hub_reply *reply, const char *header);

void moe_hub_reply_clear(moe_hub_reply *reply);

bool moe_hub_reply_has_content(const moe_hub_reply *reply);
bool moe_hub_reply_lacks_revision(const moe_hub_reply *reply);

// Records why the hub refused, and the remedy. `page` is the address of the model's web page.
void moe_hub_reply_explain(const moe_hub_reply *reply, const char *page, bool has_token,
                           moe_error *error);
