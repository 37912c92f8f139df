// The models that Ollama and LM Studio keep.
#pragma once

#include "catalog/catalog.h"

// Copies the entry's strings.
bool moe_catalog_add(moe_catalog *catalog, moe_catalog_entry entry, moe_error *error);

bool moe_ollama_scan(moe_catalog *catalog, moe_error *error);
bool moe_lm_studio_scan(moe_catalog *catalog, moe_error *error);

// Each gives a path as a heap string, or NULL; with no error if that program has no such model.
char *moe_ollama_find(const char *name, moe_error *error);
char *moe_lm_studio_find(const char *name, moe_error *error);
