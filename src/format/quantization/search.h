// Quantization schemes of safetensors: the tensors that each makes of a matrix. Every function that
// returns false has set the error.
#pragma once

#include "format/stored.h"

// One call of moe_stored_locate.
typedef struct {
    const moe_checkpoint *checkpoint;
    const char *module;
    const moe_tensor *weight; // the codes
    moe_stored *stored;
    moe_matrix *matrix; // the stored one's
    moe_error *error;
} moe_search;

bool moe_locate_mlx(const moe_search *s);
bool moe_locate_fp8(const moe_search *s);
bool moe_locate_fp4(const moe_search *s);
bool moe_locate_packed_integers(const moe_search *s); // of compressed-tensors
bool moe_locate_signed_bytes(const moe_search *s);    // likewise
bool moe_locate_qweight(const moe_search *s);         // GPTQ and AWQ

const moe_tensor *moe_tensor_named(const moe_checkpoint *checkpoint, const char *stem,
                                   const char *suffix);

// The tensor whose name is that of the codes, less any "_packed" or "_blocks", and then `suffix`.
const moe_tensor *moe_beside_codes(const moe_search *s, const char *suffix);
bool moe_fail_missing_beside(const moe_search *s, const char *suffix);

// A key of quantization_config; as text, it is "" if absent.
const json_object *moe_quantization_setting(const moe_checkpoint *checkpoint, const char *key);
const char *moe_quantization_text(const moe_checkpoint *checkpoint, const char *key);

bool moe_has_dtype(const moe_tensor *tensor, const char *dtype);
bool moe_has_shape(const moe_tensor *tensor, size_t stack, size_t rows, size_t cols);
uint64_t moe_last_dimension(const moe_tensor *tensor);
const char *moe_tensor_path(const moe_search *s, const moe_tensor *tensor);

typedef struct {
    char text[MOE_MAX_RANK * 22 + 3];
} moe_shape_text;

moe_shape_text moe_format_shape(const uint64_t *shape, size_t rank);

void moe_set_planar(moe_matrix *matrix, moe_quant_type encoding, size_t bits, size_t group,
                    moe_quant_type scale_type);

// Makes a tensor of [stack, rows, cols] a plane of the matrix. With `may_share`, it can also be one
// number for the whole stack.
bool moe_take_plane(const moe_search *s, moe_plane plane, const moe_tensor *tensor, size_t rows,
                    size_t cols, bool may_share);

// `unit` follows the expected shape in the message.
bool moe_fail_tensor_shape(const moe_search *s, const moe_tensor *tensor, size_t rows, size_t cols,
                           const char *unit);
bool moe_fail_tensor_type(const moe_search *s, const moe_tensor *tensor);
bool moe_fail_missing_tensor(const moe_search *s, const char *stem, const char *suffix);
bool moe_fail_scheme(const moe_search *s, const char *scheme);
