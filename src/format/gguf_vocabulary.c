#include "format/gguf_vocabulary.h"

#include "format/gguf.h"
#include "text/tokenizer.h"

static const moe_gguf_value *find_strings(const moe_gguf *gguf, const char *key) {
    const moe_gguf_value *value = moe_gguf_find(gguf, key);
    return value && value->array && value->type == MOE_GGUF_STRING ? value : NULL;
}

static const moe_gguf_string *copy_strings(const moe_gguf *gguf, const moe_gguf_value *value,
                                           moe_arena *arena) {
    moe_gguf_string *strings = moe_arena_alloc(arena, value->count, sizeof *strings);
    size_t position = value->first;
    for (size_t i = 0; strings && i < value->count; i++) {
        strings[i] = moe_gguf_next_string(gguf, &position);
        if (!(strings[i].text = moe_arena_text(arena, strings[i].text, strings[i].length)))
            return NULL;
    }
    return strings;
}

static const int32_t *copy_types(const moe_gguf *gguf, size_t count, moe_arena *arena) {
    const moe_gguf_value *value = moe_gguf_find(gguf, "tokenizer.ggml.token_type");
    int32_t *types = moe_arena_alloc(arena, count, sizeof *types);
    for (size_t i = 0; types && i < count; i++) {
        double type = moe_gguf_number(gguf, value, i, MOE_GGUF_TOKEN_NORMAL);
        types[i] = type >= 0 && type <= MOE_GGUF_TOKEN_BYTE ? (int32_t)type : MOE_GGUF_TOKEN_NORMAL;
    }
    return types;
}

static const float *copy_scores(const moe_gguf *gguf, const moe_gguf_value *value, size_t count,
                                moe_arena *arena) {
    float *scores = moe_arena_alloc(arena, count, sizeof *scores);
    for (size_t i = 0; scores && i < count; i++)
        scores[i] = (float)moe_gguf_number(gguf, value, i, 0);
    return scores;
}

static int32_t token_id(const moe_gguf *gguf, const char *key, size_t token_count) {
    double id = moe_gguf_number(gguf, moe_gguf_find(gguf, key), 0, -1);
    return id >= 0 && id < (double)token_count ? (int32_t)id : -1;
}

static bool extract(const moe_gguf *gguf, moe_gguf_vocabulary *vocabulary, moe_error *error) {
    moe_arena *arena = &vocabulary->arena;
    const moe_gguf_value *tokens = find_strings(gguf, "tokenizer.ggml.tokens");
    const moe_gguf_value *merges = find_strings(gguf, "tokenizer.ggml.merges");
    if (!moe_gguf_text(gguf, "tokenizer.ggml.model", arena, &vocabulary->model) ||
        !moe_gguf_text(gguf, "tokenizer.ggml.pre", arena, &vocabulary->pre) ||
        !moe_gguf_text(gguf, "tokenizer.chat_template", arena, &vocabulary->chat_template))
        return moe_fail_memory(error);
    if (!vocabulary->model || !tokens)
        return moe_fail(error, MOE_ERROR_INPUT, "%s holds no tokenizer; give the prompt as ids",
                        gguf->path);
    size_t count = vocabulary->token_count = tokens->count;
    vocabulary->merge_count = merges ? merges->count : 0;
    if (count > MOE_MAX_TOKENS || vocabulary->merge_count > MOE_MAX_TOKENS)
        return moe_fail(error, MOE_ERROR_INPUT,
                        "%s has more tokens or merges than the limit of %d; give the prompt as ids",
                        gguf->path, MOE_MAX_TOKENS);
    vocabulary->bos = token_id(gguf, "tokenizer.ggml.bos_token_id", count);
    vocabulary->eos = token_id(gguf, "tokenizer.ggml.eos_token_id", count);
    const moe_gguf_value *add_bos = moe_gguf_find(gguf, "tokenizer.ggml.add_bos_token");
    const moe_gguf_value *add_eos = moe_gguf_find(gguf, "tokenizer.ggml.add_eos_token");
    vocabulary->add_bos_stated = add_bos;
    vocabulary->add_bos = moe_gguf_number(gguf, add_bos, 0, 0) != 0;
    vocabulary->add_eos = moe_gguf_number(gguf, add_eos, 0, 0) != 0;
    const moe_gguf_value *prefix = moe_gguf_find(gguf, "tokenizer.ggml.add_space_prefix");
    vocabulary->add_space_prefix_stated = prefix;
    vocabulary->add_space_prefix = moe_gguf_number(gguf, prefix, 0, 0) != 0;
    const moe_gguf_value *nfc = moe_gguf_find(gguf, "tokenizer.ggml.normalizer.nfc");
    vocabulary->nfc = moe_gguf_number(gguf, nfc, 0, 0) != 0;
    const moe_gguf_value *scores = moe_gguf_find(gguf, "tokenizer.ggml.scores");
    return ((vocabulary->tokens = copy_strings(gguf, tokens, arena)) &&
            (vocabulary->token_types = copy_types(gguf, count, arena)) &&
            (!scores || (vocabulary->scores = copy_scores(gguf, scores, count, arena))) &&
            (!merges || (vocabulary->merges = copy_strings(gguf, merges, arena)))) ||
           moe_fail_memory(error);
}

static bool read_from(moe_source *source, const moe_source_file *file,
                      moe_gguf_vocabulary *vocabulary, moe_error *error) {
    moe_gguf gguf;
    *vocabulary = (moe_gguf_vocabulary){0};
    bool ok = moe_gguf_read(&gguf, source, file, error) && extract(&gguf, vocabulary, error) &&
              moe_ollama_read_modelfile(source, &vocabulary->arena, &vocabulary->modelfile, error);
    moe_gguf_free(&gguf);
    if (!ok)
        moe_gguf_vocabulary_free(vocabulary);
    return ok;
}

bool moe_gguf_vocabulary_read(const moe_checkpoint *checkpoint, moe_gguf_vocabulary *vocabulary,
                              moe_error *error) {
    return read_from(checkpoint->source, checkpoint->gguf_metadata, vocabulary, error);
}

bool moe_gguf_vocabulary_load(const char *path, moe_gguf_vocabulary *vocabulary, moe_error *error) {
    const char *name;
    moe_source *source = moe_source_open_beside(path, &name, error);
    if (!source)
        return false;
    const moe_source_file *file = moe_gguf_first_part(source, name, error);
    bool ok = file && read_from(source, file, vocabulary, error);
    source->close(source);
    return ok;
}

void moe_gguf_vocabulary_free(moe_gguf_vocabulary *vocabulary) {
    moe_arena_free(&vocabulary->arena);
    *vocabulary = (moe_gguf_vocabulary){0};
}
