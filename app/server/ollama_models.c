// Ollama's routes that describe the server and its models.
#include <math.h>
#include <stdio.h>

#include "model_names.h"
#include "residency.h"
#include "routes.h"

// Clients choose their features by it, so it is the version of Ollama's API that is spoken here.
static const char API_VERSION[] = "0.13.4";

void answer_version(exchange *self) {
    write_json(&self->out,
               OBJECT({"version", STRING(API_VERSION)}, {"moestream", STRING(moe_version())}));
}

static json_object *details(const served_model *model) {
    if (!model->runs)
        return EMPTY_OBJECT();
    const moe_model_info *info = &model->info;
    const char *unit = "KMBT";
    double count = (double)info->parameters / 1000;
    for (; count >= 1000 && unit[1]; unit++)
        count /= 1000;
    char size[32];
    snprintf(size, sizeof size, "%.1f%c", count, *unit);
    return OBJECT({"parent_model", STRING("")}, {"format", STRING(info->format)},
                  {"family", STRING(info->family)}, {"families", list_of(STRING(info->family))},
                  {"parameter_size", STRING(size)},
                  {"quantization_level", STRING(info->weight_type)});
}

// The defaults of a request, as a Modelfile has them.
static json_object *parameters(const served_model *model) {
    const moe_sampling *sampling = &model->sampling;
    moe_buffer text = {0};
    moe_buffer_printf(
        &text, "num_ctx %zu\ntemperature %g\ntop_k %zu\ntop_p %g\nmin_p %g\nrepeat_penalty %g",
        model->context, sampling->temperature, sampling->top_k, sampling->top_p, sampling->min_p,
        sampling->repetition_penalty);
    return string_from(&text);
}

static json_object *capabilities(const served_model *model) {
    if (model->info.embeds)
        return list_of(STRING("embedding"));
    json_object *list = list_of(STRING("completion"));
    if (model->info.takes_images)
        add_item(list, STRING("vision"));
    if (model->info.takes_tools)
        add_item(list, STRING("tools"));
    if (model->info.reasons)
        add_item(list, STRING("thinking"));
    if (model->infills)
        add_item(list, STRING("insert"));
    return list;
}

static json_object *model_value(const char *name, const served_model *model) {
    // Ollama's program cuts a digest without looking at its length.
    static const char NO_DIGEST[] = "000000000000";
    return OBJECT({"name", mended_string_of(name)}, {"model", mended_string_of(name)},
                  {"modified_at", time_of(model->modified)}, {"size", NUMBER(model->info.bytes)},
                  {"context_length", NUMBER(model->context)},
                  {"digest", STRING(model->runs ? model->info.digest : NO_DIGEST)},
                  {"details", details(model)}, {"capabilities", capabilities(model)});
}

static void add_listed(void *list, const char *name, const served_model *model) {
    add_item(list, model_value(name, model));
}

void answer_tags(exchange *self) {
    json_object *list = list_of(NULL);
    list_models(&self->server->models, add_listed, list, &self->why);
    write_json(&self->out, OBJECT({"models", list}));
}

// Its size is what it holds in memory. Clients take one without an expiry to be on its way out.
static void add_loaded(void *list, const served_model *model, const moe_activity *now) {
    const double century = 36525.0 * 24 * 3600;
    size_t on_gpu = bytes_held(model, now, MOE_IN_VRAM);
    json_object *value = model_value(model->name, model);
    set_member(value, "size", NUMBER(bytes_held(model, now, MOE_IN_RAM) + on_gpu));
    set_member(value, "size_vram", NUMBER(on_gpu));
    set_member(value, "expires_at", time_of(time(NULL) + lround(fmin(time_left(model), century))));
    add_item(list, value);
}

void answer_ps(exchange *self) {
    json_object *list = list_of(NULL);
    visit_loaded_models(&self->server->models, add_loaded, list, NULL, &self->why);
    write_json(&self->out, OBJECT({"models", list}));
}

static json_object *shown(const served_model *model) {
    const moe_model_info *known = &model->info;
    char context[96], layers[96], width[96];
    snprintf(context, sizeof context, "%s.context_length", known->family);
    snprintf(layers, sizeof layers, "%s.block_count", known->family);
    snprintf(width, sizeof width, "%s.embedding_length", known->family);
    json_object *info = OBJECT({"general.architecture", STRING(known->family)},
                               {"general.parameter_count", NUMBER(known->parameters)},
                               {"general.basename", mended_string_of(model->name)},
                               {context, NUMBER(model->context)}, {layers, NUMBER(known->layers)},
                               {width, NUMBER(known->hidden)});
    return OBJECT({"modelfile", STRING("")}, {"parameters", parameters(model)},
                  {"template", STRING("")}, {"details", details(model)}, {"model_info", info},
                  {"capabilities", capabilities(model)}, {"modified_at", time_of(model->modified)});
}

void answer_show(exchange *self) {
    model_set *models = &self->server->models;
    const char *name = requested_name(self);
    served_model *model = self->why.status ? NULL : select_model(models, name, &self->why);
    moe_error error;
    if (!model || !claim_prepared(self, 0) ||
        !(examine_model(model, NULL, &error) || refuse_for_model(&self->why, model->name, &error)))
        return;
    pthread_mutex_lock(&models->lock);
    json_object *value = shown(model);
    pthread_mutex_unlock(&models->lock);
    write_json(&self->out, value);
}
