#include "chat/format.h"

#include "base/numbers.h"

static const moe_chat_format *const formats[] = {
#define MOE_CHAT_FORMAT(name) &moe_##name##_format,
#include "chat/formats/formats.def"
};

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
