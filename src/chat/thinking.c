#include "chat/thinking.h"

#include <stdio.h>

#include "base/numbers.h"

#define reject(error, ...) moe_fail(error, MOE_ERROR_ARGUMENT, __VA_ARGS__)

static const char *const levels[] = {"minimal", "low", "medium", "high", "xhigh", "max"};

static size_t level_of(json_object *effort) {
    size_t level = 0;
    while (level < MOE_COUNT(levels) && !moe_chat_says(effort, levels[level]))
        level++;
    return level;
}

static moe_thinking_switch switch_of(json_object *value) {
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value) ? MOE_THINKING_ON : MOE_THINKING_OFF;
    if (moe_chat_says(value, "none") || moe_chat_says(value, "off") ||
        moe_chat_says(value, "disabled"))
        return MOE_THINKING_OFF;
    return moe_chat_says(value, "on") || moe_chat_says(value, "enabled") ||
                   moe_chat_says(value, "adaptive")
               ? MOE_THINKING_ON
               : MOE_THINKING_UNSAID;
}

static moe_thinking_switch first_switch(json_object *const *values, size_t count) {
    moe_thinking_switch found = MOE_THINKING_UNSAID;
    for (size_t i = 0; i < count && !found; i++)
        found = switch_of(values[i]);
    return found;
}

// Leaves the budget as it is if none is given.
static bool read_budget(json_object *body, size_t *budget, moe_error *error) {
    static const char *const names[][2] = {
        {"thinking", "budget_tokens"},   {"reasoning", "max_tokens"},
        {NULL, "thinking_budget"},       {NULL, "thinking_budget_tokens"},
        {NULL, "thinking_token_budget"}, {NULL, "reasoning_budget"}};
    for (size_t i = 0; i < MOE_COUNT(names); i++) {
        json_object *value =
            moe_json_get(names[i][0] ? moe_json_get(body, names[i][0]) : body, names[i][1]);
        int64_t tokens;
        if (!value)
            continue;
        if (!moe_json_integer(value, &tokens) || tokens < -1)
            return reject(error, "'%s' must be a number of tokens, or -1 for no limit",
                          names[i][1]);
        *budget = tokens < 0 ? SIZE_MAX : (size_t)tokens;
        break;
    }
    return true;
}

static bool read_switch(json_object *body, moe_thinking_options *options, moe_error *error) {
    json_object *thinking = moe_json_get(body, "thinking");
    json_object *reasoning = moe_json_get(body, "reasoning");
    json_object *keywords = moe_json_get(body, "chat_template_kwargs");
    json_object *effort = moe_json_get(body, "reasoning_effort");
    effort = effort ? effort : moe_json_get(reasoning, "effort");
    if (effort && !switch_of(effort)) {
        if (level_of(effort) == MOE_COUNT(levels) && !moe_json_number(effort, &(double){0}))
            return reject(error, "'reasoning_effort' must be none, minimal, low, medium, high, "
                                 "xhigh, max or a number");
        options->effort = effort;
    }
    json_object *const switches[] = {moe_json_get(body, "enable_thinking"),
                                     moe_json_get(body, "think"),
                                     thinking,
                                     moe_json_get(thinking, "type"),
                                     reasoning,
                                     moe_json_get(reasoning, "enabled"),
                                     effort};
    json_object *const variables[] = {moe_json_get(keywords, "enable_thinking"),
                                      moe_json_get(keywords, "thinking")};
    moe_thinking_switch said = first_switch(switches, MOE_COUNT(switches));
    moe_thinking_switch told = first_switch(variables, MOE_COUNT(variables));
    options->asked = told ? told : said ? said : options->effort ? MOE_THINKING_ON : said;
    options->forbidden = said == MOE_THINKING_OFF && options->asked == MOE_THINKING_OFF;
    return true;
}

bool moe_thinking_read(json_object *request, moe_thinking_options *options, moe_error *error) {
    json_object *defaults = moe_json_get(request, "defaults");
    *options = (moe_thinking_options){.budget = SIZE_MAX};
    if (!read_budget(defaults, &options->budget, error) || !read_switch(request, options, error))
        return false;
    size_t usual = options->budget;
    if (!read_budget(request, &options->budget, error))
        return false;
    bool budgeted = options->budget != usual && options->budget != SIZE_MAX;
    if (!options->asked && budgeted)
        options->asked = MOE_THINKING_ON;
    if (!options->asked && !read_switch(defaults, options, error))
        return false;
    if (options->forbidden || !options->budget)
        *options = (moe_thinking_options){MOE_THINKING_OFF, .forbidden = true};
    return true;
}

static bool set_default(json_object *keywords, const char *key, json_object *value,
                        moe_error *error) {
    if (!moe_json_get(keywords, key))
        return moe_chat_put(keywords, key, value, error);
    json_object_put(value);
    return true;
}

static const char *effort_variable(const moe_chat_format *format) {
    return format->effort_variable ? format->effort_variable : "reasoning_effort";
}

// The prompt with thinking on, at a level or, for NULL, at the template's own.
static bool render_at(moe_probe *probe, const moe_chat_format *format, const char *level,
                      moe_buffer *prompt) {
    char keywords[160];
    snprintf(keywords, sizeof keywords,
             "\"enable_thinking\": true, \"thinking\": true, \"%s\": \"%s\"",
             level ? effort_variable(format) : "_", level ? level : "");
    return moe_probe_render(probe, MOE_PROBE_SAY("user", "?"), keywords, prompt);
}

static bool takes_level(moe_probe *probe, const moe_chat_format *format, const char *level) {
    bool taken = false;
    for (size_t i = 0; i < MOE_COUNT(format->efforts) && format->efforts[i]; i++)
        taken |= strcmp(format->efforts[i], level) == 0;
    if (format->efforts[0])
        return taken;
    moe_buffer prompt = {0};
    taken = render_at(probe, format, level, &prompt);
    moe_buffer_free(&prompt);
    return taken;
}

// Each template knows its own few levels, so the nearest one is taken, upwards first.
static const char *nearest_level(moe_probe *probe, const moe_chat_format *format, size_t asked) {
    size_t count = MOE_COUNT(levels);
    for (size_t i = asked; i < asked + count; i++) {
        const char *level = levels[i < count ? i : asked - 1 - (i - count)];
        if (takes_level(probe, format, level))
            return level;
    }
    return NULL;
}

// Some templates have no switch but their level.
static const char *level_for_switch(moe_probe *probe, const moe_chat_format *format, bool on) {
    if (!on && format->efforts[0])
        return format->efforts[0];
    if (!on)
        return takes_level(probe, format, "none") && !takes_level(probe, format, "no such level")
                   ? "none"
                   : NULL;
    moe_buffer prompt = {0};
    render_at(probe, format, NULL, &prompt);
    moe_slice text = moe_slice_of(&prompt);
    bool closed = !*format->message_start && moe_mark_drop_ending(&text, format->reasoning_close);
    moe_buffer_free(&prompt);
    return closed && takes_level(probe, format, "high") ? "high" : NULL;
}

bool moe_thinking_tell_template(const moe_thinking_options *options, moe_probe *probe,
                                const moe_chat_format *format, json_object *body,
                                moe_error *error) {
    if (!set_default(body, "chat_template_kwargs", json_object_new_object(), error))
        return false;
    json_object *keywords = moe_json_get(body, "chat_template_kwargs");
    if (!json_object_is_type(keywords, json_type_object))
        return reject(error, "'chat_template_kwargs' must be an object");
    if (!options->asked)
        return true;
    bool on = options->asked == MOE_THINKING_ON;
    json_object *effort = on ? options->effort : NULL;
    const char *variable = effort_variable(format), *level = NULL;
    if (!effort)
        level = level_for_switch(probe, format, on);
    else if (json_object_is_type(effort, json_type_string))
        level = nearest_level(probe, format, level_of(effort));
    else
        set_default(keywords, variable, json_object_get(effort), error);
    if (level)
        set_default(keywords, variable, json_object_new_string(level), error);
    // Templates read the one name or the other.
    return set_default(keywords, "enable_thinking", json_object_new_boolean(on), error) &&
           set_default(keywords, "thinking", json_object_new_boolean(on), error) &&
           !moe_failed(error);
}
