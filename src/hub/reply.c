#include "hub/reply.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// The header's value if it has that name, else NULL.
static const char *value_of(const char *header, const char *name) {
    size_t length = strlen(name);
    if (strncasecmp(header, name, length) != 0 || header[length] != ':')
        return NULL;
    return header + length + 1 + strspn(header + length + 1, " \t");
}

// bytes FIRST-LAST/SIZE. One that makes no sense starts nowhere that was asked for.
static void read_content_range(moe_hub_reply *reply, const char *value) {
    const char *digits = value + strcspn(value, "0123456789/"), *slash = strchr(value, '/');
    char *end;
    uint64_t first = strtoull(digits, &end, 10);
    reply->ranged = true;
    reply->first = end > digits && *end == '-' ? first : UINT64_MAX;
    reply->size = slash ? strtoull(slash + 1, NULL, 10) : 0;
}

// <ADDRESS>; rel="prev", <ADDRESS>; rel="next"
static void read_links(moe_hub_reply *reply, const char *value) {
    for (const char *open = strchr(value, '<'), *close; open && (close = strchr(open, '>'));) {
        const char *relation = strstr(close, "rel="), *following = strchr(close, '<');
        if (relation && (!following || relation < following) &&
            strncmp(relation + 4 + (relation[4] == '"'), "next", 4) == 0) {
            moe_buffer_truncate(&reply->next_page, 0);
            moe_buffer_append(&reply->next_page, open + 1, (size_t)(close - open - 1));
        }
        open = following;
    }
}

// "resolvers";r=REMAINING;t=SECONDS
static void read_rate_limit(moe_hub_reply *reply, const char *value) {
    for (const char *field = strchr(value, ';'); field; field = strchr(field, ';')) {
        field += strspn(field, "; ");
        if (strncmp(field, "t=", 2) == 0)
            reply->reset_wait = strtoull(field + 2, NULL, 10) + 1;
    }
}

void moe_hub_reply_read(moe_hub_reply *reply, const char *header) {
    const char *value;
    if ((value = value_of(header, "Content-Range")))
        read_content_range(reply, value);
    if ((value = value_of(header, "Content-Length")) && !reply->ranged)
        reply->size = strtoull(value, NULL, 10);
    if ((value = value_of(header, "Link")))
        read_links(reply, value);
    if ((value = value_of(header, "RateLimit")))
        read_rate_limit(reply, value);
    if ((value = value_of(header, "X-Error-Code")))
        snprintf(reply->error_code, sizeof reply->error_code, "%s", value);
    if ((value = value_of(header, "X-Error-Message")))
        snprintf(reply->error_message, sizeof reply->error_message, "%s", value);
}

void moe_hub_reply_clear(moe_hub_reply *reply) {
    moe_buffer_free(&reply->next_page);
    *reply = (moe_hub_reply){0};
}

bool moe_hub_reply_has_content(const moe_hub_reply *reply) {
    return reply->status == 200 || reply->status == 206;
}

bool moe_hub_reply_lacks_revision(const moe_hub_reply *reply) {
    return strcmp(reply->error_code, "RevisionNotFound") == 0;
}

void moe_hub_reply_explain(const moe_hub_reply *reply, const char *page, bool has_token,
                           moe_error *error) {
    const char *code = reply->error_code, *message = reply->error_message;
    const char *token_advice = has_token ? "check that your token (HF_TOKEN) has access to it"
                                         : "set HF_TOKEN to a token with access to it";
    if (strcmp(code, "GatedRepo") == 0)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "the repository is gated; accept its terms at %s, and %s", page,
                         token_advice);
    else if (moe_hub_reply_lacks_revision(reply))
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "revision not found; name a branch, tag or commit of %s", page);
    else if (strcmp(code, "EntryNotFound") == 0)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "the hub lists this file but does not serve it; try again later");
    else if (strcmp(code, "EgressLimitReached") == 0)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "the hub's limit on downloaded bytes is reached; try again later");
    else if (strcmp(message, "Access to this resource is disabled.") == 0)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "the hub has disabled %s; choose another copy of the model", page);
    else if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "not found at %s (HTTP %ld); check the spelling, or if the repository is "
                         "private or gated, %s",
                         page, reply->status, token_advice);
    else if (reply->status == 429)
        moe_error_record(error, MOE_ERROR_NETWORK,
                         "the hub's rate limit is reached (HTTP 429); try again later%s",
                         has_token ? "" : ", or set HF_TOKEN for a higher one");
    else
        moe_error_record(error, MOE_ERROR_NETWORK, "the hub answered HTTP %ld%s%s; try again later",
                         reply->status, *message ? ": " : "", message);
}
