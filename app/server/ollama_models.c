// Ollama's routes that describe the server and its model.
#include <stdio.h>

#include "infill.h"
#include "routes.h"

// Clients choose their features by it, so it is the version of Ollama's API that is spoken here.
static const char API_VERSION[] = "0.13.4";

void answer_version(exchange *self) {
    write_json(&self->out,
               OBJECT({"version", STRING(API_VERSION)}, {"moestream", STRING(moe_version())}));
}

static json_object *details(const server *owner) {
    const char *unit = "KMBT", *family = owner->plan->family;
    double count = (double)owner->info->parameters / 1000;
    for (; count >= 1000 && unit[1]; unit++)
        count /= 1000;
    char size[32];
    snprintf(size, sizeof size, "%.1f%c", count, *unit);
    return OBJECT({"parent_model", STRING("")}, {"format", STRING(owner->info->format)},
                  {"family", STRING(family)}, {"families", list_of(STRING(family))},
                  {"parameter_size", STRING(size)},
                  {"quantization_level", STRING(owner->info->weight_type)});
}

// The defaults of a request, as a Modelfile has them.
static json_object *parameters(const server *owner) {
    const moe_sampling *sampling = &owner->settings->sampling;
    moe_buffer text = {0};
    moe_buffer_printf(
        &text, "num_ctx %zu\ntemperature %g\ntop_k %zu\ntop_p %g\nmin_p %g\nrepeat_penalty %g",
        owner->plan->context, sampling->temperature, sampling->top_k, sampling->top_p,
        sampling->min_p, sampling->repetition_penalty);
    return string_from(&text);
}

static json_object *capabilities(const server *owner) {
    if (owner->info->embeds)
        return list_of(STRING("embedding"));
    json_object *list = list_of(STRING("completion"));
    if (owner->info->takes_tools)
        add_item(list, STRING("tools"));
    if (owner->info->reasons)
        add_item(list, STRING("thinking"));
    if (can_infill(owner->model))
        add_item(list, STRING("insert"));
    return list;
}

// Answers /api/ps too. Clients take a model without an expiry for one that is being unloaded.
void answer_tags(exchange *self) {
    const time_t century = (time_t)36525 * 24 * 3600;
    const server *owner = self->server;
    const moe_plan *plan = owner->plan;
    size_t on_gpu = plan->vram ? plan->vram->weights : 0;
    json_object *model = OBJECT(
        {"name", mended_string_of(owner->name)}, {"model", mended_string_of(owner->name)},
        {"modified_at", time_of(owner->started)}, {"expires_at", time_of(owner->started + century)},
        {"size", NUMBER(plan->expert_bytes + plan->ram->weights + on_gpu)},
        {"size_vram", NUMBER(on_gpu)}, {"context_length", NUMBER(plan->context)},
        {"digest", STRING(owner->info->digest)}, {"details", details(owner)},
        {"capabilities", capabilities(owner)});
    write_json(&self->out, OBJECT({"models", list_of(model)}));
}

void answer_show(exchange *self) {
    const server *owner = self->server;
    const moe_plan *plan = owner->plan;
    char context[96], layers[96], width[96];
    snprintf(context, sizeof context, "%s.context_length", plan->family);
    snprintf(layers, sizeof layers, "%s.block_count", plan->family);
    snprintf(width, sizeof width, "%s.embedding_length", plan->family);
    json_object *info = OBJECT({"general.architecture", STRING(plan->family)},
                               {"general.parameter_count", NUMBER(owner->info->parameters)},
                               {"general.basename", mended_string_of(owner->name)},
                               {context, NUMBER(plan->context)}, {layers, NUMBER(plan->layers)},
                               {width, NUMBER(plan->hidden)});
    write_json(&self->out, OBJECT({"modelfile", STRING("")}, {"parameters", parameters(owner)},
                                  {"template", STRING("")}, {"details", details(owner)},
                                  {"model_info", info}, {"capabilities", capabilities(owner)},
                                  {"modified_at", time_of(owner->started)}));
}
