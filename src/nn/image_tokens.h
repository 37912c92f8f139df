// Image tokens. In a sequence, each row of an image has a negative number in place of the model's
// one id for them all. It holds bits of a hash of the pixels, so whatever compares or hashes tokens
// tells images apart. And it says where images and their lines begin, so the tokens alone give
// every row's position, on any rank and after a restore.
#pragma once

#include "nn/architecture.h"

typedef enum { MOE_WITHIN_LINE, MOE_STARTS_LINE, MOE_STARTS_IMAGE } moe_image_place;

enum { MOE_IMAGE_HASH_BITS = 29 };

static inline int32_t moe_image_token(moe_image_place place, uint64_t hash) {
    return INT32_MIN +
           (int32_t)((uint64_t)place << MOE_IMAGE_HASH_BITS | hash >> (64 - MOE_IMAGE_HASH_BITS));
}

static inline bool moe_is_image_token(int32_t token) {
    return token < 0;
}

static inline moe_image_place moe_image_place_of(int32_t token) {
    return (moe_image_place)((token - INT32_MIN) >> MOE_IMAGE_HASH_BITS);
}

// The id that the model knows a token by.
static inline int32_t moe_vocabulary_id(const moe_architecture *shape, int32_t token) {
    return moe_is_image_token(token) ? (int32_t)shape->image_token : token;
}

// The index of the first image token from `start` on, or else `end`.
static inline size_t moe_next_image_token(const int32_t *tokens, size_t start, size_t end) {
    enum { STRETCH = 64 }; // which compilers test in a few vector instructions
    for (; start + STRETCH <= end; start += STRETCH) {
        int32_t signs = 0;
        for (size_t i = 0; i < STRETCH; i++)
            signs |= tokens[start + i];
        if (moe_is_image_token(signs))
            break;
    }
    while (start < end && !moe_is_image_token(tokens[start]))
        start++;
    return start;
}
