// The expert cache: routed experts, cached in RAM and, for layers on a GPU, again in its memory.
// A layer requests what its router picked, then takes the experts in whatever order they arrive.
#pragma once

#include "experts/expert_locations.h"
#include "experts/offload_policy.h"
#include "experts/slots.h"
#include "io/reader.h"

typedef struct moe_expert_cache moe_expert_cache;

typedef enum { MOE_TIER_HOST, MOE_TIER_DEVICE, MOE_TIERS } moe_tier;

// All that it points to must outlive the expert cache.
typedef struct {
    moe_reader *reader;
    const moe_expert_locations *expert_locations;
    moe_slot_plan plan[MOE_TIERS]; // the layers with a size in the device's plan run there
    void *memory[MOE_TIERS];
    moe_backend *device; // or NULL
    moe_cpu_experts cpu_experts;
    moe_layer_loop loop;
} moe_expert_cache_setup;

// Counted once for each expert that a step picks in a layer.
typedef struct {
    uint64_t hits, misses; // a miss is read from disk, whether by a prefetch or not
    uint64_t device_hits;  // the hits that needed no upload
    uint64_t cpu_experts;  // of layers on the device, those that were left to the CPU
    uint64_t prefetches, good_prefetches;
    double wait_seconds;
} moe_expert_cache_counts;

typedef struct {
    size_t expert;
    moe_expert weights;
    bool for_cpu; // in host memory, though its layer runs on the device
} moe_lease;

enum { MOE_MAX_LEASES = 64 };

moe_expert_cache *moe_expert_cache_create(const moe_expert_cache_setup *setup, moe_error *error);
void moe_expert_cache_destroy(moe_expert_cache *cache);

// The iteration of the model's loop that the following calls belong to.
void moe_expert_cache_set_iteration(moe_expert_cache *cache, size_t iteration);

// `counts` holds, for each expert, how many of `rows` picked it; with 0 rows the request teaches
// the cache nothing. The ops of earlier requests must have finished.
void moe_expert_cache_request(moe_expert_cache *cache, size_t layer, const uint32_t *counts,
                              size_t rows);

// Whether such a request may leave experts to the CPU.
bool moe_expert_cache_offloads(const moe_expert_cache *cache, size_t layer, size_t rows);

// What the next request will probably hold, likeliest first: read while the disk is idle,
// and uploaded from RAM while the bus is.
void moe_expert_cache_prefetch(moe_expert_cache *cache, size_t layer, const uint32_t *experts,
                               size_t count);

// Blocks until some requested experts are at hand, and returns how many; 0 once all have been
// taken, or on failure. They may be used by ops issued before the next call. All or none of them
// are `for_cpu`.
size_t moe_expert_cache_take(moe_expert_cache *cache, moe_lease leases[MOE_MAX_LEASES],
                             moe_error *error);

// An expert may be taken before its checksum is checked. This checks those, and must come before
// anything that they gave is used, or kept.
void moe_expert_cache_verify(moe_expert_cache *cache, moe_error *error);

// Ends all reads and leases. Call it after every step, failed or not, once the ops have finished.
void moe_expert_cache_settle(moe_expert_cache *cache);

// In place of a request, if all the layer's experts are on the device and the rows are few. The
// step's router must then write each row's `top_k` to resident->selected.
bool moe_expert_cache_resident(moe_expert_cache *cache, size_t layer, size_t rows, size_t top_k,
                               moe_resident_experts *resident);

// Whether all of the layer's experts are where it runs.
bool moe_expert_cache_holds_layer(moe_expert_cache *cache, size_t layer);

// For a layer-major prefill: the experts of this layer, and then of the next, are the last to be
// evicted. MOE_NO_LAYER ends that.
void moe_expert_cache_keep_layer(moe_expert_cache *cache, size_t layer);

// The tier's memory from `end` on is no longer the cache's. Once the cache is settled that holds at
// once. Without a device, any thread may also call this and the next three in mid-step; an expert
// that is in use then stays until a later call.
void moe_expert_cache_resize(moe_expert_cache *cache, moe_tier tier, const void *end);

// Returns RAM that the cache has given up to the system. False if some of it is still in use.
bool moe_expert_cache_release(moe_expert_cache *cache, char *start, const char *end);

// The bytes of RAM from the first slot to the end of the last that was written to.
size_t moe_expert_cache_reach(moe_expert_cache *cache);

// Of those, the bytes that the system has yet to supply: to reads under way, and to the slots in
// between that the cache may use.
size_t moe_expert_cache_unfilled(moe_expert_cache *cache);

// Empties the device's tier, which must be settled, and puts it in [memory, end).
void moe_expert_cache_move(moe_expert_cache *cache, char *memory, const void *end);

// For each key, bit t tells whether tier t holds the expert.
void moe_expert_cache_snapshot(moe_expert_cache *cache, uint8_t *tiers);

moe_usage *moe_expert_cache_usage(moe_expert_cache *cache);
moe_expert_cache_counts moe_expert_cache_count(const moe_expert_cache *cache);
