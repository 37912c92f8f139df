// Tiny models with a chat template of the test's choice.
#pragma once

// A scratch folder: the qwen3 fixture, whose tokens are mostly single bytes, with this template.
const char *chat_model_folder(const char *template);

// JSON or Jinja from text that has ' for ", and ` for \". Valid until the next call.
const char *requote(const char *format, ...) __attribute__((format(printf, 1, 2)));
