#include "chat/format.h"

#include "base/numbers.h"

static const moe_chat_format *const formats[] = {
#define MOE_CHAT_FORMAT(name) &moe_##name##_format,
#include "chat/formats/formats.def"
};

bool moe_chat_format_has_mark(const moe_chat_format *format, moe_slice text) {
    const moe_call_syntax *calls = &format->calls;
    const char *const marks[] = {format->reasoning_open,
                                 format->reasoning_close,
                                 format->answer_open,
                                 format->answer_close,
                                 format->other_answer_open,
                                 format->other_close,
                                 format->message_start,
                                 calls->gap,
                                 calls->first,
                                 calls->between,
                                 calls->last,
                                 calls->open,
                                 calls->head,
                                 calls->tail,
                                 calls->close,
                                 calls->other_first,
                                 calls->other_heads[0],
                                 calls->other_heads[1],
                                 calls->text_open,
                                 calls->text_close,
                                 calls->json_open,
                                 calls->json_close,
                                 calls->separator,
                                 calls->quote};
    for (size_t i = 0; i < MOE_COUNT(marks); i++)
        if (moe_slice_find(moe_slice_text(marks[i]), text))
            return true;
    return false;
}

static bool has_signs(moe_slice source, const char *const signs[2]) {
    return signs[0] && moe_slice_find(source, moe_slice_text(signs[0])) &&
           (!signs[1] || moe_slice_find(source, moe_slice_text(signs[1])));
}

const moe_chat_format *moe_chat_format_by_signs(moe_slice source) {
    for (size_t i = 0; i < MOE_COUNT(formats); i++)
        if (has_signs(source, formats[i]->signs[0]) || has_signs(source, formats[i]->signs[1]))
            return formats[i];
    return NULL;
}

const moe_chat_format *moe_chat_format_by_model_type(const char *model_type) {
    for (size_t i = 0; model_type && i < MOE_COUNT(formats); i++) {
        const moe_built_in_template *built_in = formats[i]->built_in;
        for (size_t t = 0; built_in && t < MOE_COUNT(built_in->model_types); t++)
            if (built_in->model_types[t] && strcmp(built_in->model_types[t], model_type) == 0)
                return formats[i];
    }
    return NULL;
}
