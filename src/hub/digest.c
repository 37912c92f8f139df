#include "hub/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "hub/id.h"

static bool is_sha256(const moe_hub_digest *digest) {
    return strlen(digest->expected) == MOE_SHA256_DIGITS;
}

bool moe_hub_digest_start(moe_hub_digest *digest, const char *expected, uint64_t size,
                          moe_fault *fault) {
    *digest = (moe_hub_digest){EVP_MD_CTX_new(), expected};
    if (!digest->state ||
        !EVP_DigestInit(digest->state, is_sha256(digest) ? EVP_sha256() : EVP_sha1()))
        return moe_fail_memory(fault);
    if (!is_sha256(digest)) {
        char header[32];
        snprintf(header, sizeof header, "blob %" PRIu64, size);
        moe_hub_digest_add(digest, header, strlen(header) + 1);
    }
    return true;
}

void moe_hub_digest_add(moe_hub_digest *digest, const void *bytes, size_t length) {
    EVP_DigestUpdate(digest->state, bytes, length);
}

bool moe_hub_digest_check(moe_hub_digest *digest, moe_fault *fault) {
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal(digest->state, sum, &length);
    char found[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(found + 2 * i, 3, "%02x", sum[i]);
    return strcmp(found, digest->expected) == 0 ||
           moe_fail(fault, MOE_FAULT_NETWORK,
                    "the download is damaged: its %s hash is %s, not the published %s; run the "
                    "command again",
                    is_sha256(digest) ? "SHA-256" : "git", found, digest->expected);
}

void moe_hub_digest_free(moe_hub_digest *digest) {
    EVP_MD_CTX_free(digest->state);
    digest->state = NULL;
}
