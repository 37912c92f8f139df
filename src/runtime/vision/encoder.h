// An image's way through the vision tower. It goes a piece at a time, so that other sequences can
// step in between, and all its memory is on loan. The tower runs where the first layer does, unless
// that device declines one of its ops.
#pragma once

#include "runtime/vision/prompt_images.h"

typedef struct moe_encoder moe_encoder;

// Fails with MOE_ERROR_MEMORY if the budget has no room just now. A tower
// serves one encoder at a time.
moe_encoder *moe_encoder_open(moe_engine *engine, const moe_tower *tower, moe_prompt_image *image,
                              moe_error *error);

const moe_prompt_image *moe_encoder_image(const moe_encoder *encoder);

// Call it until the image is `encoded`.
bool moe_encoder_advance(moe_encoder *encoder, moe_error *error);

// An image that is encoded keeps its embeddings.
void moe_encoder_close(moe_encoder *encoder);
