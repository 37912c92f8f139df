// /tokenize and /detokenize, with the fields of both llama.cpp and vLLM.
#include "request.h"
#include "routes.h"

void answer_tokenize(exchange *self) {
    json_object *body = self->body;
    request asked;
    request_init(&asked, self);
    if (field(body, "messages")) {
        json_object_put(asked.chat);
        asked.chat = SHARED(body);
        moe_turn_free(request_turn(&asked));
    } else {
        bool special = flag_field(body, "add_special", false, &self->why) ||
                       flag_field(body, "add_special_tokens", false, &self->why);
        const char *key = field(body, "prompt") ? "prompt"
                          : field(body, "text") ? "text"
                                                : "content";
        read_text_prompt(&asked, needed_string(&asked, body, key), special ? MOE_ADD_SPECIAL : 0);
    }
    if (asked.ids.failed)
        refuse_for_memory(&self->why);
    // An id takes up to 7 characters, in the list, the value's text and the answer.
    if (!self->why.status && claim_prepared(self, 6 * asked.ids.length))
        write_json(&self->out, OBJECT({"tokens", ids_of(&asked.ids)},
                                      {"count", NUMBER(request_id_count(&asked))}));
    request_free(&asked);
}

void answer_detokenize(exchange *self) {
    request asked;
    request_init(&asked, self);
    read_ids(&asked, needed_field(self->body, "tokens", json_type_array, &self->why), "tokens",
             &asked.ids);
    if (asked.ids.failed)
        refuse_for_memory(&self->why);
    size_t length;
    char *text = self->why.status ? NULL : spell_ids(&asked, &length);
    if (text) {
        json_object *string = string_of_bytes(text, length);
        moe_free(text);
        write_json(&self->out, OBJECT({"content", SHARED(string)}, {"prompt", string}));
    }
    request_free(&asked);
}
