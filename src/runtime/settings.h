// What a caller may ask of the engine. Zero always means "choose for me".
#pragma once

#include "backends/registry.h"
#include "cluster/ring.h"
#include "experts/offload_policy.h"
#include "io/reader.h"
#include "ops/ops.h"

typedef enum { MOE_ON_BEST, MOE_ON_CPU, MOE_ON_DEVICE } moe_placement;

typedef enum { MOE_CACHE_OFF, MOE_CACHE_IN_RAM, MOE_CACHE_ON_DISK } moe_caching;

typedef enum { MOE_DRAFT_AUTO, MOE_DRAFT_OFF, MOE_DRAFT_HEAD, MOE_DRAFT_LOOKUP } moe_drafting;

enum {
    MOE_MAX_THREADS = 1024,
    MOE_MAX_CHUNK = 65536,
    MOE_MAX_CONTEXT = 1 << 24,
    MOE_MAX_SEQUENCES = 64,
};

// moe_options.on_shortage, with its argument.
typedef struct {
    bool (*call)(void *user);
    void *user;
} moe_shortage_hook;

// Whether to try again for memory that was lacking.
static inline bool moe_shortage_relieved(moe_shortage_hook hook) {
    return hook.call && hook.call(hook.user);
}

typedef struct {
    size_t memory, vram;
    size_t reserve;      // of `memory`, for the caller
    size_t reply_memory; // of `reserve`, for this model's replies
    moe_shortage_hook on_shortage;
    size_t host_experts, device_experts; // the most that each tier may hold
    size_t device_layers, streamed_layers;
    size_t context, chunk, threads;
    double yarn;
    size_t prompt_tokens; // of the prompt to plan for
    size_t sequences;     // the most in one step
    size_t draft_tokens, cache_size;
    const char *isa, *cache_dir;
    const char *const *mirrors;
    size_t mirror_count;
    moe_ring *ring;    // NULL on one machine
    const char *split; // each rank's layers, as --split has them
    moe_precision precision;
    moe_placement placement;
    const moe_device_type *device; // with MOE_ON_DEVICE
    moe_io_method io;
    moe_drafting draft;
    moe_caching prompt_cache;
    moe_cpu_experts cpu_experts;
    bool int8_kv;
    bool no_look_ahead, preload;
    bool no_trace; // of the prompts on disk, not even in the experts' usage counts
    bool no_forecast;
    bool hypothetical; // only planned, so `memory` may be another machine's
} moe_settings;
