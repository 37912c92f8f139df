// Checks a file's contents, piece by piece, against the hash that the hub publishes.
#pragma once

#include <openssl/evp.h>
#include <stdint.h>

#include "base/fault.h"

typedef struct {
    EVP_MD_CTX *state;
    const char *expected;
} moe_hub_digest;

// The length of `expected` tells SHA-256 from a git blob id. Free the digest even on failure.
bool moe_hub_digest_start(moe_hub_digest *digest, const char *expected, uint64_t size,
                          moe_fault *fault);
void moe_hub_digest_add(moe_hub_digest *digest, const void *bytes, size_t length);
bool moe_hub_digest_check(moe_hub_digest *digest, moe_fault *fault);
void moe_hub_digest_free(moe_hub_digest *digest);
