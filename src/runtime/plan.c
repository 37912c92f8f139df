#include "runtime/plan.h"

#include <string.h>

#include "base/size_text.h"
#include "blocks/dispatch.h"
#include "runtime/cache/prompt_cache.h"
#include "runtime/sampler.h"
#include "runtime/streamed.h"
#include "runtime/weights.h"
#include "state/holding.h"
#include "store/expert_layout.h"
#include "store/table.h"

enum {
    LEAST_CHUNK = 16,
    // Once dense weights stream, a step costs so much that more of them give way to this chunk.
    STREAMING_CHUNK = 256,
    HOST_CHUNK = 2048,
    SHARED_HOST_CHUNK = 512, // a new request waits for the step that is running
    DEVICE_CHUNK = 4096,
    // A longer chunk reads each expert for more tokens at once, but its scratch is lost to the
    // cache; it may take one part in so many of the spare memory.
    CHUNK_SHARE = 8,
    DEVICE_CHUNK_SHARE = 4, // a GPU's prefill waits for little but the experts
    // So is the prompt cache's RAM tier, which matters less with a disk tier behind it.
    PROMPT_SHARE_ALONE = 4,
    PROMPT_SHARE_WITH_DISK = 16,
    // The least budget leaves room for this context, and for this reply after a known prompt.
    LEAST_CONTEXT = 512,
    LEAST_REPLY = 256,
    // Code not yet paged in, stacks, small allocations, and the pages of buffered reads.
    HOST_MARGIN = 10 << 20,
    THREAD_MARGIN = 128 << 10,
    // The lexicon for grammars while it is sorted, and an automaton at the size where it is
    // trimmed.
    LEXICON_BYTES_PER_TOKEN = 48,
    AUTOMATON_BYTES = 2 << 20,
    // The process's size when it plans varies a little from run to run.
    JITTER = 2 << 20,
    // The driver rounds allocations up, and a desktop on the same GPU needs to breathe.
    DEVICE_MARGIN = 16 << 20,
    DESKTOP_MARGIN = 384 << 20,
};

typedef struct {
    moe_memory_plan *plan;
    const moe_bound_model *model;
    const moe_machine *machine;
    const moe_settings *settings;
    size_t held[MOE_TIERS];   // before planning
    size_t usable[MOE_TIERS]; // the most that the machine could give
    size_t context, least_context;
    size_t least_chunk;
} planner;

bool moe_fail_long_prompt(moe_fault *fault, size_t tokens, size_t context) {
    return moe_fail(fault, MOE_FAULT_INPUT,
                    "the prompt has %zu tokens, but the context holds %zu; shorten it, or raise "
                    "--ctx",
                    tokens, context);
}

static size_t aligned(size_t bytes) {
    return moe_round_up(bytes, MOE_DIRECT_ALIGNMENT);
}

static size_t minus(size_t bytes, size_t taken) {
    return bytes - moe_min(bytes, taken);
}

// Streams the dense matrices of the stage's last `count` layers.
static void size_weights(const planner *self, moe_tier tier, size_t count) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    stage->streamed = (moe_layer_range){stage->layers.end - count, stage->layers.end};
    stage->stream_buffers = moe_streamed_bytes(self->model, stage->streamed);
    moe_share share = {stage->layers, stage->streamed};
    stage->weights = aligned(moe_weights_bytes(self->model, share, tier == MOE_TIER_DEVICE)) +
                     stage->stream_buffers;
}

static void assign_layers(const planner *self, moe_tier tier, moe_layer_range layers) {
    const moe_bound_model *model = self->model;
    moe_stage_plan *stage = &self->plan->stage[tier];
    bool device = tier == MOE_TIER_DEVICE;
    size_t most = device ? self->settings->device_experts : self->settings->host_experts;
    stage->layers = layers;
    size_weights(self, tier, 0);
    stage->state = (moe_state_offset){0};
    for (size_t layer = layers.first; layer < layers.end; layer++)
        moe_state_advance(&stage->state, &model->states[layer], self->settings->precision);

    // Every expert passes through RAM, wherever its layer runs.
    memset(stage->slot_bytes, 0, sizeof stage->slot_bytes);
    moe_slot_sizes(model->shelves, layers.end, device, stage->slot_bytes);
    stage->slots =
        (moe_slot_plan){stage->slot_bytes,   model->architecture.layers, model->limits.experts,
                        model->limits.picks, model->limits.picks,        SIZE_MAX};
    stage->least_slot_bytes = moe_slots_count(&stage->slots).bytes;
    stage->slots.most_slots = most ? most : SIZE_MAX;
}

// A lone reply's lexicon is made before the cache fills. A server's first schema may come any time.
static size_t grammar_bytes(const planner *self) {
    size_t sequences = self->settings->sequences;
    return sequences ? self->model->architecture.vocabulary * LEXICON_BYTES_PER_TOKEN +
                           sequences * AUTOMATON_BYTES
                     : 0;
}

// What the engine allocates on the heap for a step, a sequence and the caches' bookkeeping.
static size_t host_arrays(const planner *self, const moe_limits *limits) {
    const moe_architecture *shape = &self->model->architecture;
    size_t keys = shape->layers * limits->experts;
    size_t tokens = 4 * limits->positions * sizeof(int32_t) * limits->spans;
    return limits->rows * moe_flow_width(shape) * sizeof(float) +
           (shape->vocabulary + (MOE_PAGE_POSITIONS + 1) * shape->hidden) * sizeof(float) +
           (self->settings->prompt_cache ? moe_prompt_cache_overhead() : 0) +
           self->plan->prompt_cache_ram + moe_sampler_bytes(shape->vocabulary) * limits->spans +
           grammar_bytes(self) + moe_dispatch_bytes(limits) +
           moe_table_bytes(&self->model->embedding) + tokens +
           moe_lookups_bytes(self->model->lookups, shape->layers, limits->rows) +
           keys * (4 * sizeof(float) + MOE_TIERS * (sizeof(moe_slot) + sizeof(int32_t)));
}

// The device maps the experts pinned in RAM, with 8 bytes of its own memory for every 4 KiB.
static size_t pinned_page_tables(const planner *self) {
    const moe_bound_model *model = self->model;
    size_t slot_bytes[MOE_COUNT(self->plan->stage->slot_bytes)] = {0}, bytes = 0;
    moe_slot_sizes(model->shelves, model->architecture.layers, false, slot_bytes);
    for (size_t layer = 0; layer < model->architecture.layers; layer++)
        bytes += slot_bytes[layer] * model->limits.experts;
    return moe_min(bytes, self->plan->stage[MOE_TIER_HOST].budget) / 512;
}

// Sizes all but the room, for steps of `rows`.
static void size_stage(const planner *self, moe_tier tier, size_t rows, size_t context) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    const moe_backend *backend = self->machine->backend[tier];
    stage->limits = self->model->limits;
    stage->limits.rows = rows;
    stage->limits.spans = moe_max(self->settings->sequences, 1);
    stage->limits.positions = context;
    stage->scratch = aligned(moe_pass_scratch_bytes(self->model, stage->layers, rows));
    stage->workspace =
        moe_stage_runs(stage) ? aligned(backend->ops->workspace_bytes(backend, &stage->limits)) : 0;
    if (tier == MOE_TIER_DEVICE) {
        stage->overhead = self->held[tier] + DEVICE_MARGIN + pinned_page_tables(self);
        return;
    }
    bool staging = moe_stage_runs(&self->plan->stage[MOE_TIER_DEVICE]);
    stage->overhead = self->held[tier] + HOST_MARGIN + host_arrays(self, &stage->limits) +
                      moe_pool_threads(self->machine->pool) * THREAD_MARGIN +
                      (staging ? MOE_LOADING_BYTES : 0);
}

// A cgroup is charged for page tables: 1 in 512 without huge pages, and a little more besides.
static size_t kernel_share(moe_tier tier, size_t budget) {
    return tier == MOE_TIER_HOST ? budget / 384 : 0;
}

static size_t fixed_bytes(const moe_stage_plan *stage) {
    return stage->overhead + stage->weights + stage->scratch + stage->workspace;
}

// The budget needed for steps of `rows` and a sequence of `context` positions.
static size_t need(const planner *self, moe_tier tier, size_t rows, size_t context) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    size_stage(self, tier, rows, context);
    size_t bytes = fixed_bytes(stage) + aligned(stage->least_slot_bytes) +
                   aligned(moe_holding_bytes(stage->state, context));
    return bytes + kernel_share(tier, bytes + kernel_share(tier, bytes)) + MOE_DIRECT_ALIGNMENT;
}

static size_t chunk_or(const planner *self, size_t fallback) {
    const moe_settings *settings = self->settings;
    size_t chunk = settings->chunk ? moe_min(settings->chunk, self->context) : fallback;
    return moe_max(chunk, settings->sequences);
}

static size_t least_need(const planner *self, moe_tier tier) {
    return need(self, tier, self->least_chunk, self->least_context);
}

static bool refuse(const planner *self, moe_tier tier, moe_fault *fault) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    bool host = tier == MOE_TIER_HOST;
    size_t asked = host ? self->settings->memory : self->settings->vram;
    const char *name = self->model->checkpoint->name, *option = host ? "--memory" : "--vram";
    if (stage->least <= self->usable[tier] && asked)
        return moe_fail(fault, MOE_FAULT_MEMORY,
                        "%s is too small for %s with a context of %zu tokens; the least that works "
                        "is %s %s",
                        option, name, self->least_context, option,
                        moe_size_format(stage->least).text);
    return moe_fail(fault, MOE_FAULT_MEMORY,
                    "too little %s is free for %s with a context of %zu tokens; the least that "
                    "works is %s %s, and %s is free",
                    host ? "memory" : "GPU memory", name, self->least_context, option,
                    moe_size_format(stage->least).text, moe_size_format(self->usable[tier]).text);
}

static bool fits_device(const planner *self) {
    moe_stage_plan *stage = &self->plan->stage[MOE_TIER_DEVICE];
    size_t least = least_need(self, MOE_TIER_DEVICE);
    stage->least = least + JITTER;
    return least <= stage->budget;
}

// As many whole layers as fit. With none, the device's plan tells what a single one needs.
static size_t layers_on_device(const planner *self) {
    const moe_architecture *shape = &self->model->architecture;
    size_t layers = shape->layers, asked = self->settings->device_layers;
    size_t high = asked ? moe_min(asked, layers) : layers, low = asked ? high - 1 : 0, known = low;
    while (low < high) {
        size_t middle = high == layers && low == known ? high : (low + high + 1) / 2;
        assign_layers(self, MOE_TIER_DEVICE, (moe_layer_range){0, moe_next_cut(shape, middle)});
        if (fits_device(self))
            low = middle;
        else
            high = middle - 1;
    }
    return low == known ? 0 : moe_next_cut(shape, low);
}

// The fewest streamed layers with which steps of `rows` fit, else the count that needs least.
static size_t fewest_streamed(const planner *self, size_t rows, size_t budget, size_t *needed) {
    const moe_stage_plan *stage = &self->plan->stage[MOE_TIER_HOST];
    size_t layers = stage->layers.end - stage->layers.first, best = 0;
    size_t asked = moe_min(self->settings->streamed_layers, layers);
    *needed = SIZE_MAX;
    for (size_t count = asked; count <= (asked ? asked : layers) && *needed > budget; count++) {
        size_weights(self, MOE_TIER_HOST, count);
        size_t bytes = need(self, MOE_TIER_HOST, rows, self->least_context);
        if (bytes < *needed) {
            *needed = bytes;
            best = count;
        }
    }
    return best;
}

static bool fit_host(planner *self) {
    moe_stage_plan *stage = &self->plan->stage[MOE_TIER_HOST];
    size_t needed, prompt = self->settings->prompt_tokens;
    fewest_streamed(self, self->least_chunk, 0, &needed);
    stage->least = needed + JITTER;
    if (needed > stage->budget)
        return false;
    size_t count = fewest_streamed(self, self->least_chunk, stage->budget, &needed);
    size_t rows = chunk_or(self, moe_min(STREAMING_CHUNK, prompt ? prompt : self->context));
    // A device's share was fitted to the shorter chunk.
    if (count && rows > self->least_chunk && stage->layers.first == 0) {
        size_t more = fewest_streamed(self, rows, stage->budget, &needed);
        if (needed <= stage->budget) {
            count = more;
            self->least_chunk = rows;
        }
    }
    size_weights(self, MOE_TIER_HOST, count);
    return true;
}

static bool place_layers(planner *self, moe_machine *machine, moe_fault *fault) {
    size_t split = 0;
    if (machine->backend[MOE_TIER_DEVICE]) {
        split = layers_on_device(self);
        const moe_settings *settings = self->settings;
        if (!split && (settings->placement == MOE_ON_CUDA || settings->vram))
            return refuse(self, MOE_TIER_DEVICE, fault);
    }
    if (split) {
        assign_layers(self, MOE_TIER_DEVICE, (moe_layer_range){0, split});
        fits_device(self);
    } else {
        moe_machine_drop_device(machine);
        self->plan->stage[MOE_TIER_DEVICE] = (moe_stage_plan){0};
    }
    assign_layers(self, MOE_TIER_HOST, (moe_layer_range){split, self->model->architecture.layers});
    return fit_host(self) || refuse(self, MOE_TIER_HOST, fault);
}

static size_t tiers_in_use(const planner *self) {
    return self->machine->backend[MOE_TIER_DEVICE] ? MOE_TIERS : 1;
}

static size_t choose_prompt_cache_ram(const planner *self) {
    moe_caching caching = self->settings->prompt_cache;
    if (caching == MOE_CACHE_OFF || (caching == MOE_CACHE_ON_DISK && self->settings->preload))
        return 0;
    size_t spare = self->plan->stage[MOE_TIER_HOST].budget - least_need(self, MOE_TIER_HOST);
    return spare / (caching == MOE_CACHE_IN_RAM ? PROMPT_SHARE_ALONE : PROMPT_SHARE_WITH_DISK);
}

static size_t choose_chunk(const planner *self) {
    size_t least = self->least_chunk, prompt = self->settings->prompt_tokens;
    if (self->settings->chunk)
        return least;
    size_t chunk = tiers_in_use(self) > 1          ? DEVICE_CHUNK
                   : self->settings->sequences > 1 ? SHARED_HOST_CHUNK
                                                   : HOST_CHUNK;
    chunk = moe_min(chunk, prompt ? prompt : self->context);
    for (moe_tier tier = 0; tier < tiers_in_use(self); tier++) {
        size_t base = least_need(self, tier), budget = self->plan->stage[tier].budget;
        size_t share = tier == MOE_TIER_DEVICE ? DEVICE_CHUNK_SHARE : CHUNK_SHARE;
        while (chunk > least &&
               need(self, tier, chunk, self->least_context) > base + (budget - base) / share)
            chunk = (chunk + 1) / 2;
    }
    return moe_max(chunk, least);
}

static size_t choose_context(const planner *self) {
    size_t low = self->least_context, high = self->context;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        bool fitting = true;
        for (moe_tier tier = 0; tier < tiers_in_use(self); tier++)
            fitting &=
                need(self, tier, self->plan->chunk, middle) <= self->plan->stage[tier].budget;
        if (fitting)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

// No more than could be used: a device's memory, and host memory pinned for it, is taken at once.
static void size_room(const planner *self, moe_tier tier) {
    moe_stage_plan *stage = &self->plan->stage[tier];
    size_stage(self, tier, self->plan->chunk, self->plan->context);
    size_t spare = stage->budget - kernel_share(tier, stage->budget) - fixed_bytes(stage);
    size_t state = aligned(moe_holding_bytes(stage->state, self->plan->context));
    size_t useful = aligned(moe_slots_count(&stage->slots).bytes) + state * stage->limits.spans;
    stage->room = moe_min(moe_round_down(spare, MOE_DIRECT_ALIGNMENT), useful);
    stage->slots.room = stage->room;
}

static bool size_rooms(const planner *self, moe_fault *fault) {
    moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    bool all_on_device = false;
    if (tiers_in_use(self) > 1) {
        size_room(self, MOE_TIER_DEVICE);
        all_on_device = !moe_stage_runs(host) &&
                        moe_slots_count(&self->plan->stage[MOE_TIER_DEVICE].slots).complete;
    }
    if (all_on_device) // RAM is then only a way station
        host->slots.most_slots =
            moe_min(host->slots.most_slots, moe_max(MOE_MAX_WINDOW, host->slots.picks));
    size_room(self, MOE_TIER_HOST);
    if (!self->settings->preload || all_on_device || moe_slots_count(&host->slots).complete)
        return true;
    moe_slot_plan all = host->slots;
    all.room = all.most_slots = SIZE_MAX;
    moe_slot_count count = moe_slots_count(&all);
    if (host->slots.most_slots < count.slots)
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "--preload needs all %zu experts in the cache; drop --expert-cache",
                        count.slots);
    size_weights(self, MOE_TIER_HOST, 0);
    size_t bytes = need(self, MOE_TIER_HOST, self->settings->chunk ? self->plan->chunk : HOST_CHUNK,
                        self->context) +
                   count.bytes;
    bytes -= moe_holding_bytes(host->state, self->context) -
             moe_holding_bytes(host->state, self->least_context);
    return moe_fail(fault, MOE_FAULT_MEMORY,
                    "--preload needs --memory %s to hold every expert of %s, and the budget is %s",
                    moe_size_format(bytes + kernel_share(MOE_TIER_HOST, count.bytes) + JITTER).text,
                    self->model->checkpoint->name, moe_size_format(host->budget).text);
}

static void find_budgets(planner *self, size_t unloaded) {
    const moe_settings *settings = self->settings;
    moe_trim_heap();
    size_t usable = self->usable[MOE_TIER_HOST] =
        moe_max(moe_usable_memory(), settings->hypothetical ? settings->memory : 0);
    self->held[MOE_TIER_HOST] = moe_resident_memory() + unloaded + settings->reserve;
    // Unasked, a tenth stays free: a system that starts to page is far slower than a smaller cache.
    self->plan->stage[MOE_TIER_HOST].budget =
        settings->memory ? moe_min(settings->memory, usable) : usable - usable / 10;

    moe_backend *device = self->machine->backend[MOE_TIER_DEVICE];
    if (!device)
        return;
    size_t available;
    device->link->memory(device, &self->held[MOE_TIER_DEVICE], &available);
    usable = self->usable[MOE_TIER_DEVICE] = self->held[MOE_TIER_DEVICE] + available;
    self->plan->stage[MOE_TIER_DEVICE].budget =
        settings->vram ? moe_min(settings->vram, usable) : minus(usable, DESKTOP_MARGIN);
}

static bool check_expert_limit(size_t limit, const char *option, size_t picks, moe_fault *fault) {
    return !limit || limit >= picks ||
           moe_fail(fault, MOE_FAULT_MEMORY,
                    "%s %zu is too small; the least that works is %zu, the experts that a token "
                    "picks in one layer",
                    option, limit, picks);
}

bool moe_plan_memory(moe_memory_plan *plan, const moe_bound_model *model, moe_machine *machine,
                     const moe_settings *settings, size_t unloaded, moe_fault *fault) {
    *plan = (moe_memory_plan){0};
    planner self = {.plan = plan, .model = model, .machine = machine, .settings = settings};
    self.context = settings->context ? settings->context : model->architecture.context;
    if (settings->prompt_tokens > self.context)
        return moe_fail_long_prompt(fault, settings->prompt_tokens, self.context);
    size_t useful = moe_max(LEAST_CONTEXT, settings->prompt_tokens + LEAST_REPLY);
    self.least_context = settings->context ? self.context : moe_min(self.context, useful);

    self.least_chunk = chunk_or(&self, LEAST_CHUNK);

    size_t picks = model->limits.picks;
    find_budgets(&self, unloaded);
    if (!check_expert_limit(settings->host_experts, "--expert-cache", picks, fault) ||
        !check_expert_limit(settings->device_experts, "--vram-experts", picks, fault) ||
        !place_layers(&self, machine, fault))
        return false;
    plan->prompt_cache_ram = choose_prompt_cache_ram(&self);
    plan->chunk = choose_chunk(&self);
    plan->context = choose_context(&self);
    return size_rooms(&self, fault);
}
