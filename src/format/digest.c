#include "format/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool is_sha256(const moe_digest *digest) {
    return strlen(digest->expected) == MOE_SHA256_DIGITS;
}

moe_digest moe_digest_start(const char *expected, uint64_t size) {
    moe_digest digest = {.expected = expected};
    if (is_sha256(&digest)) {
        SHA256_Init(&digest.state.sha256);
        return digest;
    }
    char header[32];
    snprintf(header, sizeof header, "blob %" PRIu64, size);
    SHA1_Init(&digest.state.sha1);
    moe_digest_add(&digest, header, strlen(header) + 1);
    return digest;
}

void moe_digest_add(moe_digest *digest, const void *bytes, size_t length) {
    if (is_sha256(digest))
        SHA256_Update(&digest->state.sha256, bytes, length);
    else
        SHA1_Update(&digest->state.sha1, bytes, length);
}

bool moe_digest_check(moe_digest *digest, moe_error *error) {
    unsigned char sum[SHA256_DIGEST_LENGTH];
    bool sha256 = is_sha256(digest);
    if (sha256)
        SHA256_Final(sum, &digest->state.sha256);
    else
        SHA1_Final(sum, &digest->state.sha1);
    char found[MOE_SHA256_DIGITS + 1];
    for (size_t i = 0; i < (sha256 ? SHA256_DIGEST_LENGTH : SHA_DIGEST_LENGTH); i++)
        snprintf(found + 2 * i, 3, "%02x", sum[i]);
    return strcmp(found, digest->expected) == 0 ||
           moe_fail(error, MOE_ERROR_NETWORK,
                    "the download is damaged: its %s hash is %s, not the published %s; run the "
                    "command again",
                    sha256 ? "SHA-256" : "git", found, digest->expected);
}
