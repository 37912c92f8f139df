#include "text/sentencepiece.h"

#include <stdio.h>
#include <string.h>

// The numbers of the fields in sentencepiece_model.proto, and of their values.
enum { MODEL_PIECE = 1, MODEL_TRAINER, MODEL_NORMALIZER };
enum { PIECE_TEXT = 1, PIECE_SCORE, PIECE_TYPE };
enum { TRAINER_TYPE = 3, TRAINER_SUFFIX = 24, TRAINER_BOS = 41, TRAINER_EOS };
enum { NORMALIZER_RULES = 2, NORMALIZER_PREFIX, NORMALIZER_TRIMS, NORMALIZER_ESCAPES };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };
enum { UNIGRAM = 1, BPE };

enum { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_FIXED32 = 5 };

typedef struct {
    const char *at, *end;
} message;

typedef struct {
    uint64_t number;
    uint64_t value;   // of a varint
    message contents; // of any other
} field;

static size_t size_of(message m) {
    return (size_t)(m.end - m.at);
}

static bool take_varint(message *m, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64 && m->at < m->end; shift += 7) {
        uint8_t byte = (uint8_t)*m->at++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

// False at the end, and at damage, which the message then still begins with.
static bool take_field(message *m, field *f) {
    message rest = *m;
    uint64_t key, size = 0;
    *f = (field){0};
    if (!take_varint(&rest, &key))
        return false;
    uint64_t wire = key & 7;
    if (wire == WIRE_FIXED32 || wire == WIRE_FIXED64)
        size = wire == WIRE_FIXED32 ? 4 : 8;
    else if (wire > WIRE_BYTES || !take_varint(&rest, wire == WIRE_BYTES ? &size : &f->value))
        return false;
    if (size > size_of(rest))
        return false;
    f->number = key >> 3;
    f->contents = (message){rest.at, rest.at + size};
    m->at = f->contents.end;
    return true;
}

// The last field of that number; without one, a field that is empty and has the value `otherwise`.
static field find_field(message m, uint64_t number, uint64_t otherwise) {
    field found = {.value = otherwise, .contents = {m.end, m.end}};
    for (field f; take_field(&m, &f);)
        found = f.number == number ? f : found;
    return found;
}

static bool is_whole(message m) {
    for (field f; take_field(&m, &f);)
        continue;
    return m.at == m.end;
}

bool moe_is_sentencepiece(const char *bytes, size_t length) {
    enum { OPENING = 3 }; // the first piece's key and length, and then the key of its text
    return length > OPENING && bytes[0] == (MODEL_PIECE << 3 | WIRE_BYTES) &&
           bytes[2] == (PIECE_TEXT << 3 | WIRE_BYTES);
}

static bool check_settings(message trainer, message normalizer, moe_error *error) {
    uint64_t type = find_field(trainer, TRAINER_TYPE, UNIGRAM).value;
    const char *refused =
        type == UNIGRAM                                    ? "the Unigram model"
        : type != BPE                                      ? "a model of words or characters"
        : find_field(trainer, TRAINER_SUFFIX, false).value ? "treat_whitespace_as_suffix"
        : size_of(find_field(normalizer, NORMALIZER_RULES, 0).contents)
            ? "a normalization rule other than 'identity'"
        : find_field(normalizer, NORMALIZER_TRIMS, true).value    ? "remove_extra_whitespaces"
        : !find_field(normalizer, NORMALIZER_ESCAPES, true).value ? "escape_whitespaces=false"
                                                                  : NULL;
    return !refused || moe_fail(error, MOE_ERROR_UNSUPPORTED,
                                "%s is not supported; only plain SentencePiece BPE is", refused);
}

// With `legacy`, transformers hands each stretch between added tokens to SentencePiece on its own.
static moe_prepend_scheme prepend_scheme(message normalizer, const json_object *config) {
    json_object *stated = moe_json_get(config, "add_prefix_space");
    if (stated ? !json_object_get_boolean(stated)
               : !find_field(normalizer, NORMALIZER_PREFIX, true).value)
        return MOE_PREPEND_NEVER;
    return json_object_get_boolean(moe_json_get(config, "legacy")) ? MOE_PREPEND_ALWAYS
                                                                   : MOE_PREPEND_FIRST;
}

static bool is_listed(const json_object *config, int32_t id) {
    char key[16];
    snprintf(key, sizeof key, "%d", id);
    return moe_json_get(moe_json_get(config, "added_tokens_decoder"), key);
}

// SentencePiece looks for these after it has escaped the spaces.
static bool add_user_defined(moe_tokenizer *tokenizer, moe_added_token token, moe_error *error) {
    return moe_added_check(token, error) &&
           (moe_added_put(&tokenizer->added_normalized, token) || moe_fail_memory(error));
}

static bool read_piece(moe_tokenizer *tokenizer, int32_t id, message piece,
                       const json_object *config, moe_error *error) {
    message text = find_field(piece, PIECE_TEXT, 0).contents;
    message stored_score = find_field(piece, PIECE_SCORE, 0).contents;
    uint64_t type = find_field(piece, PIECE_TYPE, TYPE_NORMAL).value;
    float score = 0;
    if (!is_whole(piece) || !size_of(text))
        return moe_fail(error, MOE_ERROR_INPUT, "token %d is damaged; download the file again", id);
    if (size_of(stored_score) == sizeof score)
        memcpy(&score, stored_score.at, sizeof score);
    moe_added_token token = {text.at, size_of(text), id,
                             .special = type == TYPE_CONTROL || type == TYPE_UNKNOWN};
    if (type == TYPE_UNKNOWN)
        tokenizer->bpe.unknown = id;
    if (type == TYPE_UNUSED || (type == TYPE_CONTROL && is_listed(config, id)))
        return true;
    return moe_vocabulary_add(&tokenizer->vocabulary, id, token.text, token.length, false, error) &&
           moe_bpe_set_score(&tokenizer->bpe, (size_t)id, score, error) &&
           (!token.special || moe_tokenizer_add_token(tokenizer, token, error)) &&
           (type != TYPE_USER_DEFINED || add_user_defined(tokenizer, token, error));
}

static int32_t token_in(message trainer, uint64_t number, uint64_t otherwise, int32_t count) {
    uint64_t id = find_field(trainer, number, otherwise).value;
    return id < (uint64_t)count ? (int32_t)id : MOE_NO_TOKEN;
}

bool moe_tokenizer_read_sentencepiece(moe_tokenizer *tokenizer, const char *bytes, size_t length,
                                      const json_object *config, moe_error *error) {
    message model = {bytes, bytes + length};
    field trainer = find_field(model, MODEL_TRAINER, 0),
          normalizer = find_field(model, MODEL_NORMALIZER, 0);
    if (!is_whole(model) || !trainer.number || !normalizer.number)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "it is cut short or damaged; download the file again");
    if (!check_settings(trainer.contents, normalizer.contents, error) ||
        !moe_tokenizer_use_sentencepiece(tokenizer, prepend_scheme(normalizer.contents, config),
                                         error))
        return false;
    tokenizer->bpe.implicit_merges = true;
    int32_t count = 0;
    for (field f; take_field(&model, &f);)
        if (f.number == MODEL_PIECE && !read_piece(tokenizer, count++, f.contents, config, error))
            return false;
    tokenizer->bos = token_in(trainer.contents, TRAINER_BOS, 1, count);
    tokenizer->eos = token_in(trainer.contents, TRAINER_EOS, 2, count);
    return moe_vocabulary_index(&tokenizer->vocabulary, error);
}
