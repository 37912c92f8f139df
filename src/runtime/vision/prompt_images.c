#include "runtime/vision/prompt_images.h"

#include <string.h>
#include <xxhash.h>

#include "nn/image_tokens.h"

void moe_write_image_tokens(const moe_prompt_images *images, int32_t *prompt) {
    for (size_t n = 0; n < images->count; n++) {
        const moe_prompt_image *image = &images->items[n];
        for (size_t i = 0; i < moe_grid_tokens(&image->grid); i++) {
            moe_image_place place = i % image->grid.columns ? MOE_WITHIN_LINE
                                    : i                     ? MOE_STARTS_LINE
                                                            : MOE_STARTS_IMAGE;
            prompt[image->first + i] = moe_image_token(
                place, XXH3_64bits_withSeed(image->digest, sizeof image->digest, i));
        }
    }
}

moe_prompt_image *moe_next_unencoded(const moe_prompt_images *images, size_t position) {
    for (size_t i = 0; i < images->count; i++)
        if (!images->items[i].encoded && moe_image_end(&images->items[i]) > position)
            return &images->items[i];
    return NULL;
}

void moe_release_images(moe_engine *engine, moe_prompt_images *images, size_t position) {
    for (size_t i = 0; i < images->count && moe_image_end(&images->items[i]) <= position; i++) {
        moe_loan_return(engine, &images->items[i].embeddings);
        images->items[i].encoded = false;
    }
}

bool moe_embed_tokens(const moe_engine *engine, const moe_prompt_images *images,
                      const int32_t *tokens, size_t position, size_t count, float *values,
                      moe_error *error) {
    size_t hidden = engine->model->architecture.hidden;
    const moe_prompt_image *image = images ? images->items : NULL;
    for (size_t done = 0, end; done < count; done = end) {
        end = image ? moe_next_image_token(tokens, done, count) : count;
        if (end > done) {
            if (!moe_table_read(engine->embedding, tokens + done, end - done,
                                values + done * hidden, error))
                return false;
            continue;
        }
        while (moe_image_end(image) <= position + done)
            image++;
        end = moe_min(count, moe_image_end(image) - position);
        memcpy(values + done * hidden,
               (const float *)image->embeddings.memory + (position + done - image->first) * hidden,
               (end - done) * hidden * sizeof(float));
    }
    return true;
}
