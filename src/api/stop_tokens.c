#include "api/stop_tokens.h"

#include <stdlib.h>
#include <string.h>

#define REPLY "Zq7."
#define EXCHANGE                                                              \
    "{\"add_generation_prompt\": false, \"messages\": [{\"role\": \"user\", " \
    "\"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"" REPLY "\"}"

// Some templates close a reply only by opening the next turn.
static const char *const CONVERSATIONS[] = {EXCHANGE "]}", EXCHANGE
                                            ", {\"role\": \"user\", \"content\": \"Hi\"}]}"};

// A converter keeps one of a model's stop tokens, and loses the rest. "<|end|>" is left to the
// template, since some models write it in the middle of a reply.
static const char *const USUAL_ENDS[] = {
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>",
    "<|eot|>",       "<|eom|>",         "<|return|>", "<|call|>",   "<|observation|>",
    "<end_of_turn>", "<eos>",           "</s>",       "[EOS]",      "<｜end▁of▁sentence｜>"};

static void add_usual_ends(const moe_tokenizer *tokenizer, moe_stop_tokens *stops) {
    for (size_t i = 0; i < MOE_COUNT(USUAL_ENDS); i++) {
        int32_t id = moe_tokenizer_find(tokenizer, USUAL_ENDS[i], strlen(USUAL_ENDS[i]));
        if (id != MOE_NO_TOKEN && moe_tokenizer_is_special(tokenizer, id))
            moe_stops_add(stops, id);
    }
}

// `tail` follows a reply's text. Of several control tokens in a row, the last ends the turn and the
// others only parts of the reply; but if a word follows them, they go on to open the next turn.
static int32_t closing_token(const moe_tokenizer *tokenizer, const char *tail, moe_error *error) {
    moe_token_list tokens = {0};
    tail += strspn(tail, " \n");
    moe_tokenizer_encode(tokenizer, tail, strlen(tail), NULL, &tokens, error);
    size_t run = 0, length;
    while (run < tokens.count && moe_tokenizer_is_special(tokenizer, tokens.ids[run]))
        run++;
    int32_t id = MOE_NO_TOKEN;
    if (run && !strchr(tail, '\n') &&
        moe_tokenizer_is_special(tokenizer, tokens.ids[tokens.count - 1])) {
        id = tokens.ids[tokens.count - 1]; // closing tags may have names between them
    } else if (run && run < tokens.count) {
        const char *next = moe_tokenizer_bytes(tokenizer, tokens.ids[run], &length);
        id = tokens.ids[length && (*next == ' ' || *next == '\n') ? run - 1 : 0];
    }
    free(tokens.ids);
    return id;
}

// A template that rejects the conversation tells nothing, and that is no failure.
static int32_t end_of_turn(const moe_model *model, const char *conversation, moe_error *error) {
    moe_error own = {0};
    moe_buffer prompt = {0};
    json_object *request = moe_json_parse(conversation, strlen(conversation), "a request", &own);
    const char *reply =
        request && moe_chat_prompt(model->chat, request, &prompt, &own) && prompt.data
            ? strstr(prompt.data, REPLY)
            : NULL;
    int32_t id =
        reply ? closing_token(model->tokenizer, reply + strlen(REPLY), &own) : MOE_NO_TOKEN;
    if (own.status == MOE_ERROR_MEMORY)
        moe_fail_memory(error);
    moe_buffer_free(&prompt);
    json_object_put(request);
    return id;
}

static moe_stop_tokens find_stops(const moe_model *model, moe_error *error) {
    moe_stop_tokens stops = moe_default_stops(model->checkpoint);
    if (!model->tokenizer)
        return stops;
    moe_stops_add(&stops, moe_tokenizer_eos(model->tokenizer));
    if (model->checkpoint->gguf_tensors ||
        !moe_json_get(model->checkpoint->generation_config, "eos_token_id"))
        add_usual_ends(model->tokenizer, &stops);
    int32_t closing = MOE_NO_TOKEN;
    for (size_t i = 0; model->chat && closing == MOE_NO_TOKEN && i < MOE_COUNT(CONVERSATIONS); i++)
        closing = end_of_turn(model, CONVERSATIONS[i], error);
    moe_stops_add(&stops, closing);
    return stops;
}

moe_stop_tokens moe_model_stops(moe_model *model, moe_error *error) {
    pthread_mutex_lock(&model->text_lock);
    if (!model->stops_known) {
        model->stops = find_stops(model, error);
        model->stops_known = !moe_failed(error);
    }
    moe_stop_tokens stops = model->stops;
    pthread_mutex_unlock(&model->text_lock);
    return stops;
}
