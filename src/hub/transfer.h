// HTTP transfers: each is a document or a range of a file, through whatever redirects and retries
// it takes. Several run at once on one thread.
#pragma once

#include <curl/curl.h>

#include "hub/client.h"
#include "hub/reply.h"
#include "hub/settings.h"

// The hub's CDN limits the speed of each connection.
enum { MOE_HUB_CONNECTIONS = 8 };

struct moe_hub_client {
    moe_hub_settings settings;
    moe_watcher progress;
    const char *origin, *page;
    CURLM *multi; // its loop can stop at any moment, and it keeps connections open
    CURL *easy[MOE_HUB_CONNECTIONS];
    bool reached;         // a request has gone out, so a failure to connect is worth retrying
    bool lacked_revision; // by the latest refusal

    // Where a file's address last led. Going straight there spares a round trip for each range, and
    // the hub's rate limit; unless the signed address is good for one request only.
    moe_buffer redirected, target;
    enum { MOE_REUSE_UNTRIED, MOE_REUSE_WORKS, MOE_REUSE_FAILS } reuse;
    moe_arena arena;
};

typedef enum {
    MOE_TRANSFER_IDLE,
    MOE_TRANSFER_RUNNING,
    MOE_TRANSFER_WAITING, // to try again
    MOE_TRANSFER_DONE,
} moe_transfer_state;

typedef struct {
    // The caller's.
    moe_hub_client *client;
    CURL *easy;
    moe_error *error;
    const char *address;
    uint64_t file_size; // 0 for a document
    uint64_t next, end; // what has yet to arrive of the range
    uint64_t limit;     // to which `end` moves if the server sends whole files, whatever is asked
    moe_buffer body;    // what has arrived; the caller may empty it while the transfer runs

    moe_hub_reply reply;    // to the latest request
    uint64_t received;      // of its body
    uint64_t next_at_start; // of this attempt
    moe_transfer_state state;
    int redirects, retries;
    bool on_hub, went_straight;
    double last_heard, retry_at;
} moe_hub_transfer;

// Sets what every request on a new handle shares.
bool moe_hub_transfer_prepare(CURL *easy, const moe_hub_settings *settings);

// Writes scheme://host:port. False unless it is a web address.
bool moe_hub_origin(const char *url, moe_buffer *origin);

void moe_hub_transfer_start(moe_hub_transfer *transfer);

// Waits a moment for the network, and moves the transfers on. They share a client and an error.
void moe_hub_transfers_advance(moe_hub_transfer *transfers, size_t count);

void moe_hub_transfer_free(moe_hub_transfer *transfer);
