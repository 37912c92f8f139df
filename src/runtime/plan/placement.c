// Layer placement: as many on the device as fit, and as few streamed from disk as can be.
#include <stdio.h>
#include <string.h>

#include "base/size_text.h"
#include "runtime/plan/sizing.h"
#include "speculative/draft_head_pass.h"

// Once dense weights stream, a step costs so much that more of them give way to this chunk.
enum { STREAMING_CHUNK = 256 };

static bool refuse(const moe_planner *self, moe_tier tier, moe_error *error) {
    const moe_stage_plan *stage = &self->plan->stage[tier];
    bool host = tier == MOE_TIER_HOST;
    const moe_budget *budget = &self->plan->budgets[tier];
    const char *name = self->model->checkpoint->name,
               *option = host ? "moe_options.memory" : "moe_options.vram";
    self->plan->wanted = host ? stage->least : 0;
    if (stage->least <= budget->usable && budget->asked)
        return moe_fail(error, MOE_ERROR_MEMORY,
                        "%s is too small for %s with a context of %zu tokens; the least that works "
                        "is %s = %s",
                        option, name, self->least_context, option,
                        moe_size_format(stage->least).text);
    return moe_fail(error, MOE_ERROR_MEMORY,
                    "too little %s is free for %s with a context of %zu tokens; the least that "
                    "works is %s = %s, and %s is free",
                    host ? "memory" : "GPU memory", name, self->least_context, option,
                    moe_size_format(stage->least).text, moe_size_format(budget->usable).text);
}

static bool fits_device(const moe_planner *self) {
    moe_stage_plan *stage = &self->plan->stage[MOE_TIER_DEVICE];
    size_t least = moe_size_least_need(self, MOE_TIER_DEVICE);
    stage->least = least + MOE_PLAN_JITTER;
    return least <= stage->budget;
}

static moe_layer_range first_layers(const moe_bound_model *model, size_t count) {
    size_t end = moe_next_cut(&model->architecture, model->layers.first + count);
    return (moe_layer_range){model->layers.first, moe_min(end, model->layers.end)};
}

// How many layers the device has all the ops for. It runs the first ones, so one that it declines
// takes those after it to the CPU too.
static size_t accepted_layers(const moe_planner *self, moe_backend *device) {
    moe_layer_range held = self->model->layers;
    moe_error why = {0};
    size_t declined = moe_pass_first_declined(self->model, held, device, &why), cut = declined;
    if (declined == held.end)
        return held.end - held.first;
    while (cut > held.first && moe_next_cut(&self->model->architecture, cut) != cut)
        cut--;
    snprintf(self->plan->device_note, sizeof self->plan->device_note,
             "the CPU runs the layers from %zu on, because of layer %zu: %.256s", cut, declined,
             why.message);
    return cut - held.first;
}

// As many whole layers as fit, of the first `layers`. With none, the device's plan tells what a
// single one needs.
static size_t layers_on_device(const moe_planner *self, size_t layers) {
    moe_layer_range held = self->model->layers;
    size_t asked = self->settings->device_layers;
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
    stage->least = needed + MOE_PLAN_JITTER;
    if (needed > stage->budget)
        return false;
    size_t count = fewest_streamed(self, self->least_chunk, stage->budget, &needed);
    size_t rows =
        moe_plan_chunk_or(self, moe_min(STREAMING_CHUNK, prompt ? prompt : self->context));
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

// The CPU can do with less than a device on shared memory, since it can stream its dense weights.
static bool shared_memory_is_short(const moe_planner *self, size_t split) {
    if (!self->plan->shares_memory || self->settings->placement == MOE_ON_DEVICE)
        return false;
    moe_layer_range held = self->model->layers;
    moe_size_layers(self, MOE_TIER_DEVICE, (moe_layer_range){held.first, held.first + split});
    moe_size_layers(self, MOE_TIER_HOST, (moe_layer_range){held.first + split, held.end});
    size_t needed = moe_size_least_need(self, MOE_TIER_HOST);
    if (needed <= self->plan->stage[MOE_TIER_HOST].budget)
        return false;
    snprintf(self->plan->device_note, sizeof self->plan->device_note,
             "the CPU runs the model, because %s would need %s of memory",
             self->machine->backend[MOE_TIER_DEVICE]->name,
             moe_size_format(needed + MOE_PLAN_JITTER).text);
    return true;
}

bool moe_plan_split(const moe_planner *self, moe_machine *machine, size_t *split,
                    moe_error *error) {
    const moe_settings *settings = self->settings;
    moe_backend *device = machine->backend[MOE_TIER_DEVICE];
    size_t accepted = device ? accepted_layers(self, device) : 0;
    *split = accepted ? layers_on_device(self, accepted) : 0;
    if (*split && !shared_memory_is_short(self, *split))
        return true;
    if (accepted && (settings->placement == MOE_ON_DEVICE || settings->vram))
        return refuse(self, MOE_TIER_DEVICE, error);
    const char *why = machine->passed_over.message; // its remedies follow a semicolon
    if (moe_failed(&machine->passed_over))
        snprintf(self->plan->device_note, sizeof self->plan->device_note,
                 "the CPU runs the model, because %.*s", (int)strcspn(why, ";"), why);
    *split = 0;
    self->plan->shares_memory = false;
    moe_machine_drop_device(machine);
    self->plan->stage[MOE_TIER_DEVICE] = (moe_stage_plan){0};
    return true;
}

// The head goes with the last layer, and may not move it.
static bool device_runs_head(const moe_planner *self, moe_error *error) {
    moe_error why = {0};
    return !self->plan->stage[MOE_TIER_DEVICE].has_head ||
           moe_draft_head_runs_on(self->model, self->machine->backend[MOE_TIER_DEVICE], &why) ||
           moe_fail(
               error, MOE_ERROR_UNSUPPORTED,
               "the draft head of %s cannot run on the GPU: %s; use moe_options.draft = lookup",
               self->model->checkpoint->name, why.message);
}

bool moe_plan_layers(moe_planner *self, size_t split, moe_error *error) {
    moe_layer_range held = self->model->layers;
    if (split) {
        moe_size_layers(self, MOE_TIER_DEVICE, (moe_layer_range){held.first, held.first + split});
        if (!device_runs_head(self, error))
            return false;
        if (!fits_device(self))
            return refuse(self, MOE_TIER_DEVICE, error);
    }
    moe_size_layers(self, MOE_TIER_HOST, (moe_layer_range){held.first + split, held.end});
    return fit_host(self) || refuse(self, MOE_TIER_HOST, error);
}
