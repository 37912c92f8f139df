#include "models/fingerprint.h"

#include <string.h>
#include <xxhash.h>

enum { SAMPLE_BYTES = 256 };

static void mix(uint64_t *hash, uint64_t value) {
    *hash = XXH3_64bits_withSeed(&value, sizeof value, *hash);
}

static void mix_encoding(uint64_t *hash, const moe_stored *stored) {
    mix(hash, stored->matrix.encoding);
    mix(hash, moe_matrix_bytes(&stored->matrix));
}

static bool mix_sample(uint64_t *hash, const moe_checkpoint *checkpoint, moe_extent extent,
                       moe_error *error) {
    moe_buffer bytes = {0};
    if (moe_source_read(checkpoint->source, checkpoint->files[extent.file].source_file,
                        extent.offset, moe_min(extent.bytes, SAMPLE_BYTES), &bytes, error))
        *hash = XXH3_64bits_withSeed(bytes.data, bytes.length, *hash);
    moe_buffer_free(&bytes);
    return !moe_failed(error);
}

// The first and the last weight in the role. Training leaves none of them as it was.
static bool mix_role(uint64_t *hash, const moe_bound_model *model, moe_role role,
                     moe_error *error) {
    const moe_resident *ends[2] = {0};
    for (size_t i = 0; i < model->resident_count; i++)
        if (model->residents[i].role == role) {
            ends[1] = &model->residents[i];
            ends[0] = ends[0] ? ends[0] : ends[1];
        }
    for (size_t i = 0; i < MOE_COUNT(ends) && ends[i]; i++)
        if (!mix_sample(hash, model->checkpoint, ends[i]->stored.extent[MOE_CODES], error))
            return false;
    return true;
}

bool moe_weights_fingerprint(const moe_bound_model *model, size_t bits, uint64_t *fingerprint,
                             moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    *fingerprint = checkpoint->part.fingerprint;
    if (checkpoint->part.end) {
        if (bits)
            mix(fingerprint, bits);
        return true;
    }
    bits = bits ? bits : checkpoint->packed_bits;
    mix(fingerprint, bits);
    // Packing quantizes no vector, so those alone stand for weights that it has changed.
    for (size_t i = 0; !bits && i < model->resident_count; i++)
        mix_encoding(fingerprint, &model->residents[i].stored);
    for (size_t layer = 0; !bits && layer < model->architecture.layers; layer++)
        for (size_t m = 0; model->expert_locations[layer].count && m < MOE_EXPERT_MATRICES; m++)
            mix_encoding(fingerprint, &model->expert_locations[layer].experts->matrix[m]);
    return mix_role(fingerprint, model, MOE_ROLE_VECTOR, error) &&
           (bits || mix_role(fingerprint, model, MOE_ROLE_MATRIX, error));
}

uint64_t moe_config_fingerprint(const moe_bound_model *model) {
    uint64_t sum = 0;
    json_object_object_foreach(model->config, key, value) {
        const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);
        sum += XXH3_64bits_withSeed(text, text ? strlen(text) : 0, XXH3_64bits(key, strlen(key)));
    }
    return sum;
}
