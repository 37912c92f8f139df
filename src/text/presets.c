#include "text/presets.h"

#include <string.h>

#include "base/numbers.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(letter, number, symbol) \
    CONTRACTIONS "|[^\\r\\n\\p{L}\\p{N}]?" letter "+|" number "| ?" symbol "+[\\r\\n]*|" SPACES

static const char qwen2[] = WORDS("\\p{L}", "\\p{N}", "[^\\s\\p{L}\\p{N}]");
static const char qwen35[] = WORDS("[\\p{L}\\p{M}]", "\\p{N}", "[^\\s\\p{L}\\p{M}\\p{N}]");
static const char llama3[] = WORDS("\\p{L}", "\\p{N}{1,3}", "[^\\s\\p{L}\\p{N}]");

// These end a word where lower case turns to upper.
#define UPPER "\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}"
#define LOWER "\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}"
#define CASED_WORDS(upper, lower, ending, number, breaks)                                    \
    "[^\\r\\n\\p{L}\\p{N}]?[" upper "]*[" lower "]+" ending "|[^\\r\\n\\p{L}\\p{N}]?[" upper \
    "]+[" lower "]*" ending "|" number "| ?[^\\s\\p{L}\\p{N}]+[" breaks "]*|" SPACES

static const char o200k[] = CASED_WORDS(UPPER, LOWER, CONTRACTIONS "?", "\\p{N}{1,3}", "\\r\\n/");
static const char tekken[] = CASED_WORDS(UPPER, LOWER, "", "\\p{N}", "\\r\\n/");
static const char kimi[] = "[\\p{Han}]+|" CASED_WORDS(UPPER "&&[^\\p{Han}]", LOWER "&&[^\\p{Han}]",
                                                      CONTRACTIONS "?", "\\p{N}{1,3}", "\\r\\n");

static const char deepseek_letters[] =
    "\\s?[A-Za-z"
    "\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}\\x{1C4}-\\x{293}"
    "\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}\\x{37F}\\x{386}"
    "\\x{388}-\\x{38A}\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}\\x{3F7}-\\x{481}"
    "\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}\\x{13F8}-\\x{13FD}"
    "\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}\\x{1D6B}-\\x{1D77}"
    "\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}\\x{1F20}-\\x{1F45}"
    "\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}\\x{1F5F}-\\x{1F7D}"
    "\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}\\x{1FC6}-\\x{1FCC}"
    "\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}\\x{1FF2}-\\x{1FF4}"
    "\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}\\x{2119}-\\x{211D}"
    "\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}\\x{2139}"
    "\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}\\x{2C00}-\\x{2C7B}"
    "\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}\\x{A640}-\\x{A66D}"
    "\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}\\x{A78B}-\\x{A78E}"
    "\\x{AB70}-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}\\x{FF21}-\\x{FF3A}"
    "\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}"
    "\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}\\x{1E900}-\\x{1E943}"
    "]+";
static const char deepseek_symbols[] =
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+";
static const char deepseek_scripts[] = "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+";
static const char deepseek3_scripts[] = "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+";
static const char deepseek3_words[] =
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES;

static const moe_preset sentencepiece = {
    .sentencepiece = true, .add_bos = true, .prepend_space = true, .scored = true};

static const moe_preset presets[] = {
    {.names = {"gemma4"}, .sentencepiece = true, .add_bos = true},
    {.names = {"gpt-2", "phi-2", "granite-docling"}, .use_regex = true},
    {.names = {"olmo", "mpt"}, .use_regex = true, .nfc = true},
    {.names = {"refact", "starcoder", "smollm", "codeshell"}, .digits = true, .use_regex = true},
    {.names = {"command-r"}, .digits = true, .use_regex = true, .nfc = true},
    {.names = {"falcon"}, .punctuation = true, .use_regex = true, .digit_triples = true},
    {.names = {"qwen2", "deepseek-r1-qwen", "hunyuan"}, .splits = {qwen2}, .nfc = true},
    {.names = {"qwen35"}, .splits = {qwen35}, .nfc = true},
    {.names = {"stablelm2"}, .splits = {qwen2}},
    {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .splits = {llama3}},
    {.names = {"glm4", "glm5"}, .splits = {llama3}, .ignore_merges = true},
    {.names = {"gpt-4o", "llama4", "inkling2"}, .splits = {o200k}, .ignore_merges = true},
    {.names = {"minimax-m2"}, .splits = {o200k}, .nfc = true},
    {.names = {"tekken", "pixtral"}, .splits = {tekken}, .ignore_merges = true, .add_bos = true},
    {.names = {"kimi-k2"}, .splits = {kimi}, .ignore_merges = true},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"},
     .splits = {llama3},
     .ignore_merges = true,
     .add_bos = true},
    {.names = {"deepseek-llm"},
     .splits = {"[\\r\\n]", deepseek_letters, deepseek_symbols, "\\s+$", deepseek_scripts},
     .digits = true},
    {.names = {"deepseek-coder"},
     .splits = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", deepseek_scripts},
     .digits = true},
    {.names = {"deepseek-v3", "joyai-llm", "hunyuan-dense", "hy_v4"},
     .splits = {"\\p{N}{1,3}", deepseek3_scripts, deepseek3_words}},
};

static const moe_preset *find_preset(const char *name) {
    for (size_t i = 0; name && i < MOE_COUNT(presets); i++)
        for (const char *const *known = presets[i].names; *known; known++)
            if (strcmp(*known, name) == 0)
                return &presets[i];
    return NULL;
}

// The converter names a pre-tokenizer by how it splits one sample text, which cannot tell Granite
// 3.1's from Refact's. But Granite's has no digit step, and so differs on "\n\n1.".
static const char *byte_level_name(const moe_gguf_vocabulary *gguf) {
    if (strcmp(gguf->pre, "refact") == 0)
        for (size_t id = 0; id < gguf->token_count; id++)
            if (strcmp(gguf->tokens[id].text, "<|start_of_role|>") == 0)
                return "gpt-2";
    return gguf->pre;
}

const moe_preset *moe_preset_of_gguf(const moe_gguf_vocabulary *gguf, moe_error *error) {
    if (strcmp(gguf->model, "gemma4") == 0)
        return find_preset("gemma4");
    const moe_preset *preset = gguf->pre ? find_preset(byte_level_name(gguf)) : NULL;
    if (strcmp(gguf->model, "llama") == 0)
        return preset && preset->sentencepiece ? preset : &sentencepiece;
    if (strcmp(gguf->model, "gpt2") != 0)
        moe_error_record(error, MOE_ERROR_UNSUPPORTED,
                         "the tokenizer model '%.64s' is not supported; only byte-level and "
                         "SentencePiece-style BPE are",
                         gguf->model);
    else if (!gguf->pre)
        moe_error_record(error, MOE_ERROR_UNSUPPORTED,
                         "tokenizer.ggml.pre is missing; use a newer conversion of the model");
    else if (!preset)
        moe_error_record(error, MOE_ERROR_UNSUPPORTED,
                         "the pre-tokenizer '%.64s' is not supported; use the model's safetensors "
                         "release, whose tokenizer.json spells it out",
                         gguf->pre);
    return moe_failed(error) ? NULL : preset;
}

const moe_preset *moe_preset_of_folder(const char *tokenizer_class, const char *model_type) {
    // How a class or a model type begins, and its preset. The first that fits counts.
    static const char *const beginnings[][2] = {
        {"GPT2Tokenizer", "gpt-2"}, {"Qwen2Tokenizer", "qwen2"},
        {"QWenTokenizer", "qwen2"}, {"Qwen3_5", "qwen35"},
        {"Qwen4", "qwen35"},        {"HYTokenizer", "hunyuan"},
        {"qwen3_5", "qwen35"},      {"qwen4", "qwen35"},
        {"kimi", "kimi-k2"},        {"TikTokenTokenizer", "kimi-k2"},
    };
    const char *names[] = {tokenizer_class, model_type};
    for (size_t i = 0; i < MOE_COUNT(beginnings); i++)
        for (size_t k = 0; k < MOE_COUNT(names); k++)
            if (names[k] && moe_name_starts(names[k], beginnings[i][0]))
                return find_preset(beginnings[i][1]);
    return NULL;
}

static bool add_split(moe_splitter *splitter, const char *source, moe_error *error) {
    return moe_splitter_add_split(splitter, source, strlen(source), MOE_SYNTAX_ONIGURUMA,
                                  MOE_SPLIT_ISOLATED, false, error);
}

bool moe_tokenizer_use_preset(moe_tokenizer *tokenizer, const moe_preset *p, moe_error *error) {
    tokenizer->normalizer = (moe_normalizer){.decompose = p->nfc, .compose = p->nfc};
    tokenizer->bpe.ignore_merges = p->ignore_merges;
    moe_splitter *splitter = &tokenizer->splitter;
    for (size_t i = 0; i < MOE_COUNT(p->splits) && p->splits[i]; i++)
        if (!add_split(splitter, p->splits[i], error))
            return false;
    return (!p->punctuation ||
            moe_splitter_add_punctuation(splitter, MOE_SPLIT_CONTIGUOUS, error)) &&
           (!p->digits || moe_splitter_add_digits(splitter, true, error)) &&
           moe_splitter_add_byte_level(splitter, false, p->use_regex, error) &&
           (!p->digit_triples || (moe_splitter_add_digits(splitter, false, error) &&
                                  add_split(splitter, "[0-9]{3}", error))) &&
           moe_tokenizer_finish_pipeline(tokenizer, error);
}
