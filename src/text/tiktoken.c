#include "text/tiktoken.h"

#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

static bool read_line(moe_vocabulary *vocabulary, const char *line, size_t length,
                      moe_buffer *bytes, moe_error *error) {
    size_t coded = strcspn(line, " \r\n"),
           digits = coded < length ? strspn(line + coded + 1, "0123456789") : 0;
    if (!coded || coded % 4 || coded > 2 * (size_t)MOE_MAX_TOKEN_BYTES || !digits ||
        coded + 1 + digits != length)
        return false;
    moe_buffer_truncate(bytes, 0);
    moe_buffer_append(bytes, line, coded); // only for the room
    if (bytes->failed)
        return moe_fail_memory(error);
    int padded = EVP_DecodeBlock((uint8_t *)bytes->data, (const uint8_t *)line, (int)coded);
    int size = padded - (line[coded - 1] == '=') - (line[coded - 2] == '=');
    return size > 0 && moe_vocabulary_add_bytes(vocabulary, strtoll(line + coded, NULL, 10),
                                                bytes->data, (size_t)size, error);
}

bool moe_tokenizer_read_tiktoken(moe_tokenizer *tokenizer, const char *text, moe_text_span all,
                                 moe_error *error) {
    moe_vocabulary *vocabulary = &tokenizer->vocabulary;
    moe_buffer bytes = {0};
    bool ok = true;
    for (size_t at = all.start, length; ok && at < all.end; at += length + 1) {
        length = strcspn(text + at, "\r\n");
        ok = !length || read_line(vocabulary, text + at, length, &bytes, error) ||
             moe_fail(error, MOE_ERROR_INPUT,
                      "the line at byte %zu is not a token in base64 and its rank; download the "
                      "file again",
                      at);
    }
    moe_buffer_free(&bytes);
    tokenizer->bpe.implicit_merges = tokenizer->bpe.ignore_merges = true;
    return ok &&
           (vocabulary->present ||
            moe_fail(error, MOE_ERROR_INPUT, "it is empty; download the file again")) &&
           moe_vocabulary_index(vocabulary, error);
}

// Passes white space and comments first.
static bool take(const char **at, const char *word) {
    for (*at += strspn(*at, " \t\r\n"); **at == '#'; *at += strspn(*at, " \t\r\n"))
        *at += strcspn(*at, "\n");
    bool found = strncmp(*at, word, strlen(word)) == 0;
    *at += found ? strlen(word) : 0;
    return found;
}

static bool take_raw_string(const char **at, moe_buffer *value) {
    static const char *const openings[] = {"r\"\"\"", "r'''", "r\"", "r'"};
    for (size_t i = 0; i < MOE_COUNT(openings); i++) {
        if (!take(at, openings[i]))
            continue;
        const char *quote = openings[i] + 1, *end = *at;
        while (*end && strncmp(end, quote, strlen(quote)) != 0)
            end += end[0] == '\\' && end[1] ? 2 : 1;
        if (!*end)
            return false;
        moe_buffer_append(value, *at, (size_t)(end - *at));
        *at = end + strlen(quote);
        return true;
    }
    return false;
}

static bool take_raw_strings(const char **at, moe_buffer *value) {
    bool any = false;
    while (take_raw_string(at, value))
        any = true;
    return any;
}

static bool take_value(const char *at, moe_buffer *pattern) {
    if (take(&at, "\"|\".join(") || take(&at, "'|'.join(")) {
        const char *close = take(&at, "[") ? "]" : take(&at, "(") ? ")" : NULL;
        while (close && take_raw_strings(&at, pattern)) {
            bool more = take(&at, ",");
            if (take(&at, close))
                return true;
            if (!more)
                break;
            moe_buffer_text(pattern, "|");
        }
        return false;
    }
    if (take(&at, "("))
        return take_raw_strings(&at, pattern) && take(&at, ")");
    // An operator or a method after the strings would make something else of them.
    return take_raw_strings(&at, pattern) && (!*at || !strchr("+%.*", *at));
}

// Modules call it pat_str, PAT_STR, PATTERN, PRETOKENIZE_REGEX and the like.
static bool names_pattern(const char *line, const char *end) {
    for (const char *at = line; at < end && *at != '#'; at++)
        if (strncasecmp(at, "pat", 3) == 0 || strncasecmp(at, "regex", 5) == 0)
            return true;
    return false;
}

bool moe_tiktoken_find_pattern(const char *source, moe_buffer *pattern) {
    for (const char *line = source; *line; line += strcspn(line, "\n"), line += *line != 0) {
        const char *sign = line + strcspn(line, "=#\n");
        moe_buffer_truncate(pattern, 0);
        if (*sign == '=' && names_pattern(line, sign) && take_value(sign + 1, pattern) &&
            pattern->length && strstr(pattern->data, "\\p{"))
            return true;
    }
    moe_buffer_truncate(pattern, 0);
    return false;
}

bool moe_tiktoken_uses_nfc(const char *source) {
    return strstr(source, "normalize(\"NFC\"") || strstr(source, "normalize('NFC'");
}
