#include "extensions.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/json_strict.h"
#include "base/numbers.h"

static const char USE_A_SCHEMA[] = "use 'response_format' with a JSON Schema, or 'guided_regex'";
static const char USE_OUR_SAMPLERS[] = "use temperature, top_k, top_p, min_p and the penalties";
static const char LEAVE_OUT[] = "leave it out";

// Each is taken while it is absent, false or empty, or has its `neutral` value.
static const struct {
    const char *key;
    double neutral;
    const char *remedy;
} REFUSED[] = {
    {"grammar", 0, USE_A_SCHEMA},
    {"guided_grammar", 0, USE_A_SCHEMA},
    {"structural_tag", 0, USE_A_SCHEMA},
    {"ebnf", 0, USE_A_SCHEMA},
    {"guided_whitespace_pattern", 0, LEAVE_OUT},
    {"whitespace_pattern", 0, LEAVE_OUT},
    {"typical_p", 1, USE_OUR_SAMPLERS},
    {"tfs_z", 1, USE_OUR_SAMPLERS},
    {"top_h", 1, USE_OUR_SAMPLERS},
    {"epsilon_cutoff", 0, USE_OUR_SAMPLERS},
    {"eta_cutoff", 0, USE_OUR_SAMPLERS},
    {"min_keep", 1, LEAVE_OUT},
    {"top_a", 0, USE_OUR_SAMPLERS},
    {"top_n_sigma", -1, USE_OUR_SAMPLERS},
    {"mirostat", 0, USE_OUR_SAMPLERS},
    {"dry_multiplier", 0, USE_OUR_SAMPLERS},
    {"xtc_probability", 0, USE_OUR_SAMPLERS},
    {"dynatemp_range", 0, USE_OUR_SAMPLERS},
    {"adaptive_target", -1, USE_OUR_SAMPLERS},
    {"smoothing_factor", 0, USE_OUR_SAMPLERS},
    {"no_repeat_ngram_size", 0, USE_OUR_SAMPLERS},
    {"use_beam_search", 0, USE_OUR_SAMPLERS},
    {"custom_logit_processor", 0, USE_OUR_SAMPLERS},
    {"logits_processors", 0, USE_OUR_SAMPLERS},
    {"bad_words", 0, "use 'logit_bias'"},
    {"banned_strings", 0, "use 'logit_bias'"},
    {"allowed_token_ids", 0, "use 'logit_bias'"},
    {"min_tokens", 0, "use 'ignore_eos' with 'max_tokens'"},
    {"min_new_tokens", 0, "use 'ignore_eos' with 'max_tokens'"},
    {"repetition_detection", 0, LEAVE_OUT},
    {"include_stop_str_in_output", 0, LEAVE_OUT},
    {"no_stop_trim", 0, LEAVE_OUT},
    {"stop_regex", 0, "use 'stop'"},
    {"truncate_prompt_tokens", 0, "shorten the prompt yourself; /tokenize counts it"},
    {"prompt_logprobs", 0, "use 'echo' with 'logprobs' at /v1/completions"},
    {"prompt_embeds", 0, "send text or token ids"},
    {"chat_template", 0, "render the prompt yourself, and send it to /v1/completions"},
    {"lora", 0, "merge the adapter into the model"},
    {"lora_path", 0, "merge the adapter into the model"},
};

void refuse_unsupported(json_object *source, problem *why) {
    for (size_t i = 0; i < MOE_COUNT(REFUSED); i++) {
        double number;
        if (!moe_json_number(field(source, REFUSED[i].key), &number) ||
            number != REFUSED[i].neutral)
            unsupported_field(source, REFUSED[i].key, REFUSED[i].remedy, why);
    }
}

static void set_format(request *self, const char *key, json_object *format) {
    json_object *type = field(field(self->chat, "response_format"), "type");
    if (type && !same(json_object_get_string(type), "text"))
        invalid(self->why, "'%s' and another field both give the reply's format; send one", key);
    set_member(self->chat, "response_format", format);
}

// A schema may come as an object, or as its text.
static void read_schema(request *self, json_object *source, const char *key) {
    json_object *given = field(source, key), *schema = NULL;
    moe_error error = {0};
    if (json_object_is_type(given, json_type_string)) {
        const char *text = json_object_get_string(given);
        size_t length = (size_t)json_object_get_string_len(given);
        if (claim_to_prepare(self->exchange, text, length, true) &&
            !(schema = moe_json_parse(text, length, key, &error)))
            refuse_as(self->why, &error);
    } else {
        schema = SHARED(typed_field(source, key, json_type_object, self->why));
    }
    if (schema)
        set_format(self, key, schema_format(schema));
    json_object_put(schema);
}

// Clients send an empty one for none.
static void read_regex(request *self, json_object *source, const char *key) {
    json_object *regex = typed_field(source, key, json_type_string, self->why);
    if (json_object_get_string_len(regex))
        set_format(self, key, OBJECT({"type", STRING("regex")}, {"regex", SHARED(regex)}));
}

static void read_choices(request *self, json_object *source, const char *key) {
    json_object *choices = typed_field(source, key, json_type_array, self->why);
    if (item_count(choices))
        set_format(self, key, OBJECT({"type", STRING("choice")}, {"choices", SHARED(choices)}));
}

static void read_stop_tokens(request *self) {
    json_object *list = typed_field(self->body, "stop_token_ids", json_type_array, self->why);
    read_ids(self, list, "stop_token_ids", &self->stop_tokens);
}

static void add_bias(request *self, int64_t token, json_object *value) {
    // llama.cpp's false bans a token. Finite, so that a schema which allows no other still ends.
    static const float BANNED = -1e4F;
    size_t vocabulary = self->exchange->model->plan->vocabulary;
    bool bans = json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value);
    double bias = BANNED;
    if (token < 0 || (size_t)token >= vocabulary ||
        (!bans && (!moe_json_number(value, &bias) || bias < -100 || bias > 100)))
        invalid(self->why,
                "'logit_bias' must map token ids from 0 to %zu to numbers from -100 to 100",
                vocabulary - 1);
    moe_buffer_append(&self->bias_tokens, &(int32_t){(int32_t)token}, sizeof(int32_t));
    moe_buffer_append(&self->biases, &(float){(float)bias}, sizeof(float));
}

// OpenAI's {"ID": BIAS}, or llama.cpp's [[ID, BIAS]].
static void read_logit_bias(request *self) {
    json_object *given = field(self->body, "logit_bias");
    for (size_t i = 0; i < item_count(given); i++) {
        json_object *pair = json_object_array_get_idx(given, i);
        int64_t token;
        if (item_count(pair) == 2 && moe_json_integer(json_object_array_get_idx(pair, 0), &token))
            add_bias(self, token, json_object_array_get_idx(pair, 1));
        else
            add_bias(self, -1, NULL);
    }
    if (json_object_is_type(given, json_type_array) ||
        !typed_field(self->body, "logit_bias", json_type_object, self->why))
        return;
    json_object_object_foreach(given, key, value) {
        char *end;
        long long token = strtoll(key, &end, 10);
        add_bias(self, isdigit((unsigned char)*key) && !*end ? token : -1, value);
    }
}

void read_extensions(request *self) {
    json_object *body = self->body;
    json_object *structured = typed_field(body, "structured_outputs", json_type_object, self->why);
    refuse_unsupported(body, self->why);
    refuse_unsupported(structured, self->why);
    read_schema(self, body, "guided_json");
    read_schema(self, body, "json_schema");
    read_schema(self, structured, "json");
    read_regex(self, body, "guided_regex");
    read_regex(self, body, "regex");
    read_regex(self, structured, "regex");
    read_choices(self, body, "guided_choice");
    read_choices(self, structured, "choice");
    if (flag_field(structured, "json_object", false, self->why))
        set_format(self, "json_object", OBJECT({"type", STRING("json_object")}));
    read_max_tokens(self, "n_predict");
    read_line_limits(&self->lines, body, self->why);
    read_stop_tokens(self);
    read_logit_bias(self);
    if (self->stop_tokens.failed || self->bias_tokens.failed || self->biases.failed)
        refuse_for_memory(self->why);
}
