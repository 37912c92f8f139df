// How a request's experts reach a layer on a device: in its memory already, by an upload, or left
// to the CPU.
#pragma once

#include "experts/requests.h"

bool moe_feed_suits_cpu(const moe_stored_expert *expert);

// The next batch, of what is at hand; perhaps empty.
size_t moe_feed_gather(moe_store *store);
// Once the batch's ops have been issued: if more are to come, and if not.
void moe_feed_retire(moe_store *store);
void moe_feed_finish(moe_store *store);
