// What the server is doing: /health, and /status for the page.
#include "base/numbers.h"
#include "base/platform.h"
#include "model_names.h"
#include "residency.h"
#include "routes.h"

void answer_health(exchange *self) {
    write_json(&self->out, OBJECT({"status", STRING("ok")}));
}

static json_object *memory_value(const served_model *model, const moe_activity *now,
                                 unsigned memory, size_t of_others) {
    bool ram = memory == MOE_IN_RAM;
    const moe_memory_use *use = ram ? model->plan->ram : model->plan->vram;
    if (!use)
        return NULL;
    return OBJECT({"processor", STRING(use->processor)}, {"budget", NUMBER(use->budget)},
                  {"process", NUMBER(use->process)}, {"weights", NUMBER(use->weights)},
                  {"scratch", NUMBER(use->scratch)}, {"prompt_cache", NUMBER(use->prompt_cache)},
                  {"cached_prompts", NUMBER(ram ? now->prompt_cache_bytes : 0)},
                  {"cache", NUMBER(use->cache)},
                  {"state", NUMBER(ram ? now->ram_state_bytes : now->vram_state_bytes)},
                  {"experts", NUMBER(experts_held(model, now, memory))},
                  {"expert_room", NUMBER(use->cached_experts)},
                  {"other_models", NUMBER(of_others)});
}

// A string for each layer, with a digit for each expert: 1 in RAM, 2 on the GPU, 3 in both.
static json_object *picture(const moe_plan *plan, const moe_activity *now) {
    json_object *layers = list_of(NULL);
    const uint8_t *next = now->experts;
    for (size_t layer = 0; layer < plan->layers; layer++) {
        moe_buffer row = {0};
        for (size_t i = 0; i < now->experts_per_layer; i++)
            moe_buffer_append(&row, &"0123"[*next++ & (MOE_IN_RAM | MOE_IN_VRAM)], 1);
        add_item(layers, string_from(&row));
    }
    return layers;
}

typedef struct {
    json_object *value, *loaded;
    const served_model *shown; // in detail
    bool chosen;               // by the client; otherwise it is the one that was used last
    size_t ram, vram;          // of all models
} report;

static double recency(const served_model *model) {
    return model->users ? moe_now() : model->last_used;
}

static void add_summary(void *context, const served_model *model, const moe_activity *now) {
    report *self = context;
    size_t ram = bytes_held(model, now, MOE_IN_RAM), vram = bytes_held(model, now, MOE_IN_VRAM);
    self->ram += ram;
    self->vram += vram;
    add_item(self->loaded, OBJECT({"model", mended_string_of(model->name)},
                                  {"running", NUMBER(now->running + model->scoring)},
                                  {"waiting", NUMBER(now->waiting)}, {"ram", NUMBER(ram)},
                                  {"vram", NUMBER(vram)}));
    if (!self->chosen && (!self->shown || recency(model) > recency(self->shown)))
        self->shown = model;
}

static void add_details(void *context, const served_model *model, const moe_activity *now) {
    report *self = context;
    if (model != self->shown)
        return;
    const moe_plan *plan = model->plan;
    size_t ram = self->ram - moe_min(self->ram, bytes_held(model, now, MOE_IN_RAM));
    size_t vram = self->vram - moe_min(self->vram, bytes_held(model, now, MOE_IN_VRAM));
    self->value = OBJECT(
        {"family", STRING(plan->family)}, {"context", NUMBER(plan->context)},
        {"experts", NUMBER(plan->experts)}, {"expert_bytes", NUMBER(plan->expert_bytes)},
        {"running", NUMBER(now->running)}, {"waiting", NUMBER(now->waiting)},
        {"expert_hits", NUMBER(now->total->expert_hits)},
        {"expert_misses", NUMBER(now->total->expert_misses)},
        {"vram_hits", NUMBER(now->total->vram_hits)},
        {"bytes_read", NUMBER(now->total->bytes_read)},
        {"ram", memory_value(model, now, MOE_IN_RAM, ram)},
        {"vram", memory_value(model, now, MOE_IN_VRAM, vram)}, {"cache", picture(plan, now)});
}

void answer_status(exchange *self) {
    model_set *models = &self->server->models;
    const char *name = path_tail(self);
    report made = {.shown = name ? select_model(models, name, &self->why) : sole_model(models),
                   .chosen = name};
    if (self->why.status)
        return;
    made.loaded = list_of(NULL);
    if (visit_loaded_models(models, add_summary, &made, NULL, &self->why))
        visit_loaded_models(models, add_details, &made, NULL, &self->why);
    made.value = made.value ? made.value : EMPTY_OBJECT();
    set_member(made.value, "version", STRING(moe_version()));
    set_member(made.value, "generated_tokens", NUMBER(self->server->tallies.generated_tokens));
    set_member(made.value, "memory_bytes", NUMBER(moe_resident_memory()));
    set_member(made.value, "model", made.shown ? mended_string_of(made.shown->name) : NULL);
    set_member(made.value, "loaded", made.loaded);
    write_json(&self->out, made.value);
}
