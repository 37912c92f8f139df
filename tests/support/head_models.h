// The fixtures that have a draft head, in their own files or under tests/fixtures/heads.
#pragma once

// Their names, and then NULL.
extern const char *const HEAD_MODELS[];

// A scratch folder with the fixture's files and its head's. A name always gives the same folder.
const char *model_with_head(const char *name);
