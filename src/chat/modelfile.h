// The chat template of a model from Ollama's store, whose Modelfile may bring a system message,
// example messages and a Go template.
#pragma once

#include "format/ollama.h"

// Writes the Jinja template that the Modelfile and the GGUF file's own, `embedded`, amount to; with
// neither, nothing. With `adds_bos`, the tokenizer puts BOS before a raw prompt.
bool moe_modelfile_template(const moe_modelfile *modelfile, const char *embedded, bool adds_bos,
                            moe_buffer *jinja, moe_error *error);
