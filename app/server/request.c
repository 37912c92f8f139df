#include "request.h"

#include "samplers.h"

void request_init(request *self, exchange *from) {
    const server_settings *settings = from->server->settings;
    *self = (request){.exchange = from,
                      .body = from->body,
                      .why = &from->why,
                      .choices = 1,
                      .samples = 1,
                      .chat = OBJECT({"messages", list_of(NULL)}),
                      .sampling = from->model->sampling,
                      .max_tokens = settings->max_tokens,
                      .ignore_eos = settings->ignore_eos,
                      .definitions = EMPTY_OBJECT(),
                      .notes = EMPTY_OBJECT()};
    if (!self->chat || !self->notes)
        refuse_for_memory(self->why);
    json_object *defaults = EMPTY_OBJECT();
    set_member(defaults, "thinking", settings->thinking ? STRING(settings->thinking) : NULL);
    if (settings->thinking_budget != SIZE_MAX)
        set_member(defaults, "thinking_budget", NUMBER(settings->thinking_budget));
    set_member(self->chat, "defaults", defaults);
    if (!settings->fixed_seed) {
        moe_sampling fresh = {.size = sizeof fresh};
        moe_model_sampling(from->model->handle, &fresh);
        self->sampling.seed = fresh.seed;
    }
    for (; self->stop_count < settings->stops.count; self->stop_count++)
        self->stops[self->stop_count] = settings->stops.items[self->stop_count];
    // Any name may select a sole model. It comes back in every chunk, so it must be short.
    json_object *name = typed_field(self->body, "model", json_type_string, self->why);
    int length = json_object_get_string_len(name);
    self->model =
        length && length < MAX_MODEL_NAME ? SHARED(name) : mended_string_of(from->model->name);
    self->stream = flag_field(self->body, "stream", false, self->why);
}

void request_free(request *self) {
    json_object_put(self->chat);
    json_object_put(self->model);
    json_object_put(self->definitions);
    json_object_put(self->notes);
    json_object_put(self->echo);
    json_object_put(self->items);
    self->echo = self->items = NULL;
    self->chat = self->model = self->definitions = self->notes = self->body = NULL;
    moe_buffer_free(&self->ids);
    moe_buffer_free(&self->stop_tokens);
    moe_buffer_free(&self->bias_tokens);
    moe_buffer_free(&self->biases);
}

void read_sampling(request *self, json_object *source) {
    moe_sampling *sampling = &self->sampling;
    problem *why = self->why;
    real_field(source, "temperature", 0, 1000, &sampling->temperature, why);
    count_field(source, "top_k", -1, INT64_MAX, &sampling->top_k, why);
    real_field(source, "top_p", 0, 1, &sampling->top_p, why);
    real_field(source, "min_p", 0, 1, &sampling->min_p, why);
    real_field(source, "repetition_penalty", 0.001, 1000, &sampling->repetition_penalty, why);
    real_field(source, "repeat_penalty", 0.001, 1000, &sampling->repetition_penalty, why);
    real_field(source, "presence_penalty", -1000, 1000, &sampling->presence_penalty, why);
    real_field(source, "frequency_penalty", -1000, 1000, &sampling->frequency_penalty, why);
    read_samplers(source, sampling, why);
    self->skip_special_tokens = flag_field(source, "skip_special_tokens", false, why);
    self->ignore_eos = flag_field(source, "ignore_eos", self->ignore_eos, why);
    json_object *given = field(source, "seed");
    int64_t seed;
    if (json_object_is_type(given, json_type_int) && json_object_get_int64(given) > 0)
        sampling->seed = json_object_get_uint64(given);
    else if (integer_field(source, "seed", INT64_MIN, INT64_MAX, &seed, why) && seed != -1)
        sampling->seed = (uint64_t)seed;
}

void read_stops(request *self, json_object *source, const char *key) {
    json_object *given = field(source, key);
    bool listed = json_object_is_type(given, json_type_array);
    size_t count = listed ? item_count(given) : given != NULL;
    if (count > MAX_REQUEST_STOPS)
        invalid(self->why, "'%s' has %zu strings, but the limit is %d", key, count,
                MAX_REQUEST_STOPS);
    for (size_t i = 0; i < count && !self->why->status; i++) {
        json_object *stop = listed ? json_object_array_get_idx(given, i) : given;
        size_t length = (size_t)json_object_get_string_len(stop);
        if (!json_object_is_type(stop, json_type_string))
            invalid(self->why, "'%s' must be a string or a list of strings", key);
        else if (strlen(json_object_get_string(stop)) < length)
            invalid(self->why, "'%s' cannot hold a zero character", key);
        else if (length)
            self->stops[self->stop_count++] = json_object_get_string(stop);
    }
}

void read_max_tokens(request *self, const char *key) {
    int64_t count;
    if (!integer_field(self->body, key, -1, INT64_MAX, &count, self->why))
        return;
    self->only_prefill = count == 0;
    self->max_tokens = count < 0 ? 0 : (size_t)count;
}

void read_top_logprobs(request *self, const char *key) {
    count_field(self->body, key, 0, MAX_TOP_LOGPROBS, &self->top_logprobs, self->why);
    self->logprobs |= self->top_logprobs > 0;
}

void read_text_prompt(request *self, json_object *text, unsigned flags) {
    if (self->why->status)
        return;
    moe_error error;
    size_t count;
    int32_t *ids = moe_tokenize(self->exchange->model->handle, json_object_get_string(text),
                                (size_t)json_object_get_string_len(text), flags, &count, &error);
    if (ids)
        moe_buffer_append(&self->ids, ids, count * sizeof *ids);
    else
        refuse_as(self->why, &error);
    moe_free(ids);
}

void read_ids(request *self, json_object *list, const char *name, moe_buffer *ids) {
    size_t vocabulary = self->exchange->model->plan->vocabulary;
    for (size_t i = 0; i < item_count(list) && !self->why->status; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        int32_t id = json_object_is_type(item, json_type_int) ? json_object_get_int(item) : -1;
        if (id < 0 || (size_t)id >= vocabulary)
            invalid(self->why, "%s[%zu] must be a token id from 0 to %zu", name, i, vocabulary - 1);
        moe_buffer_append(ids, &id, sizeof id);
    }
}

char *spell_ids(request *self, size_t *length) {
    // It is in the library's string, two values, and their JSON, twice and escaped.
    enum { MEMORY_PER_BYTE = 12 };
    exchange *asked = self->exchange;
    const int32_t *ids = (const void *)self->ids.data;
    size_t bytes = 0;
    for (size_t i = 0; i < request_id_count(self); i++) {
        moe_token_bytes(asked->model->handle, ids[i], length);
        bytes += *length * MEMORY_PER_BYTE;
    }
    asked->kept += bytes;
    if (!claim_memory(asked, asked->claimed.bytes + bytes))
        return NULL;
    moe_error error;
    char *text = moe_detokenize(asked->model->handle, ids, request_id_count(self), length, &error);
    if (!text)
        refuse_as(self->why, &error);
    return text;
}

static json_object *last_item(json_object *list) {
    return item_count(list) ? json_object_array_get_idx(list, item_count(list) - 1) : NULL;
}

json_object *add_message(request *self, const char *role, json_object *content) {
    add_to(self->chat, "messages",
           OBJECT({"role", STRING(role)}, {"content", content ? content : STRING("")}));
    return last_item(field(self->chat, "messages"));
}

void add_to(json_object *object, const char *key, json_object *item) {
    if (json_object_is_type(field(object, key), json_type_array))
        add_item(field(object, key), item);
    else
        set_member(object, key, list_of(item));
}

void add_reasoning(json_object *message, json_object *text) {
    moe_buffer joined = {0};
    append_string(&joined, field(message, "reasoning_content"));
    append_string(&joined, text);
    set_member(message, "reasoning_content", string_from(&joined));
}

json_object *text_part(json_object *text) {
    return OBJECT({"type", STRING("text")}, {"text", SHARED(text)});
}

json_object *image_part(json_object *url) {
    return OBJECT({"type", STRING("image_url")}, {"image_url", SHARED(url)});
}

json_object *other_part(const char *type) {
    return OBJECT({"type", STRING(type)});
}

json_object *tool_call(json_object *id, json_object *name, json_object *arguments) {
    json_object *function = OBJECT({"name", SHARED(name)},
                                   {"arguments", arguments ? SHARED(arguments) : EMPTY_OBJECT()});
    json_object *call = EMPTY_OBJECT();
    set_member(call, "id", SHARED(id));
    set_member(call, "type", STRING("function"));
    set_member(call, "function", function);
    return call;
}

json_object *function_tool(json_object *name, json_object *description, json_object *parameters) {
    json_object *function = OBJECT({"name", SHARED(name)});
    set_member(function, "description", SHARED(description));
    set_member(function, "parameters", SHARED(parameters));
    return OBJECT({"type", STRING("function")}, {"function", function});
}

json_object *named_choice(json_object *name) {
    return function_tool(name, NULL, NULL);
}

json_object *schema_format(json_object *schema) {
    return OBJECT({"type", STRING("json_schema")},
                  {"json_schema", OBJECT({"name", STRING("reply")}, {"schema", SHARED(schema)})});
}

json_object *as_strict_as(request *self, json_object *given, json_object *tool) {
    if (flag_field(given, "strict", false, self->why))
        set_member(field(tool, "function"), "strict", BOOLEAN(true));
    return tool;
}

void read_thinking(request *self) {
    static const char *const controls[] = {"reasoning_effort",
                                           "reasoning",
                                           "thinking",
                                           "think",
                                           "enable_thinking",
                                           "thinking_budget",
                                           "thinking_budget_tokens",
                                           "thinking_token_budget",
                                           "reasoning_budget"};
    for (size_t i = 0; i < sizeof controls / sizeof controls[0]; i++)
        set_member(self->chat, controls[i], SHARED(field(self->body, controls[i])));
}

void set_thinking(request *self, bool on) {
    set_member(self->chat, "enable_thinking", BOOLEAN(on));
}

static bool has_role(json_object *message, const char *role) {
    return same(json_object_get_string(field(message, "role")), role);
}

void continue_last_message(request *self) {
    json_object *messages = field(self->chat, "messages"), *last = last_item(messages);
    if (!has_role(last, "assistant") || field(last, "tool_calls"))
        return;
    json_object *content = field(last, "content");
    if (item_count(content) || json_object_get_string_len(content))
        set_member(self->chat, "continue_final_message", BOOLEAN(true));
    else
        json_object_array_del_idx(messages, item_count(messages) - 1, 1);
}

// Some agents put a line in the system text that differs with every request. It says nothing to
// the model, and would end the cached prefix there. True if it was all that the text had.
static bool drop_billing_line(json_object *holder, const char *key) {
    static const char mark[] = "x-anthropic-billing-header:";
    json_object *string = field(holder, key);
    size_t length = (size_t)json_object_get_string_len(string);
    const char *text = length ? json_object_get_string(string) : "", *line = text;
    while ((line = strstr(line, mark)) && line > text && line[-1] != '\n')
        line++;
    if (!line)
        return false;
    const char *rest = line + strcspn(line, "\n");
    rest += line == text ? strspn(rest, "\n") : *rest == '\n';
    moe_buffer kept = {0};
    moe_buffer_append(&kept, text, (size_t)(line - text));
    moe_buffer_append(&kept, rest, length - (size_t)(rest - text));
    bool emptied = !kept.length;
    set_member(holder, key, string_from(&kept));
    return emptied;
}

static bool drop_billing_parts(json_object *parts) {
    size_t count = item_count(parts);
    for (size_t i = count; i-- > 0;)
        if (drop_billing_line(json_object_array_get_idx(parts, i), "text"))
            json_object_array_del_idx(parts, i, 1);
    return count && !item_count(parts);
}

static void drop_billing_lines(json_object *messages) {
    for (size_t i = item_count(messages); i-- > 0;) {
        json_object *message = json_object_array_get_idx(messages, i);
        if ((has_role(message, "system") || has_role(message, "developer")) &&
            (drop_billing_line(message, "content") ||
             drop_billing_parts(field(message, "content"))))
            json_object_array_del_idx(messages, i, 1);
    }
}

// Whether the reply will be held to a schema that the client wrote.
static bool has_schema(json_object *chat) {
    json_object *choice = field(chat, "tool_choice"), *format = field(chat, "response_format");
    json_object *tools = field(chat, "tools");
    for (size_t i = 0; i < item_count(tools); i++) {
        json_object *tool = json_object_array_get_idx(tools, i),
                    *function = field(tool, "function");
        if (json_object_get_boolean(field(function ? function : tool, "strict")))
            return true;
    }
    return field(format, "json_schema") || field(format, "schema") || field(format, "regex") ||
           field(format, "choices") ||
           (tools && (format || json_object_is_type(choice, json_type_object) ||
                      same(json_object_get_string(choice), "required")));
}

moe_turn *request_turn(request *self) {
    if (self->why->status)
        return NULL;
    drop_billing_lines(field(self->chat, "messages"));
    size_t length, count = 0;
    const char *text =
        values_failed() ? NULL : json_object_to_json_string_length(self->chat, 0, &length);
    // Put into a chat's terms, it may have grown.
    if (text && !claim_to_prepare(self->exchange, text, length, has_schema(self->chat)))
        return NULL;
    moe_error error = {MOE_ERROR_MEMORY, "the server is out of memory"};
    moe_model *model = self->exchange->model->handle;
    moe_turn *turn =
        text ? (self->raw ? moe_turn_new_raw : moe_turn_new)(model, text, length, &error) : NULL;
    json_object_put(self->chat);
    self->chat = NULL;
    const int32_t *prompt = turn ? moe_turn_prompt(turn, &count) : NULL;
    moe_buffer_append(&self->ids, prompt, count * sizeof *prompt);
    if (turn && !self->ids.failed)
        return turn;
    turn ? refuse_for_memory(self->why) : refuse_as(self->why, &error);
    moe_turn_free(turn);
    return NULL;
}
