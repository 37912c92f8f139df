// From the caller's options to the engine's settings.
#include <string.h>

#include "api/cluster.h"

enum { MOST_YARN = 1024 };

// The index of `value` in `names`; an absent value is the first.
static size_t choose(const char *value, const char *const *names, size_t count, const char *option,
                     moe_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!value || strcmp(value, names[i]) == 0)
            return i;
    moe_fail(error, MOE_ERROR_ARGUMENT, "there is no %s called %s; the default is %s", option,
             value, names[0]);
    return 0;
}

static size_t at_most(size_t value, size_t limit, const char *option, moe_error *error) {
    if (value > limit)
        moe_fail(error, MOE_ERROR_ARGUMENT, "%s is %zu, but the limit is %zu", option, value,
                 limit);
    return value;
}

// A placement, or from MOE_ON_DEVICE on, a place in the registry.
static size_t choose_device(const char *given, moe_error *error) {
    const char *names[MOE_ON_DEVICE + MOE_DEVICE_TYPES] = {
        [MOE_ON_BEST] = "auto", [MOE_ON_CPU] = "cpu"};
    for (size_t i = 0; i < MOE_DEVICE_TYPES; i++)
        names[MOE_ON_DEVICE + i] = moe_device_types[i]->name;
    return choose(given, names, MOE_COUNT(names), "device", error);
}

bool moe_settings_of(const moe_options *options, moe_settings *settings, moe_error *error) {
    static const char *const precisions[] = {
        [MOE_PRECISION_FAST] = "fast", [MOE_PRECISION_F32] = "f32"};
    static const char *const methods[] = {[MOE_IO_AUTO] = "auto",
                                          [MOE_IO_URING] = "uring",
                                          [MOE_IO_PREAD] = "pread",
                                          [MOE_IO_BUFFERED] = "buffered"};
    static const char *const cachings[] = {
        [MOE_CACHE_OFF] = "off", [MOE_CACHE_IN_RAM] = "ram", [MOE_CACHE_ON_DISK] = "disk"};
    static const char *const draftings[] = {[MOE_DRAFT_AUTO] = "auto",
                                            [MOE_DRAFT_OFF] = "off",
                                            [MOE_DRAFT_HEAD] = "mtp",
                                            [MOE_DRAFT_LOOKUP] = "lookup"};
    static const char *const divisions[] = {[MOE_CPU_EXPERTS_AUTO] = "auto",
                                            [MOE_CPU_EXPERTS_OFF] = "off",
                                            [MOE_CPU_EXPERTS_ALL] = "all"};
    moe_options given;
    if (!MOE_ACCEPT(&given, options, error))
        return false;
    if (!given.prompt_cache && (given.cache_dir || given.cache_size))
        given.prompt_cache = "disk";
    if (given.yarn != 0 && !(given.yarn >= 1 && given.yarn <= MOST_YARN))
        moe_fail(error, MOE_ERROR_ARGUMENT, "moe_options.yarn is %g, but must be from 1 to %d",
                 given.yarn, MOST_YARN);
    if (given.kv_bits && given.kv_bits != 8 && given.kv_bits != 16)
        moe_fail(error, MOE_ERROR_ARGUMENT, "moe_options.kv_bits is %zu, but must be 16 or 8",
                 given.kv_bits);
    size_t device = choose_device(given.device, error);
    *settings = (moe_settings){
        .memory = given.memory,
        .reserve = at_most(given.reserve, SIZE_MAX / 4, "the reserve", error),
        .reply_memory = moe_min(given.reply_memory, given.reserve),
        .on_shortage = {given.on_shortage, given.user},
        .vram = given.vram,
        .host_experts = given.expert_cache,
        .device_experts = given.vram_experts,
        .device_layers = given.gpu_layers,
        .streamed_layers = given.streamed_layers,
        .context = at_most(given.context, MOE_MAX_CONTEXT, "the context", error),
        .yarn = given.yarn,
        .chunk = at_most(given.chunk, MOE_MAX_CHUNK, "the chunk", error),
        .threads = at_most(given.threads, MOE_MAX_THREADS, "the thread count", error),
        .sequences = at_most(given.parallel, MOE_MAX_SEQUENCES, "the parallel count", error),
        .prompt_tokens = given.prompt_tokens,
        .precision = (moe_precision)choose(given.precision, precisions, MOE_COUNT(precisions),
                                           "precision", error),
        .placement = (moe_placement)moe_min(device, MOE_ON_DEVICE),
        .device = device >= MOE_ON_DEVICE ? moe_device_types[device - MOE_ON_DEVICE] : NULL,
        .io = (moe_io_method)choose(given.io, methods, MOE_COUNT(methods), "way of reading", error),
        .isa = given.isa && strcmp(given.isa, "auto") != 0 ? given.isa : NULL,
        .prompt_cache = (moe_caching)choose(given.prompt_cache, cachings, MOE_COUNT(cachings),
                                            "prompt cache", error),
        .no_trace = given.prompt_cache && strcmp(given.prompt_cache, "disk") != 0,
        .draft = (moe_drafting)choose(given.draft, draftings, MOE_COUNT(draftings),
                                      "way of drafting", error),
        .draft_tokens =
            at_most(given.draft_tokens, MOE_MOST_DRAFTS, "the count of draft tokens", error),
        .cpu_experts = (moe_cpu_experts)choose(given.cpu_experts, divisions, MOE_COUNT(divisions),
                                               "share of experts for the CPU", error),
        .mirrors = given.mirrors,
        .mirror_count =
            at_most(given.mirror_count, MOE_MAX_DRIVES - 1, "the count of mirrors", error),
        .cache_dir = given.cache_dir,
        .cache_size = given.cache_size,
        .int8_kv = given.kv_bits == 8,
        .no_look_ahead = given.no_look_ahead,
        .no_forecast = given.no_forecast,
        .preload = given.preload,
        .ring =
            given.cluster && moe_ring_size(given.cluster->ring) > 1 ? given.cluster->ring : NULL,
        .split = given.split,
    };
    return !moe_failed(error);
}
