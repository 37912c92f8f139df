// The HTTP client: requests to the hub, with huggingface_hub's rules for retries and the token.
#pragma once

#include "base/progress.h"
#include "format/source.h"

typedef struct moe_hub_client moe_hub_client;

// Fails under HF_HUB_OFFLINE. `repository` is for messages.
moe_hub_client *moe_hub_client_open(const char *repository, const moe_watcher *progress,
                                    moe_error *error);
void moe_hub_client_close(moe_hub_client *client);

// An `address` is a path on the endpoint, or a whole URL.

// Fills the empty `body` with a small document, and `next_page` with its successor's address, if
// any. Free both whatever the outcome.
bool moe_hub_client_document(moe_hub_client *client, const char *address, moe_buffer *body,
                             moe_buffer *next_page, moe_error *error);

// Delivers each byte of the range once, in order, however often a connection breaks. A long one is
// fetched in bounded parts, several at once, which take up to 64 MiB.
bool moe_hub_client_range(moe_hub_client *client, const char *address, uint64_t file_size,
                          uint64_t offset, uint64_t length, moe_sink *sink, void *context,
                          moe_error *error);

// Whether the latest failure was that the hub has no such revision, which waiting will not mend.
bool moe_hub_client_lacked_revision(const moe_hub_client *client);

// Records that the repository is gated.
void moe_hub_client_gated(const moe_hub_client *client, moe_error *error);

// Appends `length` bytes of `text`, percent-encoded.
void moe_hub_escape(moe_buffer *address, const char *text, size_t length);

enum { MOE_HUB_POLL_MILLISECONDS = 100 };

// Sleeps for that long, and asks `progress` whether to go on.
bool moe_hub_pause(const char *why, const moe_watcher *progress, moe_error *error);
