// /metrics, for Prometheus. Each figure is the sum over all models.
#include "base/numbers.h"
#include "base/platform.h"
#include "residency.h"
#include "routes.h"

typedef struct {
    size_t models, running, waiting;
    size_t budget, state_bytes, experts_in_ram;
    size_t vram_budget, vram_state_bytes, experts_in_vram;
    moe_cost work;
} totals;

static void add_model(void *context, const served_model *model, const moe_activity *now) {
    totals *sum = context;
    sum->models++;
    sum->running += now->running + model->scoring;
    sum->waiting += now->waiting;
    sum->budget = moe_max(sum->budget, model->plan->ram->budget);
    sum->state_bytes += now->ram_state_bytes;
    sum->experts_in_ram += experts_held(model, now, MOE_IN_RAM);
    sum->vram_budget = moe_max(sum->vram_budget, model->plan->vram ? model->plan->vram->budget : 0);
    sum->vram_state_bytes += now->vram_state_bytes;
    sum->experts_in_vram += experts_held(model, now, MOE_IN_VRAM);
}

// A name that ends in _total is a counter's.
static void metric(moe_buffer *out, const char *name, double value, const char *help) {
    moe_buffer_printf(out, "# HELP moestream_%s %s.\n# TYPE moestream_%s %s\nmoestream_%s %.15g\n",
                      name, help, name, strstr(name, "_total") ? "counter" : "gauge", name, value);
}

static void request_metrics(moe_buffer *out, server *owner, const totals *sum) {
    const tallies *counts = &owner->tallies;
    metric(out, "requests_running", sum->running, "Requests in a batch, or being scored");
    metric(out, "requests_waiting", sum->waiting, "Requests that wait for a place or a model");
    metric(out, "connections", owner->connections, "Open connections");
    metric(out, "requests_answered_total", counts->answered, "Replies sent to their end");
    metric(out, "requests_refused_total", counts->refused, "Requests refused, with 4xx or 503");
    metric(out, "requests_failed_total", counts->failed, "Requests that the server failed");
    metric(out, "requests_abandoned_total", counts->abandoned, "Requests whose client hung up");
    metric(out, "prompt_tokens_total", counts->prompt_tokens, "Prompt tokens, cached or run");
    metric(out, "cached_tokens_total", counts->cached_tokens, "Prompt tokens found in the cache");
    metric(out, "generated_tokens_total", counts->generated_tokens, "Tokens generated");
    metric(out, "drafts_total", counts->drafted, "Draft tokens that were checked");
    metric(out, "drafts_accepted_total", counts->accepted, "Those that were right");
    metric(out, "models_loaded", sum->models, "Models in memory");
    metric(out, "model_loads_total", owner->models.loads, "Times that a model was loaded");
}

static void engine_metrics(moe_buffer *out, const totals *sum) {
    const moe_cost *total = &sum->work;
    double selections = (double)(total->expert_hits + total->expert_misses);
    metric(out, "expert_hits_total", total->expert_hits, "Picked experts that were in memory");
    metric(out, "expert_misses_total", total->expert_misses, "Picked experts read from disk");
    metric(out, "expert_hit_rate", selections > 0 ? (double)total->expert_hits / selections : 0,
           "Hits over selections, since the start");
    metric(out, "experts_in_ram", sum->experts_in_ram, "Routed experts in RAM");
    metric(out, "bytes_read_total", total->bytes_read, "Bytes read from the models' files");
    metric(out, "io_wait_seconds_total", total->io_wait, "Time that steps waited for the disk");
    metric(out, "step_seconds_total", total->seconds, "Time in steps, that wait included");
    metric(out, "memory_bytes", moe_resident_memory(), "Resident memory of the process");
    metric(out, "memory_peak_bytes", moe_peak_memory(), "The most that it has been");
    if (sum->budget)
        metric(out, "memory_budget_bytes", sum->budget, "The ceiling for it");
    metric(out, "state_bytes", sum->state_bytes, "RAM that holds the state of sequences");
    if (!sum->vram_budget)
        return;
    metric(out, "vram_budget_bytes", sum->vram_budget, "The ceiling for GPU memory");
    metric(out, "vram_state_bytes", sum->vram_state_bytes, "GPU memory that holds state");
    metric(out, "vram_hits_total", total->vram_hits, "Picked experts that were on the GPU");
    metric(out, "cpu_experts_total", total->cpu_experts,
           "Picked experts that the CPU ran for the GPU");
    metric(out, "experts_in_vram", sum->experts_in_vram, "Experts on the GPU");
}

void answer_metrics(exchange *self) {
    server *owner = self->server;
    totals sum = {.waiting = owner->models.waiting, .budget = owner->settings->options.memory};
    if (!visit_loaded_models(&owner->models, add_model, &sum, &sum.work, &self->why))
        return;
    self->content_type = "text/plain; version=0.0.4; charset=utf-8";
    request_metrics(&self->out, owner, &sum);
    engine_metrics(&self->out, &sum);
}
