// How the memory that the weights leave is shared: prompt cache, chunk, context, then experts.
#include "base/size_text.h"
#include "kv/sequence_state.h"
#include "runtime/plan/sizing.h"

enum {
    HOST_CHUNK = 2048,
    // A new request waits for the step that is running. Where experts stream, that is only one
    // layer of a long prompt, so the chunk need not be shorter.
    SHARED_HOST_CHUNK = 512,
    DEVICE_CHUNK = 4096,
    // A longer chunk reads each expert for more tokens at once, but its scratch is lost to the
    // cache; it may take one part in so many of the spare memory.
    CHUNK_SHARE = 8,
    DEVICE_CHUNK_SHARE = 4, // a GPU's prefill waits for little but the experts
    // So is the prompt cache's RAM tier, which matters less with a disk tier behind it.
    PROMPT_SHARE_ALONE = 4,
    PROMPT_SHARE_WITH_DISK = 16,
};

static size_t tiers_in_use(const moe_planner *self) {
    return self->machine->backend[MOE_TIER_DEVICE] ? MOE_TIERS : 1;
}

// Beside the least that the model needs, and what other models keep.
static size_t spare_bytes(const moe_planner *self, moe_tier tier) {
    size_t budget = self->plan->stage[tier].budget;
    size_t taken = moe_size_least_need(self, tier) + self->plan->budgets[tier].other_models;
    return budget - moe_min(budget, taken);
}

static size_t choose_prompt_cache_ram(const moe_planner *self) {
    moe_caching caching = self->settings->prompt_cache;
    if (caching == MOE_CACHE_OFF || (caching == MOE_CACHE_ON_DISK && self->settings->preload))
        return 0;
    size_t spare = spare_bytes(self, MOE_TIER_HOST);
    return spare / (caching == MOE_CACHE_IN_RAM ? PROMPT_SHARE_ALONE : PROMPT_SHARE_WITH_DISK);
}

static bool host_holds_experts(const moe_planner *self) {
    const moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    moe_slot_plan slots = host->slots;
    slots.room = host->least_slot_bytes + host->budget -
                 moe_min(host->budget, moe_size_least_need(self, MOE_TIER_HOST));
    return moe_slots_count(&slots).complete;
}

static bool outgrows_segment(const moe_stage_plan *stage) {
    return stage->segment_bytes && stage->scratch + stage->workspace > stage->segment_bytes;
}

static size_t choose_chunk(const moe_planner *self) {
    size_t least = self->least_chunk, prompt = self->settings->prompt_tokens;
    if (self->settings->chunk)
        return least;
    size_t chunk = tiers_in_use(self) > 1                                      ? DEVICE_CHUNK
                   : self->settings->sequences > 1 && host_holds_experts(self) ? SHARED_HOST_CHUNK
                                                                               : HOST_CHUNK;
    chunk = moe_min(chunk, prompt ? prompt : self->context);
    for (moe_tier tier = 0; tier < tiers_in_use(self); tier++) {
        size_t base = moe_size_least_need(self, tier), spare = spare_bytes(self, tier);
        size_t share = tier == MOE_TIER_DEVICE ? DEVICE_CHUNK_SHARE : CHUNK_SHARE;
        while (chunk > least &&
               (moe_size_need(self, tier, chunk, self->least_context) > base + spare / share ||
                outgrows_segment(&self->plan->stage[tier])))
            chunk = (chunk + 1) / 2;
    }
    return moe_max(chunk, least);
}

static size_t choose_context(const moe_planner *self) {
    size_t low = self->least_context, high = self->context, most[MOE_TIERS];
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        most[tier] = self->plan->stage[tier].budget;
    if (self->plan->shares_memory) {
        size_t least = moe_size_need(self, MOE_TIER_HOST, self->plan->chunk, low);
        most[MOE_TIER_HOST] = least + (most[MOE_TIER_HOST] - least) / MOE_SHARED_STATE_SHARE;
    }
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        bool fitting = true;
        for (moe_tier tier = 0; tier < tiers_in_use(self); tier++)
            fitting &= moe_size_need(self, tier, self->plan->chunk, middle) +
                           moe_size_cpu_offload(self, tier) <=
                       most[tier];
        if (fitting)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

bool moe_plan_rooms(const moe_planner *self, moe_error *error) {
    moe_stage_plan *host = &self->plan->stage[MOE_TIER_HOST];
    bool all_on_device = false;
    if (tiers_in_use(self) > 1) {
        moe_size_room(self, MOE_TIER_DEVICE);
        all_on_device = !moe_stage_runs(host) && !self->plan->shares_memory &&
                        moe_slots_count(&self->plan->stage[MOE_TIER_DEVICE].slots).complete;
    }
    if (all_on_device) // RAM is then only a way station
        host->slots.most_slots =
            moe_min(host->slots.most_slots, moe_max(MOE_MAX_WINDOW, host->slots.top_k));
    moe_size_room(self, MOE_TIER_HOST);
    self->plan->stage[MOE_TIER_DEVICE].streams_from_host =
        self->plan->shares_memory && !moe_slots_count(&host->slots).complete;
    if (!self->settings->preload || all_on_device || moe_slots_count(&host->slots).complete)
        return true;
    moe_slot_plan all = host->slots;
    all.room = all.most_slots = SIZE_MAX;
    moe_slot_count count = moe_slots_count(&all);
    if (host->slots.most_slots < count.slots)
        return moe_fail(
            error, MOE_ERROR_ARGUMENT,
            "moe_options.preload needs all %zu experts in the cache; drop moe_options.expert_cache",
            count.slots);
    moe_size_weights(self, MOE_TIER_HOST, 0);
    size_t bytes =
        moe_size_need(self, MOE_TIER_HOST, self->settings->chunk ? self->plan->chunk : HOST_CHUNK,
                      self->context) +
        count.bytes;
    bytes -= moe_sequence_state_bytes(host->state, self->context) -
             moe_sequence_state_bytes(host->state, self->least_context);
    self->plan->wanted = bytes + moe_kernel_share(MOE_TIER_HOST, count.bytes) + MOE_PLAN_JITTER;
    return moe_fail(error, MOE_ERROR_MEMORY,
                    "moe_options.preload needs moe_options.memory = %s to hold every expert of %s, "
                    "and the budget is %s",
                    moe_size_format(self->plan->wanted).text, self->model->checkpoint->name,
                    moe_size_format(host->budget).text);
}

static bool check_expert_limit(size_t limit, const char *option, size_t top_k, moe_error *error) {
    return !limit || limit >= top_k ||
           moe_fail(error, MOE_ERROR_MEMORY,
                    "%s = %zu is too small; the least that works is %zu, the experts that a token "
                    "picks in one layer",
                    option, limit, top_k);
}

bool moe_plan_shares(moe_planner self, size_t split, moe_error *error) {
    moe_memory_plan *plan = self.plan;
    size_t top_k = self.model->limits.top_k;
    plan->prompt_cache_ram = plan->wanted = 0;
    if (!check_expert_limit(self.settings->host_experts, "moe_options.expert_cache", top_k,
                            error) ||
        !check_expert_limit(self.settings->device_experts, "moe_options.vram_experts", top_k,
                            error) ||
        !moe_plan_layers(&self, split, error))
        return false;
    plan->prompt_cache_ram = choose_prompt_cache_ram(&self);
    plan->chunk = choose_chunk(&self);
    plan->context = choose_context(&self);
    return moe_plan_rooms(&self, error);
}
