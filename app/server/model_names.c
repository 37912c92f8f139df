#include "model_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "redaction.h"

// Of the names in a refusal, so that the remedy after them still fits.
enum { NAMES_TEXT = 640 };

static bool out_of_memory(moe_error *error) {
    *error = (moe_error){MOE_ERROR_MEMORY, "out of memory"};
    return false;
}

// ---- Names ----

static size_t length_less_gguf(const char *name) {
    const char *suffix = strrchr(name, '.');
    return same(suffix, ".gguf") ? (size_t)(suffix - name) : strlen(name);
}

char *server_model_name(const char *given) {
    char *path = realpath(given, NULL);
    // A path that leads nowhere is private too.
    if (!path && !strchr("/.", *given) && !given[length_less_gguf(given)])
        return strdup(given);
    const char *last = strrchr(given, '/');
    last = last ? last + 1 : given;
    if (path && (!*last || *last == '.'))
        last = strrchr(path, '/') + 1;
    char *name = strndup(last, length_less_gguf(last));
    free(path);
    return name;
}

typedef struct {
    const char *text;
    size_t length;
} name_part;

// Less what Ollama's clients add to a name or leave out of it.
static name_part essence(name_part name) {
    static const char *const HOSTS[] = {"hf.co/", "huggingface.co/"}, TAG[] = ":latest";
    for (size_t i = 0; i < MOE_COUNT(HOSTS); i++) {
        size_t length = strlen(HOSTS[i]);
        if (name.length > length && strncasecmp(name.text, HOSTS[i], length) == 0)
            name = (name_part){name.text + length, name.length - length};
    }
    size_t tag = strlen(TAG);
    if (name.length > tag && strncasecmp(name.text + name.length - tag, TAG, tag) == 0)
        name.length -= tag;
    return name;
}

static name_part whole(const char *name) {
    return (name_part){name, strlen(name)};
}

static bool is_name(name_part known, const char *asked, bool exactly) {
    name_part other = exactly ? whole(asked) : essence(whole(asked));
    known = exactly ? known : essence(known);
    return known.length == other.length &&
           (exactly ? strncmp : strncasecmp)(known.text, other.text, known.length) == 0;
}

// An alias is NAME=MODEL.
static name_part alias_name(const model_set *self, size_t index) {
    const char *alias = self->settings->aliases.items[index];
    return (name_part){alias, strcspn(alias, "=")};
}

static const char *alias_target(const model_set *self, size_t index) {
    name_part name = alias_name(self, index);
    return name.text + name.length + (name.text[name.length] == '=');
}

static served_model *find_by(const model_set *self, const char *name, bool exactly) {
    for (size_t i = 0; i < self->settings->aliases.count; i++)
        if (self->aliased[i] && self->aliased[i]->present &&
            is_name(alias_name(self, i), name, exactly))
            return self->aliased[i];
    for (served_model *model = self->models; model; model = model->next)
        if (model->present && (is_name(whole(model->name), name, exactly) ||
                               is_name(whole(model->source), name, exactly)))
            return model;
    return NULL;
}

static served_model *find(model_set *self, const char *name) {
    pthread_mutex_lock(&self->lock);
    served_model *found = find_by(self, name, true);
    found = found ? found : find_by(self, name, false);
    pthread_mutex_unlock(&self->lock);
    return found;
}

// ---- The set ----

// With the lock, or before there are other threads. It takes over the name.
static served_model *add(model_set *self, char *name, const char *source) {
    served_model *model = calloc(1, sizeof *model), **end = &self->models;
    char *own_source = strdup(source);
    if (!model || !name || !own_source) {
        free(own_source);
        free(name);
        free(model);
        return NULL;
    }
    *model = (served_model){.set = self,
                            .name = name,
                            .source = own_source,
                            .present = true,
                            .modified = time(NULL),
                            .keep_alive = self->settings->idle};
    while (*end)
        end = &(*end)->next;
    return *end = model;
}

typedef struct {
    model_set *set;
    const char *only_path; // or NULL for all
    moe_buffer seen;       // served_model *
} scan;

static bool was_seen(const scan *self, const served_model *model) {
    served_model *const *seen = (served_model *const *)(const void *)self->seen.data;
    for (size_t i = 0; i < self->seen.length / sizeof(served_model *); i++)
        if (seen[i] == model)
            return true;
    return false;
}

// Of several with one name, the first that is finished is the one that the name opens.
static void take_found(void *context, const moe_local_model *found) {
    scan *self = context;
    if (!found->finished || (self->only_path && !same(found->path, self->only_path)))
        return;
    pthread_mutex_lock(&self->set->lock);
    served_model *model = self->set->models;
    while (model && !same(model->source, found->name))
        model = model->next;
    if (!redact_path(found->path) ||
        (!model && !(model = add(self->set, strdup(found->name), found->name)))) {
        self->seen.failed = true;
    } else if (!was_seen(self, model)) {
        model->examined &= model->modified == found->modified || model->state != UNLOADED;
        model->modified = found->modified;
        model->present = true;
        moe_buffer_append(&self->seen, (const void *)&model, sizeof(served_model *));
    }
    pthread_mutex_unlock(&self->set->lock);
}

static bool scan_machine(model_set *self, const char *only_path, moe_error *error) {
    scan found = {.set = self, .only_path = only_path};
    bool scanned = moe_list_models(0, take_found, &found, error) &&
                   (!found.seen.failed || out_of_memory(error));
    pthread_mutex_lock(&self->lock);
    for (served_model *model = self->models; scanned && !only_path && model; model = model->next)
        model->present = model->state != UNLOADED || was_seen(&found, model);
    pthread_mutex_unlock(&self->lock);
    moe_buffer_free(&found.seen);
    return scanned;
}

// With no model on the command line, the set follows what is on the machine.
static bool refresh(model_set *self, moe_error *error) {
    return self->settings->models.count || scan_machine(self, NULL, error);
}

bool add_pulled_model(model_set *self, const char *folder, moe_error *error) {
    return scan_machine(self, folder, error);
}

// Where two paths end alike, an alias for one of them is its name.
static char *name_for(const model_set *self, const char *source) {
    char *name = server_model_name(source);
    bool shared = false;
    for (size_t i = 0; name && i < self->settings->models.count; i++) {
        const char *other = self->settings->models.items[i];
        char *others = same(other, source) ? NULL : server_model_name(other);
        shared |= same(others, name);
        free(others);
    }
    for (size_t i = 0; shared && i < self->settings->aliases.count; i++)
        if (same(alias_target(self, i), source)) {
            free(name);
            return strndup(alias_name(self, i).text, alias_name(self, i).length);
        }
    return name;
}

static bool add_named(model_set *self, const char *source, moe_error *error) {
    char *name = name_for(self, source);
    const served_model *twin = name ? find_by(self, name, true) : NULL;
    if (twin) {
        error->status = MOE_ERROR_ARGUMENT;
        snprintf(error->message, sizeof error->message,
                 "%s and %s are both called %s; name one with --alias NAME=%s", twin->source,
                 source, name, source);
        free(name);
        return same(twin->source, source);
    }
    served_model *model = add(self, name, source);
    if (model)
        model->named = true;
    return (model && redact_path(source)) || out_of_memory(error);
}

// With one model, llama-server's --alias NAME will do.
static bool add_alias(model_set *self, size_t index, moe_error *error) {
    name_part name = alias_name(self, index);
    const char *target = alias_target(self, index);
    served_model *model = *target ? find(self, target) : sole_model(self);
    char text[MAX_MODEL_NAME];
    snprintf(text, sizeof text, "%.*s", (int)name.length, name.text);
    const served_model *taken = find_by(self, text, true);
    *error = (moe_error){.status = MOE_ERROR_ARGUMENT};
    if (!name.length || name.length >= sizeof text || (!*target && !model))
        snprintf(error->message, sizeof error->message, "--alias takes NAME=MODEL, not '%s'",
                 name.text);
    else if (!model)
        snprintf(error->message, sizeof error->message,
                 "--alias %s names no served model; give one as it is after `serve`, or with none "
                 "there, as `moestream list` shows it",
                 name.text);
    else if (taken && taken != model)
        snprintf(error->message, sizeof error->message,
                 "--alias %s takes a name that another model has; choose another", name.text);
    else
        error->status = MOE_OK;
    self->aliased[index] = taken ? NULL : model;
    return !error->status;
}

bool model_set_init(model_set *self, const server_settings *settings, moe_error *error) {
    *self = (model_set){.settings = settings};
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->opening, NULL);
    pthread_cond_init(&self->changed, NULL);
    bool ok = refresh(self, error);
    for (size_t i = 0; ok && i < settings->models.count; i++)
        ok = add_named(self, settings->models.items[i], error);
    for (size_t i = 0; ok && i < settings->aliases.count; i++)
        ok = add_alias(self, i, error);
    return ok;
}

void model_set_destroy(model_set *self) {
    for (served_model *next; self->models; self->models = next) {
        next = self->models->next;
        free(self->models->name);
        free(self->models->source);
        free(self->models);
    }
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->opening);
    pthread_mutex_destroy(&self->lock);
}

// ---- Listing ----

static bool is_listed(const served_model *model) {
    return model && model->present && (model->named || model->runs || !model->examined);
}

static void visit_names(model_set *self, listed_model_visitor *visit, void *user) {
    pthread_mutex_lock(&self->lock);
    for (const served_model *model = self->models; model; model = model->next)
        if (is_listed(model))
            visit(user, model->name, model);
    for (size_t i = 0; i < self->settings->aliases.count; i++) {
        char name[MAX_MODEL_NAME];
        snprintf(name, sizeof name, "%.*s", (int)alias_name(self, i).length,
                 alias_name(self, i).text);
        if (is_listed(self->aliased[i]))
            visit(user, name, self->aliased[i]);
    }
    pthread_mutex_unlock(&self->lock);
}

static served_model *next_unexamined(model_set *self, served_model *after) {
    pthread_mutex_lock(&self->lock);
    served_model *model = after ? after->next : self->models;
    while (model && (model->examined || !model->present))
        model = model->next;
    pthread_mutex_unlock(&self->lock);
    return model;
}

bool list_models(model_set *self, listed_model_visitor *visit, void *user, problem *why) {
    moe_error error;
    if (!refresh(self, &error))
        return refuse_as(why, &error);
    for (served_model *model = NULL; (model = next_unexamined(self, model));)
        examine_model(model, NULL, &error);
    visit_names(self, visit, user);
    return true;
}

// ---- Selecting ----

served_model *model_named(model_set *self, const char *name) {
    served_model *found = find(self, name);
    return found || !refresh(self, &(moe_error){0}) ? found : find(self, name);
}

typedef struct {
    char text[NAMES_TEXT];
    size_t count, left_out;
} name_text;

static void add_to_text(void *context, const char *name, const served_model *model) {
    (void)model;
    name_text *names = context;
    size_t length = strlen(names->text);
    if (length + strlen(", ") + strlen(name) < sizeof names->text)
        snprintf(names->text + length, sizeof names->text - length, length ? ", %s" : "%s", name);
    else
        names->left_out++;
    names->count++;
}

served_model *select_model(model_set *self, const char *name, problem *why) {
    bool given = name && *name;
    served_model *found = given ? model_named(self, name) : NULL;
    if (found || (found = sole_model(self)))
        return found;
    name_text names = {0};
    visit_names(self, add_to_text, &names);
    const char *more = names.left_out ? ", or another that /v1/models lists" : "";
    if (given)
        why->code = "model_not_found";
    if (!names.count)
        refuse(why, MHD_HTTP_NOT_FOUND,
               "the server has no models yet; get one with: moestream pull org/name");
    else if (given)
        refuse(why, MHD_HTTP_NOT_FOUND, "model '%.200s' not found; ask for one of: %s%s", name,
               names.text, more);
    else
        invalid(why, "'model' is missing; give one of: %s%s", names.text, more);
    return NULL;
}
