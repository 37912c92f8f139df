// What answers each route.
#pragma once

#include "exchange.h"

extern const dialect OPENAI_CHAT, OPENAI_COMPLETIONS, OPENAI_RESPONSES;
void answer_models(exchange *self);
void answer_model(exchange *self);
json_object *openai_error(const problem *why);

extern const dialect ANTHROPIC_MESSAGES;
void answer_count_tokens(exchange *self);
json_object *anthropic_error(const problem *why);

extern const dialect OLLAMA_CHAT, OLLAMA_GENERATE;
void answer_tags(exchange *self);
void answer_ps(exchange *self);
void answer_show(exchange *self);
void answer_version(exchange *self);

void answer_embeddings(exchange *from);
void answer_ollama_embed(exchange *from);
void answer_ollama_embeddings(exchange *from);

extern const dialect LLAMA_INFILL;
void answer_tokenize(exchange *self);
void answer_detokenize(exchange *self);

void answer_health(exchange *self);
void answer_status(exchange *self);
void answer_metrics(exchange *self);
