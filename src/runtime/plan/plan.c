#include "runtime/plan/plan.h"

#include "base/size_text.h"
#include "kv/sequence_state.h"
#include "runtime/plan/sizing.h"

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
    // The process's size when it plans varies a little from run to run.
    JITTER = 2 << 20,
    // A desktop on the same GPU needs to breathe.
    DESKTOP_MARGIN = 384 << 20,
    // A draft head that was not asked for may shorten only a context longer than this, and take
    // one part in so many of the room for experts.
    AMPLE_CONTEXT = 32768,
    HEAD_SHARE = 4,
};

bool moe_fail_long_prompt(moe_fault *fault, size_t tokens, size_t context) {
    return moe_fail(fault, MOE_FAULT_INPUT,
                    "the prompt has %zu tokens, but the context holds %zu; shorten it, or raise "
                    "--ctx",
                    tokens, context);
}

static size_t minus(size_t bytes, size_t taken) {
    return bytes - moe_min(bytes, taken);
}

static size_t chunk_or(const moe_planner *self, size_t fallback) {
    const moe_settings *settings = self->settings;
    size_t chunk = settings->chunk ? moe_min(settings->chunk, self->context)
                                   : moe_max(fallback, settings->draft_tokens + 1);
    return moe_max(chunk, settings->sequences);
}

static size_t least_need(const moe_planner *self, moe_tier tier) {
    return moe_size_need(self, tier, self->least_chunk, self->least_context);
}

static bool refuse(const moe_planner *self, moe_tier tier, moe_fault *fault) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    bool host = tier == MOE_TIER_HOST;
    size_t asked = host ? self->settings->memory : self->settings->vram;
    const char *name = self->model->checkpoint->name, *option = host ? "--memory" : "--vram";
    self->plan->wanted = host ? stage->least : 0;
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

static bool fits_device(const moe_planner *self) {
    moe_stage_plan *stage = &self->plan->stage[MOE_TIER_DEVICE];
    size_t least = least_need(self, MOE_TIER_DEVICE);
    stage->least = least + JITTER;
    return least <= stage->budget;
}

static moe_layer_range first_layers(const moe_bound_model *model, size_t count) {
    size_t end = moe_next_cut(&model->architecture, model->layers.first + count);
    return (moe_layer_range){model->layers.first, moe_min(end, model->layers.end)};
}

// As many whole layers as fit. With none, the device's plan tells what a single one needs.
static size_t layers_on_device(const moe_planner *self) {
    moe_layer_range held = self->model->layers;
    size_t layers = held.end - held.first, asked = self->settings->device_layers;
    size_t high = asked ? moe_min(asked, layers) : layers, low = asked ? high - 1 : 0, known = low;
    while (low < high) {
        size_t middle = high == layers && low == known ? high : (low + high + 1) / 2;
        moe_size_layers(self, MOE_TIER_DEVICE, first_layers(self->model, middle));
        if (fits_device(self))
            low = middle;
        else
            high = middle - 1;
    }
    return low == known ? 0 : first_layers(self->model, low).end - held.first;
}

// The fewest streamed layers with which steps of `rows` fit, else the count that needs least.
static size_t fewest_streamed(const moe_planner *self, size_t rows, size_t budget, size_t *needed) {
    const moe_stage_plan *stage = &self->plan->stage[MOE_TIER_HOST];
    size_t layers = stage->layers.end - stage->layers.first, best = 0;
    size_t asked = moe_min(self->settings->streamed_layers, layers);
    *needed = SIZE_MAX;
    for (size_t count = asked; count <= (asked ? asked : layers) && *needed > budget; count++) {
        moe_size_weights(self, MOE_TIER_HOST, count);
        size_t bytes = moe_size_need(self, MOE_TIER_HOST, rows, self->least_context);
        if (bytes < *needed) {
            *needed = bytes;
            best = count;
        }
    }
    return best;
}

static bool fit_host(moe_planner *self) {
    moe_stage_plan *stage = &self->plan->stage[MOE_TIER_HOST];
    size_t needed, prompt = self->settings->prompt_tokens;
    fewest_streamed(self, self->least_chunk, 0, &needed);
    stage->least = needed + JITTER;
    if (needed > stage->budget)
        return false;
    size_t count = fewest_streamed(self, self->least_chunk, stage->budget, &needed);
    size_t rows = chunk_or(self, moe_min(STREAMING_CHUNK, prompt ? prompt : self->context));
    // A device's share was fitted to the shorter chunk.
    if (count && rows > self->least_chunk && stage->layers.first == self->model->layers.first) {
        size_t more = fewest_streamed(self, rows, stage->budget, &needed);
        if (needed <= stage->budget) {
            count = more;
            self->least_chunk = rows;
        }
    }
    moe_size_weights(self, MOE_TIER_HOST, count);
    return true;
}

// The first `split` layers go to the device.
static bool choose_split(const moe_planner *self, moe_machine *machine, size_t *split,
                         moe_fault *fault) {
    const moe_settings *settings = self->settings;
    bool device = machine->backend[MOE_TIER_DEVICE];
    if ((*split = device ? layers_on_device(self) : 0))
        return true;
    if (device && (settings->placement == MOE_ON_CUDA || settings->vram))
        return refuse(self, MOE_TIER_DEVICE, fault);
    moe_machine_drop_device(machine);
    self->plan->stage[MOE_TIER_DEVICE] = (moe_stage_plan){0};
    return true;
}

static bool place_layers(moe_planner *self, size_t split, moe_fault *fault) {
    moe_layer_range held = self->model->layers;
    if (split) {
        moe_size_layers(self, MOE_TIER_DEVICE, (moe_layer_range){held.first, held.first + split});
        if (!fits_device(self))
            return refuse(self, MOE_TIER_DEVICE, fault);
    }
    moe_size_layers(self, MOE_TIER_HOST, (moe_layer_range){held.first + split, held.end});
    return fit_host(self) || refuse(self, MOE_TIER_HOST, fault);
}

static size_t tiers_in_use(const moe_planner *self) {
    return self->machine->backend[MOE_TIER_DEVICE] ? MOE_TIERS : 1;
}

static size_t choose_prompt_cache_ram(const moe_planner *self) {
    moe_caching caching = self->settings->prompt_cache;
    if (caching == MOE_CACHE_OFF || (caching == MOE_CACHE_ON_DISK && self->settings->preload))
        return 0;
    size_t spare = self->plan->stage[MOE_TIER_HOST].budget - least_need(self, MOE_TIER_HOST);
    return spare / (caching == MOE_CACHE_IN_RAM ? PROMPT_SHARE_ALONE : PROMPT_SHARE_WITH_DISK);
}

static size_t choose_chunk(const moe_planner *self) {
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
        while (chunk > least && moe_size_need(self, tier, chunk, self->least_context) >
                                    base + (budget - base) / share)
            chunk = (chunk + 1) / 2;
    }
    return moe_max(chunk, least);
}

static size_t choose_context(const moe_planner *self) {
    size_t low = self->least_context, high = self->context;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        bool fitting = true;
        for (moe_tier tier = 0; tier < tiers_in_use(self); tier++)
            fitting &= moe_size_need(self, tier, self->plan->chunk, middle) +
                           moe_size_cpu_offload(self, tier) <=
                       self->plan->stage[tier].budget;
        if (fitting)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static bool size_rooms(const moe_planner *self, moe_fault *fault) {
    moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    bool all_on_device = false;
    if (tiers_in_use(self) > 1) {
        moe_size_room(self, MOE_TIER_DEVICE);
        all_on_device = !moe_stage_runs(host) &&
                        moe_slots_count(&self->plan->stage[MOE_TIER_DEVICE].slots).complete;
    }
    if (all_on_device) // RAM is then only a way station
        host->slots.most_slots =
            moe_min(host->slots.most_slots, moe_max(MOE_MAX_WINDOW, host->slots.top_k));
    moe_size_room(self, MOE_TIER_HOST);
    if (!self->settings->preload || all_on_device || moe_slots_count(&host->slots).complete)
        return true;
    moe_slot_plan all = host->slots;
    all.room = all.most_slots = SIZE_MAX;
    moe_slot_count count = moe_slots_count(&all);
    if (host->slots.most_slots < count.slots)
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "--preload needs all %zu experts in the cache; drop --expert-cache",
                        count.slots);
    moe_size_weights(self, MOE_TIER_HOST, 0);
    size_t bytes =
        moe_size_need(self, MOE_TIER_HOST, self->settings->chunk ? self->plan->chunk : HOST_CHUNK,
                      self->context) +
        count.bytes;
    bytes -= moe_sequence_state_bytes(host->state, self->context) -
             moe_sequence_state_bytes(host->state, self->least_context);
    self->plan->wanted = bytes + moe_kernel_share(MOE_TIER_HOST, count.bytes) + JITTER;
    return moe_fail(fault, MOE_FAULT_MEMORY,
                    "--preload needs --memory %s to hold every expert of %s, and the budget is %s",
                    moe_size_format(self->plan->wanted).text, self->model->checkpoint->name,
                    moe_size_format(host->budget).text);
}

void moe_find_budgets(const moe_machine *machine, const moe_settings *settings,
                      moe_budget budgets[MOE_TIERS]) {
    size_t sharers = settings->ring ? moe_ring_on_host(settings->ring) : 1;
    moe_trim_heap();
    size_t usable = moe_max(moe_usable_memory(), settings->hypothetical ? settings->memory : 0);
    // Unasked, a tenth stays free: a system that starts to page is far slower than a smaller cache.
    budgets[MOE_TIER_HOST] = (moe_budget){settings->memory ? moe_min(settings->memory, usable)
                                                           : (usable - usable / 10) / sharers,
                                          moe_resident_memory() + settings->reserve, usable};

    moe_backend *device = machine->backend[MOE_TIER_DEVICE];
    moe_budget *vram = &budgets[MOE_TIER_DEVICE];
    *vram = (moe_budget){0};
    if (!device)
        return;
    size_t available;
    device->io->memory(device, &vram->held, &available);
    usable = vram->usable = vram->held + available;
    vram->bytes =
        settings->vram ? moe_min(settings->vram, usable) : minus(usable, DESKTOP_MARGIN) / sharers;
}

static void take_budgets(moe_planner *self, size_t unloaded) {
    moe_budget budgets[MOE_TIERS];
    moe_find_budgets(self->machine, self->settings, budgets);
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        self->plan->stage[tier].budget = budgets[tier].bytes;
        self->held[tier] = budgets[tier].held + (tier == MOE_TIER_HOST ? unloaded : 0);
        self->usable[tier] = budgets[tier].usable;
    }
}

static bool check_expert_limit(size_t limit, const char *option, size_t top_k, moe_fault *fault) {
    return !limit || limit >= top_k ||
           moe_fail(fault, MOE_FAULT_MEMORY,
                    "%s %zu is too small; the least that works is %zu, the experts that a token "
                    "picks in one layer",
                    option, limit, top_k);
}

static bool arrange(moe_planner self, size_t split, moe_fault *fault) {
    moe_memory_plan *plan = self.plan;
    size_t top_k = self.model->limits.top_k;
    plan->prompt_cache_ram = plan->wanted = 0;
    if (!check_expert_limit(self.settings->host_experts, "--expert-cache", top_k, fault) ||
        !check_expert_limit(self.settings->device_experts, "--vram-experts", top_k, fault) ||
        !place_layers(&self, split, fault))
        return false;
    plan->prompt_cache_ram = choose_prompt_cache_ram(&self);
    plan->chunk = choose_chunk(&self);
    plan->context = choose_context(&self);
    return size_rooms(&self, fault);
}

// What a head that nobody asked for must leave.
typedef struct {
    size_t resident_layers, context, room[MOE_TIERS];
} comfort;

static bool is_comfortable(const moe_memory_plan *plan, const comfort *least) {
    bool enough = plan->stage[MOE_TIER_HOST].streamed.first >= least->resident_layers &&
                  plan->context >= least->context;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        enough &= plan->stage[tier].room >= least->room[tier];
    return enough;
}

static bool try_head(const moe_planner *self, moe_bound_model *model, size_t split,
                     moe_fault *fault) {
    moe_stage_plan *stage = self->plan->stage;
    comfort wanted = {
        stage[MOE_TIER_HOST].streamed.first, moe_min(self->plan->context, AMPLE_CONTEXT), {0}};
    size_t least[MOE_TIERS];
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        wanted.room[tier] = stage[tier].room - stage[tier].room / HEAD_SHARE;
        least[tier] = stage[tier].least;
    }
    moe_fault ignored = {0};
    if (!moe_model_bind_draft_head(model, &ignored))
        return true;
    if (arrange(*self, split, &ignored) && is_comfortable(self->plan, &wanted)) {
        for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
            stage[tier].least = least[tier]; // a smaller budget works without the head
        return true;
    }
    moe_model_drop_draft_head(model);
    return arrange(*self, split, fault);
}

static bool arrange_with_head(const moe_planner *self, moe_bound_model *model, size_t split,
                              moe_fault *fault) {
    moe_drafting draft = moe_model_has_end(model) ? self->settings->draft : MOE_DRAFT_OFF;
    return (draft != MOE_DRAFT_HEAD || moe_model_bind_draft_head(model, fault)) &&
           arrange(*self, split, fault) &&
           (draft != MOE_DRAFT_AUTO || try_head(self, model, split, fault));
}

// Only the last rank knows whether there is a draft head, and what that has the flow carry.
static bool learn_of_head(moe_bound_model *model, moe_ring *ring, moe_fault *fault) {
    struct {
        moe_draft_config draft;
        size_t carried;
    } head = {model->architecture.draft, model->architecture.carried};
    if (!moe_ring_broadcast(ring, moe_ring_size(ring) - 1, &head, sizeof head, fault))
        return false;
    if (head.draft.layers && !moe_model_has_end(model))
        moe_model_feed_draft_head(model, &head.draft, head.carried);
    return true;
}

// Of the ranks that lack memory only the one that needs most fails, so that the budget it names
// works for all. The others learn of it in their next exchange.
static bool refuse_together(const moe_memory_plan *plan, moe_ring *ring, const moe_fault *own,
                            moe_fault *fault) {
    size_t mine = !moe_failed(own) ? SIZE_MAX : plan->wanted ? SIZE_MAX - plan->wanted : 0;
    size_t worst = mine;
    return moe_ring_least(ring, &worst, 1, fault) &&
           (!moe_failed(own) || worst < mine || moe_fail(fault, own->kind, "%s", own->message));
}

static bool arrange_together(const moe_planner *self, moe_bound_model *model, size_t split,
                             moe_fault *fault) {
    moe_memory_plan *plan = self->plan;
    moe_ring *ring = self->settings->ring;
    bool last = moe_model_has_end(model);
    moe_fault own = {0};
    if (last && !arrange_with_head(self, model, split, &own) && !plan->wanted)
        return moe_fail(fault, own.kind, "%s", own.message);
    if (!learn_of_head(model, ring, fault))
        return false;
    if (!last)
        arrange(*self, split, &own);
    size_t least[] = {plan->chunk, plan->context};
    if (!refuse_together(plan, ring, &own, fault) ||
        !moe_ring_least(ring, least, MOE_COUNT(least), fault))
        return false;
    plan->chunk = least[0];
    plan->context = least[1];
    return size_rooms(self, fault);
}

bool moe_plan_memory(moe_memory_plan *plan, moe_bound_model *model, moe_machine *machine,
                     const moe_settings *settings, size_t unloaded, moe_fault *fault) {
    *plan = (moe_memory_plan){0};
    moe_planner self = {.plan = plan, .model = model, .machine = machine, .settings = settings};
    self.context = settings->context ? settings->context : model->architecture.context;
    if (settings->prompt_tokens > self.context)
        return moe_fail_long_prompt(fault, settings->prompt_tokens, self.context);
    size_t useful = moe_max(LEAST_CONTEXT, settings->prompt_tokens + LEAST_REPLY);
    self.least_context = settings->context ? self.context : moe_min(self.context, useful);

    self.least_chunk = chunk_or(&self, LEAST_CHUNK);
    take_budgets(&self, unloaded);

    // Where a layer runs decides its bits, so the head has no say in that.
    size_t split;
    moe_model_drop_draft_head(model);
    return choose_split(&self, machine, &split, fault) &&
           (settings->ring ? arrange_together : arrange_with_head)(&self, model, split, fault);
}
