#include "hub/client.h"

#include <poll.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "hub/transfer.h"

void moe_hub_escape(moe_buffer *address, const char *text, size_t length) {
    char *escaped = curl_easy_escape(NULL, text, (int)length);
    if (escaped)
        moe_buffer_text(address, escaped);
    address->failed |= !escaped;
    curl_free(escaped);
}

bool moe_hub_pause(const char *why, const moe_watcher *progress, moe_error *error) {
    poll(NULL, 0, MOE_HUB_POLL_MILLISECONDS);
    return moe_progress_report(progress, why, 0, 0, error);
}

bool moe_hub_client_document(moe_hub_client *client, const char *address, moe_buffer *body,
                             moe_buffer *next_page, moe_error *error) {
    moe_hub_transfer t = {client, client->easy[0], error, .address = address};
    moe_hub_transfer_start(&t);
    while (t.state != MOE_TRANSFER_DONE && !moe_failed(error))
        moe_hub_transfers_advance(&t, 1);
    *body = t.body;
    *next_page = t.reply.next_page;
    t.body = t.reply.next_page = (moe_buffer){0};
    moe_hub_transfer_free(&t);
    return !moe_failed(error) && (!next_page->failed || moe_fail_memory(error));
}

// Parts that arrive early wait in memory for their turn. A part is as long as that allows, since
// each costs a round trip.
static size_t part_bytes(uint64_t length) {
    enum { UNDIVIDED = 2 << 20, SHORT = 1 << 20, LONGEST = 8 << 20 };
    enum { PARTS_OF_A_LONG_RANGE = 256, PARTS_OF_MEMORY = 64 };
    if (length <= UNDIVIDED)
        return length;
    size_t most = moe_min(length / PARTS_OF_A_LONG_RANGE, moe_usable_memory() / PARTS_OF_MEMORY);
    return moe_min(moe_min(moe_max(most, SHORT), LONGEST),
                   moe_ceil_div(length, MOE_HUB_CONNECTIONS));
}

bool moe_hub_client_range(moe_hub_client *client, const char *address, uint64_t file_size,
                          uint64_t offset, uint64_t length, moe_sink *sink, void *context,
                          moe_error *error) {
    enum { RING = MOE_HUB_CONNECTIONS };
    moe_error network = {0}; // apart, so that the sink still takes what came before a failure
    moe_hub_transfer parts[RING];
    for (size_t i = 0; i < RING; i++)
        parts[i] =
            (moe_hub_transfer){client, client->easy[i], &network, address, .file_size = file_size};
    uint64_t end = offset + length, unasked = offset, step = part_bytes(length);
    size_t started = 0, finished = 0;
    // The first part goes alone, to learn where the file is and whether ranges are honoured.
    bool parallel = false, ok = true;
    while (ok && offset < end && !moe_failed(&network)) {
        for (; unasked < end && started - finished < (parallel ? RING : 1); started++) {
            moe_hub_transfer *part = &parts[started % RING];
            part->next = unasked;
            part->end = unasked = moe_min(unasked + step, end);
            part->limit = parallel ? part->end : end;
            moe_hub_transfer_start(part);
        }
        moe_hub_transfers_advance(parts, RING);
        while (ok && finished < started) {
            moe_hub_transfer *first = &parts[finished % RING];
            unasked = moe_max(unasked, first->end);
            if (first->body.length) {
                parallel |= first->reply.ranged;
                ok = sink(context, first->body.data, first->body.length, error);
                offset += first->body.length;
                moe_buffer_truncate(&first->body, 0);
            }
            if (first->state != MOE_TRANSFER_DONE)
                break;
            finished++;
        }
    }
    for (size_t i = 0; i < RING; i++)
        moe_hub_transfer_free(&parts[i]);
    return ok && (!moe_failed(&network) || moe_fail(error, network.status, "%s", network.message));
}

bool moe_hub_client_lacked_revision(const moe_hub_client *client) {
    return client->lacked_revision;
}

void moe_hub_client_gated(const moe_hub_client *client, moe_error *error) {
    moe_hub_reply reply = {.error_code = "GatedRepo"};
    moe_hub_reply_explain(&reply, client->page, client->settings.token, error);
}

static bool start_curl(moe_hub_client *client) {
    for (size_t i = 0; i < MOE_HUB_CONNECTIONS; i++)
        if (!(client->easy[i] = curl_easy_init()) ||
            !moe_hub_transfer_prepare(client->easy[i], &client->settings))
            return false;
    // HTTP/2 would otherwise put every transfer on one connection.
    return (client->multi = curl_multi_init()) &&
           !curl_multi_setopt(client->multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING) &&
           !curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, 2L * MOE_HUB_CONNECTIONS);
}

static bool set_up(moe_hub_client *client, const char *repository, moe_error *error) {
    if (moe_hub_offline())
        return moe_fail(error, MOE_ERROR_NETWORK,
                        "this needs a download, but %s is set; unset it, or name a local copy",
                        moe_hub_offline());
    if (!moe_hub_settings_read(&client->settings, &client->arena, error))
        return false;
    const char *endpoint = client->settings.endpoint;
    moe_buffer origin = {0};
    bool web = moe_hub_origin(endpoint, &origin);
    if (origin.failed)
        return moe_fail_memory(error);
    if (!web)
        return moe_fail(error, MOE_ERROR_ARGUMENT,
                        "HF_ENDPOINT is \"%s\"; it must be an https:// or http:// address",
                        endpoint);
    client->origin = moe_arena_text(&client->arena, origin.data, origin.length);
    client->page = moe_arena_printf(&client->arena, "%s/%s", endpoint, repository);
    moe_buffer_free(&origin);
    return (client->origin && client->page && start_curl(client)) || moe_fail_memory(error);
}

moe_hub_client *moe_hub_client_open(const char *repository, const moe_watcher *progress,
                                    moe_error *error) {
    moe_hub_client *client = calloc(1, sizeof *client);
    if (client && progress)
        client->progress = *progress;
    if (client ? set_up(client, repository, error) : moe_fail_memory(error))
        return client;
    moe_hub_client_close(client);
    return NULL;
}

void moe_hub_client_close(moe_hub_client *client) {
    if (!client)
        return;
    for (size_t i = 0; i < MOE_HUB_CONNECTIONS; i++)
        curl_easy_cleanup(client->easy[i]);
    curl_multi_cleanup(client->multi);
    moe_buffer_free(&client->redirected);
    moe_buffer_free(&client->target);
    moe_arena_free(&client->arena);
    free(client);
}
