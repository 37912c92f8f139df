// Small templates, one for each kind of chat format, and the formats that are inferred from them.
#pragma once

#include "chat/reader.h"

typedef enum {
    NO_TOOLS, // the default format, for a request without tools
    HERMES,
    XML,
    V3,
    V31,
    DSML,
    GRANITE,
    LLAMA,
    GLM,
    GEMMA,
    PYTHON,
    KIMI,
    HARMONY,
    WORDS, // marks that are no tags
    NAME_LAST,
    SAMPLE_FORMATS,
} sample_format;

const char *sample_chat_template(sample_format which);
const moe_chat_format *sample_chat_format(sample_format which);
void free_sample_chat_formats(void);
