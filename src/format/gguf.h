// The header of one GGUF file, version 2 or 3.
#pragma once

#include "format/gguf_vocabulary.h"

typedef enum {
    MOE_GGUF_U8,
    MOE_GGUF_I8,
    MOE_GGUF_U16,
    MOE_GGUF_I16,
    MOE_GGUF_U32,
    MOE_GGUF_I32,
    MOE_GGUF_F32,
    MOE_GGUF_BOOL,
    MOE_GGUF_STRING,
    MOE_GGUF_ARRAY,
    MOE_GGUF_U64,
    MOE_GGUF_I64,
    MOE_GGUF_F64,
    MOE_GGUF_TYPES,
} moe_gguf_type;

// A lone value is held like an array of one.
typedef struct {
    size_t key, first; // positions in the file
    moe_gguf_type type;
    size_t count;
    bool array;
} moe_gguf_value;

enum { MOE_GGUF_TENSOR_COUNT_AT = 8 };

typedef struct {
    moe_source *source;
    const moe_source_file *file;
    char *path;
    moe_buffer bytes; // the start of the file
    size_t position;  // after moe_gguf_read, the end of the metadata
    uint64_t tensor_count;
    moe_gguf_value *values;
    size_t value_count, value_capacity;
} moe_gguf;

// The file with the metadata: `name`, or the first part of the split file that it is a part of.
const moe_source_file *moe_gguf_first_part(const moe_source *source, const char *name,
                                           moe_error *error);

// Reads the metadata. Call moe_gguf_free whatever the outcome.
bool moe_gguf_read(moe_gguf *gguf, moe_source *source, const moe_source_file *file,
                   moe_error *error);
void moe_gguf_free(moe_gguf *gguf);

const moe_gguf_value *moe_gguf_find(const moe_gguf *gguf, const char *key);

// Element `index` of a value, or `fallback` when the value is NULL or there is no such number.
double moe_gguf_number(const moe_gguf *gguf, const moe_gguf_value *value, size_t index,
                       double fallback);

// The string at `*position`, which moves past it. Its text has no zero byte at the end.
moe_gguf_string moe_gguf_next_string(const moe_gguf *gguf, size_t *position);

// Copies a string into `arena`; `*text` is NULL if there is none. False when memory runs out.
bool moe_gguf_text(const moe_gguf *gguf, const char *key, moe_arena *arena, const char **text);

// The metadata's numbers and short arrays of them, by key, to release with json_object_put.
// Integers are exact, as signed 64-bit ones. An array of integers of any length also has its
// greatest entry under KEY.max.
json_object *moe_gguf_numbers(const moe_gguf *gguf, moe_error *error);

// Gives a checkpoint whose tensors are sorted the configs that the metadata amounts to, as far as
// they are the same in every family.
bool moe_gguf_configure(moe_checkpoint *checkpoint, const moe_gguf *gguf, moe_error *error);

// Adds the file and its tensors, whose entries come next in `gguf`.
bool moe_gguf_add_tensors(moe_checkpoint *checkpoint, moe_gguf *gguf, moe_error *error);

// If the model in the file `name` needs a per-layer embedding table and lacks it: adds the file
// beside it that matches best.
bool moe_gguf_add_table(moe_checkpoint *checkpoint, const char *name, moe_error *error);
