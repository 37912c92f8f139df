// What the server is doing: /health, /status for the page, and /metrics for Prometheus.
#include "routes.h"

void answer_health(exchange *self) {
    write_json(&self->out, OBJECT({"status", STRING("ok")}));
}

static moe_activity *activity_of(exchange *self) {
    moe_error error;
    moe_activity *now = moe_model_activity(self->server->model, &error);
    if (!now)
        refuse_as(&self->why, &error);
    return now;
}

static size_t experts_in(const server *owner, const moe_activity *now, unsigned memory) {
    size_t count = 0;
    for (size_t i = 0; i < owner->plan->layers * now->experts_per_layer; i++)
        count += (now->experts[i] & memory) != 0;
    return count;
}

static json_object *memory_value(const moe_memory_use *use, size_t state, size_t experts) {
    if (!use)
        return NULL;
    return OBJECT({"processor", STRING(use->processor)}, {"budget", NUMBER(use->budget)},
                  {"process", NUMBER(use->process)}, {"weights", NUMBER(use->weights)},
                  {"scratch", NUMBER(use->scratch)}, {"prompt_cache", NUMBER(use->prompt_cache)},
                  {"cache", NUMBER(use->cache)}, {"state", NUMBER(state)},
                  {"experts", NUMBER(experts)}, {"expert_room", NUMBER(use->cached_experts)});
}

// A string for each layer, with a digit for each expert: 1 in RAM, 2 on the GPU, 3 in both.
static json_object *picture(const server *owner, const moe_activity *now) {
    json_object *layers = list_of(NULL);
    const uint8_t *next = now->experts;
    for (size_t layer = 0; layer < owner->plan->layers; layer++) {
        moe_buffer row = {0};
        for (size_t i = 0; i < now->experts_per_layer; i++)
            moe_buffer_append(&row, &"0123"[*next++ & (MOE_IN_RAM | MOE_IN_VRAM)], 1);
        add_item(layers, string_from(&row));
    }
    return layers;
}

void answer_status(exchange *self) {
    server *owner = self->server;
    const moe_plan *plan = owner->plan;
    moe_activity *now = activity_of(self);
    if (!now)
        return;
    json_object *ram =
        memory_value(plan->ram, now->ram_state_bytes, experts_in(owner, now, MOE_IN_RAM));
    json_object *vram =
        memory_value(plan->vram, now->vram_state_bytes, experts_in(owner, now, MOE_IN_VRAM));
    write_json(&self->out,
               OBJECT({"model", mended_string_of(owner->name)}, {"family", STRING(plan->family)},
                      {"version", STRING(moe_version())}, {"context", NUMBER(plan->context)},
                      {"experts", NUMBER(plan->experts)},
                      {"expert_bytes", NUMBER(plan->expert_bytes)},
                      {"running", NUMBER(now->running)}, {"waiting", NUMBER(now->waiting)},
                      {"generated_tokens", NUMBER(owner->tallies.generated_tokens)},
                      {"expert_hits", NUMBER(now->total->expert_hits)},
                      {"expert_misses", NUMBER(now->total->expert_misses)},
                      {"bytes_read", NUMBER(now->total->bytes_read)},
                      {"memory_bytes", NUMBER(now->memory_bytes)}, {"ram", ram}, {"vram", vram},
                      {"cache", picture(owner, now)}));
    moe_free(now);
}

// A name that ends in _total is a counter's.
static void metric(moe_buffer *out, const char *name, double value, const char *help) {
    moe_buffer_printf(out, "# HELP moestream_%s %s.\n# TYPE moestream_%s %s\nmoestream_%s %.15g\n",
                      name, help, name, strstr(name, "_total") ? "counter" : "gauge", name, value);
}

static void request_metrics(moe_buffer *out, server *owner, const moe_activity *now) {
    const tallies *counts = &owner->tallies;
    metric(out, "requests_running", now->running, "Requests in the batch");
    metric(out, "requests_waiting", now->waiting, "Requests that wait for a place in it");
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
}

static void engine_metrics(moe_buffer *out, const server *owner, const moe_activity *now) {
    const moe_cost *total = now->total;
    double selections = (double)(total->expert_hits + total->expert_misses);
    metric(out, "expert_hits_total", total->expert_hits, "Picked experts that were in memory");
    metric(out, "expert_misses_total", total->expert_misses, "Picked experts read from disk");
    metric(out, "expert_hit_rate", selections > 0 ? (double)total->expert_hits / selections : 0,
           "Hits over selections, since the start");
    metric(out, "experts_in_ram", experts_in(owner, now, MOE_IN_RAM), "Routed experts in RAM");
    metric(out, "bytes_read_total", total->bytes_read, "Bytes read from the model's files");
    metric(out, "io_wait_seconds_total", total->io_wait, "Time that steps waited for the disk");
    metric(out, "step_seconds_total", total->seconds, "Time in steps, that wait included");
    metric(out, "memory_bytes", now->memory_bytes, "Resident memory of the process");
    metric(out, "memory_peak_bytes", now->peak_memory_bytes, "The most that it has been");
    metric(out, "memory_budget_bytes", owner->plan->ram->budget, "The ceiling for it");
    metric(out, "state_bytes", now->ram_state_bytes, "RAM that holds the state of sequences");
    if (!owner->plan->vram)
        return;
    metric(out, "vram_budget_bytes", owner->plan->vram->budget, "The ceiling for GPU memory");
    metric(out, "vram_state_bytes", now->vram_state_bytes, "GPU memory that holds state");
    metric(out, "vram_hits_total", total->vram_hits, "Picked experts that were on the GPU");
    metric(out, "cpu_experts_total", total->cpu_experts,
           "Picked experts that the CPU ran for the GPU");
    metric(out, "experts_in_vram", experts_in(owner, now, MOE_IN_VRAM), "Experts on the GPU");
}

void answer_metrics(exchange *self) {
    moe_activity *now = activity_of(self);
    if (!now)
        return;
    self->content_type = "text/plain; version=0.0.4; charset=utf-8";
    request_metrics(&self->out, self->server, now);
    engine_metrics(&self->out, self->server, now);
    moe_free(now);
}
