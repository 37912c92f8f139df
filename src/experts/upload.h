// How a request's experts reach a layer on a device: in its memory already, by an upload, or left
// to the CPU.
#pragma once

#include "experts/requests.h"

bool moe_upload_suits_cpu(const moe_stored_expert *expert);

// The next batch, of what is at hand; perhaps empty.
size_t moe_upload_gather(moe_expert_cache *expert_cache);
// Once the batch's ops have been issued: if more are to come, and if not.
void moe_upload_retire(moe_expert_cache *expert_cache);
void moe_upload_finish(moe_expert_cache *expert_cache);
