#include "image/data_url.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

// Some clients use the alphabet for URLs, or leave the padding out, and OpenSSL takes neither.
static bool decode_base64(EVP_ENCODE_CTX *decoder, const char *text, size_t length,
                          moe_buffer *file) {
    unsigned char piece[4096], *out = (unsigned char *)file->data;
    size_t digits = 0;
    int written;
    EVP_DecodeInit(decoder);
    for (size_t done = 0; done < length;) {
        int count = 0;
        for (; done < length && (size_t)count < sizeof piece; done++) {
            char next = text[done];
            if (next != '\n' && next != '\r' && next != ' ')
                piece[count++] = (unsigned char)(next == '-' ? '+' : next == '_' ? '/' : next);
        }
        if (EVP_DecodeUpdate(decoder, out, &written, piece, count) < 0)
            return false;
        digits += (size_t)count;
        out += written;
    }
    if (EVP_DecodeUpdate(decoder, out, &written, (const unsigned char *)"===", (int)(-digits % 4)) <
        0)
        return false;
    out += written;
    if (EVP_DecodeFinal(decoder, out, &written) < 0)
        return false;
    file->length = (size_t)(out + written - (unsigned char *)file->data);
    return true;
}

bool moe_read_data_url(const char *url, size_t length, moe_buffer *file, moe_error *error) {
    enum { LONGEST_START = 256, SLACK = 128 };
    const char *comma = memchr(url, ',', moe_min(length, LONGEST_START)), *text = url;
    if (comma && strncasecmp(url, "data:", 5) == 0)
        text = comma + 1;
    else if (memchr(url, ':', moe_min(length, LONGEST_START)) ||
             memchr(url, '.', moe_min(length, LONGEST_START)))
        return moe_fail(error, MOE_ERROR_INPUT,
                        "it is an address or a path, which moestream does not open; send the file "
                        "itself, as data:image/png;base64,...");
    length -= (size_t)(text - url);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    file->capacity = length / 4 * 3 + SLACK;
    if (!decoder || !(file->data = malloc(file->capacity)))
        moe_fail_memory(error);
    else if (!decode_base64(decoder, text, length, file))
        moe_fail(error, MOE_ERROR_INPUT,
                 "its data is not base64; send it as data:image/png;base64,...");
    EVP_ENCODE_CTX_free(decoder);
    return !moe_failed(error);
}
