// Hash verification: a file's contents, piece by piece, against the hash that its publisher gives.
#pragma once

// OpenSSL's newer interface cannot save a hash that is under way, as a resumed pull must.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <stdint.h>

#include "base/error.h"

enum { MOE_SHA1_DIGITS = 40, MOE_SHA256_DIGITS = 64 };

// Plain data, which may be saved and restored on the same machine.
typedef union {
    SHA256_CTX sha256;
    SHA_CTX sha1;
} moe_digest_state;

typedef struct {
    const char *expected; // its length tells a SHA-256 from a git blob id
    moe_digest_state state;
} moe_digest;

moe_digest moe_digest_start(const char *expected, uint64_t size);
void moe_digest_add(moe_digest *digest, const void *bytes, size_t length);
// A mismatch is reported as a damaged download.
bool moe_digest_check(moe_digest *digest, moe_error *error);
