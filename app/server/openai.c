// OpenAI's /v1/chat/completions, /v1/completions and /v1/models.
#include "extensions.h"
#include "infill.h"
#include "logprobs.h"
#include "model_names.h"
#include "routes.h"

json_object *openai_error(const problem *why) {
    const char *type = why->status == MHD_HTTP_UNAUTHORIZED           ? "authentication_error"
                       : why->status == MHD_HTTP_FORBIDDEN            ? "permission_error"
                       : why->status == MHD_HTTP_TOO_MANY_REQUESTS    ? "rate_limit_error"
                       : why->status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error"
                                                                      : "server_error";
    return OBJECT(
        {"error", OBJECT({"message", mended_string_of(why->message)}, {"type", STRING(type)},
                         {"param", NULL}, {"code", STRING(why->code)})});
}

// Anthropic's clients ask at the same path, so this has their fields too.
static json_object *model_value(const char *name, const served_model *model) {
    return OBJECT({"id", mended_string_of(name)}, {"object", STRING("model")},
                  {"created", NUMBER((uint64_t)model->modified)}, {"owned_by", STRING("moestream")},
                  {"max_model_len", NUMBER(model->context)}, {"type", STRING("model")},
                  {"display_name", mended_string_of(name)},
                  {"created_at", time_of(model->modified)}, {"lifecycle", STRING("active")},
                  {"max_input_tokens", NUMBER(model->context)});
}

static void add_listed(void *list, const char *name, const served_model *model) {
    add_item(list, model_value(name, model));
}

static json_object *id_at(json_object *list, size_t index) {
    return index < item_count(list) ? SHARED(field(json_object_array_get_idx(list, index), "id"))
                                    : NULL;
}

void answer_models(exchange *self) {
    json_object *list = list_of(NULL);
    list_models(&self->server->models, add_listed, list, &self->why);
    json_object *first = id_at(list, 0), *last = id_at(list, item_count(list) - 1);
    write_json(&self->out,
               OBJECT({"object", STRING("list")}, {"data", list}, {"has_more", BOOLEAN(false)},
                      {"first_id", first}, {"last_id", last}));
}

void answer_model(exchange *self) {
    model_set *models = &self->server->models;
    served_model *model = select_model(models, path_tail(self), &self->why);
    if (!model)
        return;
    examine_model(model, NULL, &(moe_error){0});
    pthread_mutex_lock(&models->lock);
    json_object *value = model_value(model->name, model);
    pthread_mutex_unlock(&models->lock);
    write_json(&self->out, value);
}

// ---- What chat and completions share ----

static void pass_on(request *self, const char *key) {
    set_member(self->chat, key, SHARED(field(self->body, key)));
}

static void note_flag(request *self, json_object *source, const char *key) {
    if (flag_field(source, key, false, self->why))
        set_member(self->notes, key, BOOLEAN(true));
}

static void read_common(request *self, size_t prompts) {
    json_object *body = self->body;
    read_sampling(self, body);
    read_stops(self, body, "stop");
    read_max_tokens(self, "max_tokens");
    read_max_tokens(self, "max_completion_tokens");
    count_field(body, "n", 1, MAX_CHOICES, &self->samples, self->why);
    size_t best_of = self->samples;
    count_field(body, "best_of", 1, MAX_CHOICES, &best_of, self->why);
    if (best_of > self->samples)
        invalid(self->why, "'best_of' above 'n' is not supported; ask for 'logprobs', and choose");
    if ((self->choices = prompts * self->samples) > MAX_CHOICES)
        invalid(self->why, "'prompt' and 'n' make %zu choices, but the limit is %d; send fewer",
                self->choices, MAX_CHOICES);
    self->sampling.seed += self->choice % self->samples;
    pass_on(self, "response_format");
    read_extensions(self);
    note_flag(self, typed_field(body, "stream_options", json_type_object, self->why),
              "include_usage");
    note_flag(self, body, "return_progress");
}

// Over all the choices, with each prompt counted once.
static json_object *usage(const reply *first) {
    size_t prompt = 0, cached = 0, generated = 0, reasoning = 0;
    for (const reply *self = first; self; self = self->next) {
        bool leads = self->request.choice % self->request.samples == 0;
        prompt += leads ? self->prompt_tokens : 0;
        cached += leads ? self->cached_tokens : 0;
        generated += self->generated_tokens;
        reasoning += self->reasoning_tokens;
    }
    return OBJECT({"prompt_tokens", NUMBER(prompt)}, {"completion_tokens", NUMBER(generated)},
                  {"total_tokens", NUMBER(prompt + generated)},
                  {"prompt_tokens_details", OBJECT({"cached_tokens", NUMBER(cached)})},
                  {"completion_tokens_details", OBJECT({"reasoning_tokens", NUMBER(reasoning)})});
}

static json_object *choice(const reply *self, const char *key, json_object *value,
                           json_object *logprobs, ending how) {
    static const char *const reasons[] = {[ENDED_BY_MODEL] = "stop",
                                          [ENDED_BY_STOP] = "stop",
                                          [ENDED_BY_CALLS] = "tool_calls",
                                          [ENDED_BY_LENGTH] = "length"};
    return OBJECT({"index", NUMBER(self->request.choice)}, {key, value}, {"logprobs", logprobs},
                  {"finish_reason", STRING(reasons[how])});
}

static json_object *envelope(const reply *self, json_object *only_choice) {
    const char *chat = self->request.stream ? "chat.completion.chunk" : "chat.completion";
    // A stream that will end with the usage has a null one until then.
    const char *usage_key = field(self->request.notes, "include_usage") ? "usage" : NULL;
    return OBJECT({"id", reply_id(self, self->request.raw ? "cmpl-" : "chatcmpl-", NULL)},
                  {"object", STRING(self->request.raw ? "text_completion" : chat)},
                  {"created", NUMBER((uint64_t)self->request.exchange->reply->created)},
                  {"model", SHARED(self->request.model)}, {"choices", list_of(only_choice)},
                  {usage_key, NULL});
}

// With every choice, as `whole_choice` makes it, or for NULL with none.
static json_object *with_usage(reply *first, json_object *(*whole_choice)(reply *)) {
    json_object *value = envelope(first, NULL);
    for (reply *self = first; self && whole_choice; self = self->next)
        add_to(value, "choices", whole_choice(self));
    set_member(value, "usage", usage(first));
    return value;
}

static json_object *empty_choice(const reply *self, json_object *logprobs, ending how) {
    return self->request.raw ? choice(self, "text", STRING(""), logprobs, how)
                             : choice(self, "delta", EMPTY_OBJECT(), logprobs, how);
}

static json_object *logprobs_from(reply *self, size_t first) {
    if (!self->request.logprobs || first == score_count(self))
        return NULL;
    return self->request.raw ? column_logprobs(self, first)
                             : OBJECT({"content", token_logprobs(self, first)});
}

static void send_choice(reply *self, const char *key, json_object *value) {
    json_object *logprobs = logprobs_from(self, first_untold(self));
    write_event(self->out, envelope(self, choice(self, key, value, logprobs, NOT_ENDED)));
}

static void send_progress(reply *self) {
    if (!field(self->request.notes, "return_progress"))
        return;
    json_object *chunk = envelope(self, empty_choice(self, NULL, NOT_ENDED));
    set_member(chunk, "prompt_progress",
               OBJECT({"total", NUMBER(self->prompt_tokens)},
                      {"cache", NUMBER(self->cached_tokens)},
                      {"processed", NUMBER(self->prefilled_tokens)}));
    write_event(self->out, chunk);
}

static void send_end(reply *self) {
    if (self->request.why->status) {
        write_event(self->out, openai_error(self->request.why));
        return;
    }
    json_object *logprobs = logprobs_from(self, first_untold(self));
    write_event(self->out, envelope(self, empty_choice(self, logprobs, self->ending)));
    reply *first = self->request.exchange->reply;
    if (!reply_is_done(first))
        return;
    if (field(self->request.notes, "include_usage"))
        write_event(self->out, with_usage(first, NULL));
    moe_buffer_text(self->out, "data: [DONE]\n\n");
}

// ---- Chat ----

static void read_chat(request *self) {
    static const char *const for_turn[] = {"messages",
                                           "tools",
                                           "tool_choice",
                                           "parallel_tool_calls",
                                           "chat_template_kwargs",
                                           "continue_final_message",
                                           "add_generation_prompt",
                                           "documents"};
    needed_field(self->body, "messages", json_type_array, self->why);
    read_common(self, 1);
    self->logprobs = flag_field(self->body, "logprobs", false, self->why);
    read_top_logprobs(self, "top_logprobs");
    unsupported_field(self->body, "functions", "send them as 'tools'", self->why);
    unsupported_field(self->body, "echo", "it is for /v1/completions", self->why);
    unsupported_field(self->body, "audio", "moestream writes only text", self->why);
    for (size_t i = 0; i < sizeof for_turn / sizeof for_turn[0]; i++)
        pass_on(self, for_turn[i]);
    read_thinking(self);
}

static json_object *call_value(const block *call) {
    json_object *arguments = block_text(call), *value = tool_call(call->id, call->name, arguments);
    json_object_put(arguments);
    return value;
}

static json_object *chat_choice(reply *self) {
    json_object *content = joined_text(self, MOE_DELTA_CONTENT);
    json_object *message = OBJECT({"role", STRING("assistant")},
                                  {"content", content || self->calls ? content : STRING("")});
    set_member(message, "reasoning_content", joined_text(self, MOE_DELTA_REASONING));
    for (size_t i = 0; i < block_count(self); i++)
        if (block_at(self, i)->kind == MOE_DELTA_TOOL_CALL)
            add_to(message, "tool_calls", call_value(block_at(self, i)));
    return choice(self, "message", message, logprobs_from(self, 0), self->ending);
}

static json_object *whole_chat(reply *self) {
    return with_usage(self, chat_choice);
}

static void begin_chat(reply *self) {
    send_choice(self, "delta", OBJECT({"role", STRING("assistant")}, {"content", STRING("")}));
}

static void send_chat_delta(reply *self, const block *grown, json_object *text) {
    const char *key = grown->kind == MOE_DELTA_CONTENT ? "content" : "reasoning_content";
    if (grown->kind == MOE_DELTA_TOOL_CALL) {
        bool first = (size_t)json_object_get_string_len(text) == grown->text.length;
        json_object *call =
            first ? call_value(grown) : OBJECT({"function", OBJECT({"arguments", SHARED(text)})});
        set_member(call, "index", NUMBER(grown->call_index));
        json_object_put(text);
        key = "tool_calls";
        text = list_of(call);
    }
    send_choice(self, "delta", OBJECT({key, text}));
}

const dialect OPENAI_CHAT = {.read = read_chat,
                             .whole = whole_chat,
                             .streams_arguments = true,
                             .stream_type = "text/event-stream",
                             .begin = begin_chat,
                             .progress = send_progress,
                             .delta = send_chat_delta,
                             .keep_alive = send_comment,
                             .end = send_end};

// ---- Completions ----

static json_object *prompt_text(request *self, json_object *prompt) {
    if (json_object_is_type(prompt, json_type_string))
        return SHARED(prompt);
    size_t length = 0;
    char *text = spell_ids(self, &length);
    json_object *string = string_of_bytes(text, text ? length : 0);
    moe_free(text);
    return string;
}

static void read_completion(request *self) {
    json_object *body = self->body, *prompt = field(body, "prompt");
    json_object *first = item_count(prompt) ? json_object_array_get_idx(prompt, 0) : NULL;
    bool several =
        json_object_is_type(first, json_type_string) || json_object_is_type(first, json_type_array);
    self->raw = true;
    read_common(self, several ? item_count(prompt) : 1);
    self->logprobs = field(body, "logprobs");
    read_top_logprobs(self, "logprobs");
    if (several)
        prompt = json_object_array_get_idx(prompt, self->choice / self->samples);
    json_object *suffix = typed_field(body, "suffix", json_type_string, self->why);
    bool textual = json_object_is_type(prompt, json_type_string);
    bool echo = flag_field(body, "echo", false, self->why);
    bool special = flag_field(body, "add_special_tokens", true, self->why);
    if (json_object_get_string_len(suffix) && (echo || !textual))
        invalid(self->why, "'suffix' needs a prompt of text and no 'echo'");
    else if (json_object_get_string_len(suffix))
        read_infill(self, prompt, suffix, NULL);
    else if (textual)
        read_text_prompt(self, prompt, special ? MOE_ADD_SPECIAL : 0);
    else if (json_object_is_type(prompt, json_type_array))
        read_ids(self, prompt, "prompt", &self->ids);
    else
        invalid(self->why, "'prompt' must be a string, a list of token ids, or a list of either");
    if (echo && !self->why->status)
        self->echo = prompt_text(self, prompt);
}

static json_object *completion_choice(reply *self) {
    moe_buffer text = {0};
    append_string(&text, self->request.echo);
    for (size_t i = 0; i < block_count(self); i++)
        moe_buffer_append(&text, block_at(self, i)->text.data, block_at(self, i)->text.length);
    return choice(self, "text", string_from(&text), logprobs_from(self, 0), self->ending);
}

static json_object *whole_completion(reply *self) {
    return with_usage(self, completion_choice);
}

static void begin_completion(reply *self) {
    if (self->request.echo)
        send_choice(self, "text", SHARED(self->request.echo));
}

static void send_completion_delta(reply *self, const block *grown, json_object *text) {
    (void)grown;
    send_choice(self, "text", text);
}

const dialect OPENAI_COMPLETIONS = {.read = read_completion,
                                    .whole = whole_completion,
                                    .stream_type = "text/event-stream",
                                    .begin = begin_completion,
                                    .progress = send_progress,
                                    .delta = send_completion_delta,
                                    .keep_alive = send_comment,
                                    .end = send_end};
