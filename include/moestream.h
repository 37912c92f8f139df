// moestream: runs Mixture-of-Experts language models that are larger than memory.
//
// Open a model, load it within a budget, and generate in a session; docs/library.md walks through
// it. The library never prints or exits. A function that can fail returns false or NULL and fills
// in the moe_error, which may be NULL. Once a model is loaded, any number of threads may use it,
// each session from one thread at a time; requests that overlap run as one batch.
//
// Structs that you fill in begin with their `size`, which guards against a header of another
// release, and zero in any other field asks for the default.
#ifndef MOESTREAM_H
#define MOESTREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "moestream/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOE_API __attribute__((visibility("default")))

MOE_API const char *moe_version(void);

// Releases the arrays and strings that functions below return as "to free".
MOE_API void moe_free(void *memory);

// Reads 2.5G, 2.5GiB, 2.5gb, 2560M or a count of bytes. Every unit is a power of 1024.
MOE_API bool moe_parse_size(const char *text, size_t *bytes);

// Writes such a size, rounded up, and returns `text`.
MOE_API const char *moe_format_size(size_t bytes, char text[24]);

// For callers that read JSON with json-c, as the library does. Rewrites the text in place, keeping
// its length, so that a byte order mark and every escaped surrogate pair are read rightly. Fails if
// it has so many values that json-c would need too much memory. `name` is for the message.
MOE_API bool moe_prepare_json(char *text, size_t length, const char *name, moe_error *error);

// ---- Models ----

typedef struct moe_model moe_model;

// What will be asked of the model, and so how much of it must be there or be downloaded.
typedef enum {
    MOE_FOR_TEXT,     // the tokenizer and the chat template
    MOE_FOR_PLANNING, // the headers of the weights; nothing is stored
    MOE_FOR_RUNNING,
} moe_purpose;

// `name` is a checkpoint folder, a packed folder, a .gguf file, a hub id or address, or a name that
// moe_list_models gives. Checks every tensor's name and shape, and reads no weights.
MOE_API moe_model *moe_model_open(const char *name, moe_purpose purpose, const moe_watcher *watcher,
                                  moe_error *error);
// The folder or file on this machine; NULL for a model that is read from the hub.
MOE_API const char *moe_model_path(const moe_model *model);

typedef struct {
    char digest[65];      // of the config, the tokenizer, the templates and a sample of the weights
    const char *format;   // "safetensors", "gguf" or "packed"
    char weight_type[32]; // that most parameters are stored in, such as "Q4_K"
    uint64_t parameters, bytes;
    const char *family;
    size_t layers, hidden, trained_context;
    bool embeds;               // its files name a pooling
    bool takes_tools, reasons; // in a chat
    bool takes_images;
} moe_model_info;

// Not for a model that is open only for text. The result is to free.
MOE_API moe_model_info *moe_model_describe(moe_model *model, moe_error *error);

// Free its sessions first.
MOE_API void moe_model_close(moe_model *model);

// ---- Text ----

enum {
    MOE_ADD_SPECIAL = 1, // add what the tokenizer puts around a raw prompt, such as BOS
};

// The ids of UTF-8 text, to free.
MOE_API int32_t *moe_tokenize(moe_model *model, const char *text, size_t length, unsigned flags,
                              size_t *count, moe_error *error);

// The text of some ids, to free, with U+FFFD for bytes that are not UTF-8. `length` may be NULL.
// A SentencePiece tokenizer puts a space before a text, and this takes it off again.
MOE_API char *moe_detokenize(moe_model *model, const int32_t *ids, size_t count, size_t *length,
                             moe_error *error);

// The bytes of one token, which may be part of a character; no zero byte follows. They last as long
// as the model. A token that the tokenizer lacks has none.
MOE_API const char *moe_token_bytes(moe_model *model, int32_t token, size_t *length);

// Takes the Jinja template in a file in place of the model's own. Call it straight after opening.
MOE_API bool moe_use_chat_template(moe_model *model, const char *path, moe_error *error);

// False only if the model has no template at all; a damaged one fails when it is used.
MOE_API bool moe_has_chat_template(moe_model *model);

// The prompt, to free, for an OpenAI-style JSON body with `messages` and perhaps `tools` and
// `chat_template_kwargs`. `length` may be NULL.
MOE_API char *moe_render_chat(moe_model *model, const char *request, size_t request_length,
                              size_t *length, moe_error *error);

// ---- Images ----

// An image is a PNG, JPEG or WebP file. It reaches the model through a turn, as a data URL.
enum { MOE_MAX_IMAGE_BYTES = 50 << 20, MOE_MAX_IMAGE_PIXELS = 120000000 };

// Larger images are scaled down to so many tokens. Default: 2048. Call it straight after opening.
MOE_API void moe_limit_image_tokens(moe_model *model, size_t most);

// ---- Chat ----

// One turn of a chat: the prompt for a conversation, the rules that its reply must keep, and the
// reader that splits the reply into reasoning, content and tool calls. It serves one request, from
// one thread at a time; different turns may be used at once.
typedef struct moe_turn moe_turn;

// `request` is an OpenAI-style JSON body: `messages`, and perhaps `tools`, `tool_choice`,
// `parallel_tool_calls`, `response_format`, `chat_template_kwargs`, `continue_final_message`,
// `stream_arguments`, and `reasoning_effort` or another control of reasoning that
// docs/chat-templates.md lists. Other members are ignored. A bad one fails with MOE_ERROR_ARGUMENT.
// A message's parts may be images: {"type": "image_url", "image_url": {"url": "data:..."}}.
MOE_API moe_turn *moe_turn_new(moe_model *model, const char *request, size_t request_length,
                               moe_error *error);
// For a prompt of your own: the whole reply is content. Only `response_format` is read, and
// `images`, a list of data URLs, for each of which the prompt has the model's image token.
MOE_API moe_turn *moe_turn_new_raw(moe_model *model, const char *request, size_t request_length,
                                   moe_error *error);
// Not before its request has ended, and before the model is closed.
MOE_API void moe_turn_free(moe_turn *turn);

// The bytes that a turn keeps to hold its reply to a schema, and the most that making them takes.
MOE_API size_t moe_turn_grammar_bytes(const moe_turn *turn);
enum { MOE_MAX_GRAMMAR_BYTES = 10 << 20 };

// The prompt's ids, which last as long as the turn. A raw turn has none.
MOE_API const int32_t *moe_turn_prompt(const moe_turn *turn, size_t *count);

// Takes a token and its text, as an event or `on_token` gives them: every one, in order, and the
// text that was held back to the end with a token of -1.
MOE_API bool moe_turn_feed(moe_turn *turn, int32_t token, const char *text, size_t length,
                           moe_error *error);

// Ends the reply, which releases its last deltas. Returns the assistant's message as JSON, with
// `role`, `content` (null if there are only calls) and perhaps `reasoning_content` and
// `tool_calls`. It lasts as long as the turn.
MOE_API const char *moe_turn_end(moe_turn *turn, moe_error *error);

typedef enum {
    MOE_DELTA_CONTENT,
    MOE_DELTA_REASONING,
    MOE_DELTA_TOOL_CALL, // comes whole; one that is malformed or cut off comes as content
    // Only with `stream_arguments`: the next piece of a call's arguments. They add up to the text
    // of the MOE_DELTA_TOOL_CALL that follows, or, if a long call breaks off, to no JSON and none
    // does.
    MOE_DELTA_ARGUMENTS,
} moe_delta_kind;

typedef struct {
    moe_delta_kind kind;
    const char *text; // whole characters, or a call's arguments as a JSON object; a zero follows
    size_t text_length;
    size_t index; // of a call among the reply's, which has an id and a name too
    const char *id, *name;
} moe_turn_delta;

// The next piece of the reply, or NULL until more is fed. Valid until the turn's next call.
MOE_API const moe_turn_delta *moe_turn_next(moe_turn *turn);

// ---- Clusters ----

// One process of an MPI job whose ranks share a model's layers. Rank 0 names the cluster in its
// moe_options and uses the model as ever; each of the others calls moe_model_follow.
typedef struct moe_cluster moe_cluster;

typedef struct {
    size_t size;
    double timeout; // seconds of silence after which a rank is lost. Default: 30
    // Called once, from another thread, when another rank is lost or has failed; every call on the
    // cluster then fails with the same error. `speaker` is true on the rank that should report it.
    void (*on_lost)(void *user, const moe_error *error, bool speaker);
    void *user;
} moe_cluster_options;

// Loads and starts MPI, which a process can do only once. `options` may be NULL.
MOE_API moe_cluster *moe_cluster_join(const moe_cluster_options *options, moe_error *error);
// Waits for the other ranks to leave. Close the model first.
MOE_API void moe_cluster_leave(moe_cluster *cluster);
MOE_API size_t moe_cluster_rank(const moe_cluster *cluster);

// ---- Memory ----

typedef struct {
    size_t size;
    size_t memory;          // ceiling for the whole process. Default: most of what is free
    size_t reserve;         // of that, what the caller will allocate after loading
    size_t vram;            // ceiling for GPU memory, the context included
    size_t expert_cache;    // the most routed experts in RAM
    size_t vram_experts;    // and on the GPU
    size_t gpu_layers;      // Default: as many as fit
    size_t streamed_layers; // whose dense weights are read in every step. Default: as few as can be
    size_t context;         // Default: the model's own, or the most that the budget allows
    size_t chunk;           // tokens in a prefill step
    size_t threads;         // Default: one for each core
    size_t prompt_tokens;   // a prompt to plan for: it will fit, and no scratch is kept for longer
    size_t parallel;        // the most requests that run at once; more wait their turn. Default: 1
    const char *precision;  // "fast" or "f32"
    const char *device;     // "auto", "cpu", "cuda" or "vulkan"
    const char *io;         // "auto", "uring", "pread" or "buffered"
    const char *isa;        // "auto", "scalar", "avx2", "avxvnni", "avx512", "amx" or "neon"
    // "off", "ram", or "disk" for both. Default: "disk" given either of the next two, else "off".
    const char *prompt_cache;
    const char *cache_dir; // Default: ~/.cache/moestream/prompts
    size_t cache_size;     // of that folder. Default: 10 GiB
    bool no_look_ahead;    // never read an expert on a guess
    bool preload;          // read every expert while loading, or fail if they do not fit
    const char *draft;     // "auto", "off", "mtp" for the model's own head, or "lookup"
    size_t draft_tokens;   // in a step, 31 at most. Default: as many as pay, up to 7
    moe_cluster *cluster;  // a failure to plan or load ends it
    const char *split;     // each rank's layers, such as "0-13,14-26". Default: by memory and speed
    const char *cpu_experts; // of a GPU's misses, the CPU runs: "auto", "off" or "all" that it can
    // Of `reserve`, the most for the tokens and text of all replies, which a session holds until
    // its next request. A reply waits until it can claim its part. One that alone reaches three
    // quarters of it ends with "length". Default: no limit.
    size_t reply_memory;
    // Multiplies the trained context by this, as YaRN in the config's rope_scaling would. It
    // changes every logit, also those of short prompts.
    float yarn;
    const char *const *mirrors; // copies of the model on other drives, to read from too; 7 at most
    size_t mirror_count;
    size_t kv_bits; // of cached keys and values: 16, or 8 for about half the state
    // Called when loading, or a reply's state, lacks memory that other models may hold. Returning
    // true tries again, and false fails. While loading it may unload a model; for a reply it runs
    // on the model's own thread, and should only wait a moment for another thread to do that.
    bool (*on_shortage)(void *user);
    void *user;
    bool no_forecast; // moe_model_plan times nothing
} moe_options;

// For a program that reads a prompt of any size: fails if the budget has no room to render and
// tokenize this much, and else makes that room until the next step. Call it whenever the text has
// grown by half. Until a model is loaded the budget is that of `options`; `model` may be NULL.
MOE_API bool moe_admit_text(moe_model *model, const moe_options *options, const char *name,
                            const char *text, size_t length, moe_error *error);

// Likewise checks an image file, as a turn would, and returns its tokens, or 0. With `file` NULL it
// only checks for room to read `length` bytes of one, and then returns 1.
MOE_API size_t moe_admit_image(moe_model *model, const moe_options *options, const char *name,
                               const void *file, size_t length, moe_error *error);

// For a passing need of your own, such as opening another model: the loaded models give up cached
// experts for these bytes, or for half of what they can spare. Returns how many, to be handed back.
MOE_API size_t moe_borrow_memory(size_t bytes);
MOE_API void moe_return_memory(size_t borrowed);

// The use of one kind of memory, in bytes.
typedef struct {
    const char *processor; // the instruction set, or the GPU's name
    size_t first_layer, layers;
    size_t budget, least; // `least` is the smallest budget that works
    size_t process;       // the program, the tokenizer and the GPU's context
    size_t weights;       // all but the routed experts and the embedding
    size_t scratch;
    size_t prompt_cache;
    size_t cache; // shared by experts and state, which takes its part only as it grows
    size_t cached_experts;
    size_t state_per_token, state_fixed;
    bool draft_head;     // the model's draft head runs here, and is counted above
    size_t head_experts; // which the cache may hold besides the model's
    // Of a GPU that shares the machine's memory. All of the above is then part of RAM's `process`,
    // and the GPU reads the experts in RAM.
    bool shared;
} moe_memory_use;

// What to expect of one request at one length of its context, without drafts. Routing is taken to
// be uniform, a cache's worst case.
typedef struct {
    size_t tokens;
    size_t cached_experts, vram_experts; // beside the state of so many tokens
    double hit_rate, decode_tok_s;
    double first_token_s; // after a prompt of that length, on a model that was just loaded
} moe_forecast;

typedef struct {
    const char *family;
    size_t layers, vocabulary, hidden;
    size_t experts, expert_bytes;           // routed, in the whole model
    size_t streamed_layers, streamed_bytes; // dense weights that every step reads from disk
    size_t context, chunk, threads;
    const char *io; // the way of reading that is in use; NULL before loading
    const moe_memory_use *ram;
    const moe_memory_use *vram; // NULL without a GPU

    // Only moe_model_plan fills in these. Rates are per second, and the last three are those of the
    // first of the `forecasts`.
    double disk_rate, memory_rate, int8_rate;
    double hit_rate, decode_tok_s, prefill_tok_s;
    // A token passes all the dense weights, and its picks of the experts. Unless `pack_bits` is 0,
    // packing at that width would help, by shrinking the dense weights to `packed_dense_bytes`.
    size_t dense_bytes, routed_bytes, pack_bits, packed_dense_bytes;

    // In a cluster, or planned with a `split`, the memory above is rank 0's. Otherwise both are 0.
    size_t ranks;
    size_t hop_bytes; // that each token sends from one rank to the next

    size_t trained_context; // the longest that the model is made for, with any YaRN
    size_t yarn_base; // the length that moe_options.yarn multiplies; 0 if the model takes none
    // What gives a longer context, and whether the model, the budget or the option limits this one.
    // It is a clause that can follow "shorten it, or".
    const char *context_advice;

    // Some families' norms multiply by 1 + w, and a converter may or may not have added that 1.
    // The ground says how it was decided; it is NULL for a model with no such question.
    bool norms_shifted;
    const char *norms_ground;
    // Why layers that might fit the GPU run on the CPU, as a clause; NULL if there are none.
    const char *device_note;

    // Of moe_model_plan, outside a cluster: at 512 tokens or moe_options.prompt_tokens, at 16,000,
    // and at the full context, as far as these ascend.
    const moe_forecast *forecasts;
    size_t forecast_count;
} moe_plan;

// Where the memory would go, and the speed to expect. Valid until the model is planned or loaded
// again. `options` may be NULL, here and below.
MOE_API const moe_plan *moe_model_plan(moe_model *model, const moe_options *options,
                                       moe_error *error);

// Reads what stays resident. A budget that is too small is refused with the least that works.
// Models that are loaded together share one budget, the least that any of them was given. Each
// gets the layout and the context that it would get alone, or is refused.
MOE_API const moe_plan *moe_model_load(moe_model *model, const moe_options *options,
                                       const moe_watcher *watcher, moe_error *error);

// Gives back all that loading took. The model stays open, and may be loaded again unless it is a
// cluster's. Free its sessions first.
MOE_API void moe_model_unload(moe_model *model);

// One rank's part of a plan.
typedef struct {
    const char *host; // empty without a cluster
    size_t first_layer, layers, threads;
    size_t experts, expert_bytes;
    size_t streamed_layers, streamed_bytes;
    const moe_memory_use *ram, *vram;
    double decode_tok_s, prefill_tok_s; // of its layers alone
} moe_rank_share;

// Valid as long as the plan. NULL beyond its `ranks`.
MOE_API const moe_rank_share *moe_model_share(const moe_model *model, size_t rank);

// On every rank but 0: opens the model, plans and loads this rank's layers when rank 0 does, and
// runs them. Returns when rank 0 closes a model that it has loaded, or leaves.
MOE_API bool moe_model_follow(const char *name, const moe_options *options, moe_error *error);

// ---- Running ----

// The state of one conversation. A request hands over its whole token list, and the session runs
// only what it has not run already.
typedef struct moe_session moe_session;

MOE_API moe_session *moe_session_new(moe_model *model, moe_error *error);
MOE_API void moe_session_free(moe_session *session);

// Unlike the other structs, this takes every value as it stands: start from moe_model_sampling.
typedef struct {
    size_t size;
    float temperature; // 0 takes the likeliest token
    size_t top_k;      // 0 for all
    float top_p, min_p;
    float repetition_penalty;                  // on tokens of the prompt and reply; 1 for none
    float presence_penalty, frequency_penalty; // on tokens of the reply
    uint64_t seed;
    size_t penalty_window; // the latest tokens that the penalties count; 0 for all
    bool temperature_last; // apply it after top-p and min-p, as llama.cpp does
} moe_sampling;

// Fills in the model's own defaults and a fresh seed, if `sampling->size` is right.
MOE_API void moe_model_sampling(const moe_model *model, moe_sampling *sampling);

typedef struct {
    size_t size;
    const int32_t *prompt;
    size_t prompt_count;
    size_t max_tokens;            // Default: as many as the context holds
    const moe_sampling *sampling; // Default: the model's
    const char *const *stop;      // strings that end the reply (a turn's answer), and are left out
    size_t stop_count;
    bool ignore_eos;
    bool logprobs;              // give each token's, as the model has it before any sampling rule
    size_t top_logprobs;        // and those of so many of the likeliest tokens, 20 at most
    moe_turn *turn;             // holds the reply to its rules; without a `prompt`, gives its own
    const int32_t *stop_tokens; // end the reply as the model's own do, even with `ignore_eos`
    size_t stop_token_count;
    const int32_t *bias_tokens; // the logit of each gets its bias added, before any sampling rule
    const float *biases;
    size_t bias_count;
    size_t kept_per_token;    // bytes that the caller keeps beside the text, for `reply_memory`
    bool skip_special_tokens; // they add no text, unless the turn needs them to read the reply

    // The rest is for moe_generate alone.
    // Receives each token with the text that became certain with it, which is whole characters or
    // empty; text held back to the end comes with a token of -1. Returning false cancels.
    bool (*on_token)(void *user, int32_t token, const char *text, size_t length);
    void *user;
    moe_watcher watcher;
} moe_request;

// The cost of a prefill, or of the decoding after it. Times are in seconds.
typedef struct {
    size_t tokens;
    double seconds;
    double io_wait, expert_time, head_time, layer_time; // the rest of `seconds` is sampling
    uint64_t bytes_read;
    // Each expert that a step picks in a layer counts once. A miss is read from disk.
    uint64_t expert_hits, expert_misses, vram_hits;
    uint64_t guesses, good_guesses; // of look-ahead
    double disk_time;               // that a read was under way, beside whatever else was done
    uint64_t cpu_experts; // of layers on the GPU, those that the CPU ran in place of an upload
} moe_cost;

typedef struct {
    size_t prompt_tokens, cached_tokens, generated_tokens;
    const moe_cost *load, *prefill, *decode;
    size_t peak_memory_bytes; // of the process so far
    const char *cache_note;   // why a prompt cache entry was not used or not stored, or NULL
    size_t drafted, accepted; // tokens that were guessed and checked, and those that were right
    const char *drive_note;   // why a copy of the model is no longer read, said once; or NULL
    size_t encoded_images;    // that the vision tower ran on; one in the cached tokens needs no run
    double image_seconds;     // that this took, of the prefill's
} moe_stats;

typedef struct {
    const char *text; // empty for a model without a tokenizer
    size_t text_length;
    const int32_t *ids; // a stop token is the last of them, and adds no text
    size_t count;
    const char *finish_reason; // "stop", "length" or "cancelled"
    const char *stop;          // the stop string that ended it, or NULL
    const moe_stats *stats;
} moe_completion;

// The result is the session's, and valid until its next call.
MOE_API const moe_completion *moe_generate(moe_session *session, const moe_request *request,
                                           moe_error *error);

typedef enum {
    MOE_EVENT_NONE, // the time ran out
    MOE_EVENT_PROGRESS,
    MOE_EVENT_TOKEN,
    MOE_EVENT_END,
} moe_event_kind;

typedef struct {
    int32_t token;
    float logprob;
} moe_logprob;

typedef struct {
    moe_event_kind kind;
    size_t prompt_tokens, cached_tokens, prefilled_tokens; // the cached count as prefilled
    int32_t token;
    const char *text; // what became certain with the token, or at the end, what was held back
    size_t text_length;
    float logprob;
    const moe_logprob *top_logprobs; // likeliest first
    size_t top_count;
    const moe_completion *completion; // at the end
} moe_event;

// moe_generate in parts, for a caller with other things to do. The request is copied, and runs
// whether or not its events are fetched. Starting another, or freeing the session, cancels it.
MOE_API bool moe_start(moe_session *session, const moe_request *request, moe_error *error);
// Waits up to `timeout` seconds, or if that is negative, without limit. The event is valid until
// the session's next call. NULL if the request failed.
MOE_API const moe_event *moe_next(moe_session *session, double timeout, moe_error *error);
// The end follows within one layer's time, or one step's if other requests have most of its rows.
// The session keeps the prefill steps and spans that it finished.
MOE_API void moe_cancel(moe_session *session);

enum { MOE_IN_RAM = 1, MOE_IN_VRAM = 2 };

typedef struct {
    const moe_cost *total; // since the model was opened, without a count of tokens
    size_t running, waiting;
    size_t memory_bytes, peak_memory_bytes; // of the process
    size_t ram_state_bytes, vram_state_bytes;
    size_t prompt_cache_bytes; // in RAM
    size_t experts_per_layer;
    const uint8_t *experts; // [layers, experts_per_layer] of MOE_IN_RAM | MOE_IN_VRAM
} moe_activity;

// A snapshot of a loaded model, to free. It never waits for a step.
MOE_API moe_activity *moe_model_activity(moe_model *model, moe_error *error);

typedef struct {
    size_t size;
    const int32_t *ids;
    size_t count;
    // Receives the logits that follow each token, in order. Returning false cancels.
    bool (*on_logits)(void *user, size_t position, const float *logits, size_t vocabulary);
    // Likewise each token's final hidden state, which is the head's input.
    bool (*on_hidden)(void *user, size_t position, const float *hidden, size_t width);
    void *user;
    moe_watcher watcher;
} moe_score_request;

typedef struct {
    double perplexity; // of the tokens after the first; NaN if there are none
    const char *logits_sha256, *hidden_sha256, *state_sha256;
    const moe_stats *stats;
} moe_score_result;

// Starts the session afresh. The result is valid until its next call.
MOE_API const moe_score_result *moe_score(moe_session *session, const moe_score_request *request,
                                          moe_error *error);

// The embedding of a text, to free: the plan's `hidden` numbers, pooled and perhaps normalized as
// the model's files say. Starts the session afresh.
MOE_API float *moe_embed(moe_session *session, const int32_t *ids, size_t count,
                         const moe_watcher *watcher, moe_error *error);

typedef struct {
    bool passed; // both figures are within their limits
    // Cross-entropy in bits per byte: of plain English, and of a list that the text gives twice.
    double prose, repeat, prose_limit, repeat_limit;
    bool as_reply; // the figures are of the text as a chat's reply, where it did better than bare
    const char *text;
} moe_check_result;

// Scores a short built-in text, to tell a model that works from one that is damaged or misread.
// Starts the session afresh. The result is valid until its next call.
MOE_API const moe_check_result *moe_check(moe_session *session, const moe_watcher *watcher,
                                          moe_error *error);

typedef struct {
    const moe_plan *plan; // with this machine's rates
    const moe_stats *stats;
    double prefill_ceiling, decode_ceiling; // tokens a second, on the CPU
} moe_bench_result;

// Measures the machine, loads the model, and times a prompt of random tokens and a sampled reply.
// The result is valid until the model is closed.
MOE_API const moe_bench_result *moe_model_bench(moe_model *model, const moe_options *options,
                                                size_t prompt_tokens, size_t reply_tokens,
                                                const moe_watcher *watcher, moe_error *error);

// ---- This machine ----

typedef struct {
    const char *name;
    const char *device; // for moe_options.device
    const char *note;   // why "auto" would not take it, or NULL
    size_t available;   // bytes of its memory
    bool shares_memory; // that is the machine's
} moe_gpu;

typedef struct {
    const char *isa;
    size_t cores, core_limit; // a limit is a cgroup's, and 0 where there is none
    size_t memory, memory_available, memory_limit;
    const char *huge_pages;        // "on", "off" or "absent"
    double memory_rate, int8_rate; // bytes and multiply-adds a second

    const char *path, *medium; // "disk", "network" or "memory"
    uint64_t disk_free;
    const char *io; // "io_uring" or "pread", which are direct; "buffered"; or NULL, with a note
    const char *disk_note;
    double disk_rate;
    bool uring_forbidden;
    bool compressed; // the file system has compressed a file there, which is then not read directly

    const char *gpu; // its name, or NULL, with a note
    const char *gpu_note;
    size_t vram_available;
    bool gpu_driver; // NVIDIA's is loaded

    const char *const *advice; // what would make it faster, the greatest gain first
    size_t advice_count;

    const moe_gpu *gpus; // all that were found, in the order in which "auto" tries them
    size_t gpu_count;
} moe_checkup;

// Measures the machine for a few seconds. The disk is that of `path`, or for NULL that of the hub's
// cache; without a large file there, one of 128 MiB is written and removed. The result is to free.
MOE_API moe_checkup *moe_examine_machine(const char *path, moe_error *error);

// ---- The prompt cache on disk ----

// The entries that one model left.
typedef struct {
    const char *folder;
    const char *model; // its path; empty for entries that are damaged or do not say
    size_t entries;
    uint64_t bytes;
    int64_t last_used; // seconds since 1970
} moe_cached_model;

// `cache_dir` is as in moe_options. The most recently used model comes first.
typedef void moe_cached_model_visitor(void *user, const moe_cached_model *cached);
MOE_API bool moe_prompt_cache_list(const char *cache_dir, moe_cached_model_visitor *visit,
                                   void *user, moe_error *error);
// Deletes every entry, and no other file. Processes that are running keep their RAM tier.
MOE_API bool moe_prompt_cache_clear(const char *cache_dir, uint64_t *bytes_freed, moe_error *error);

// ---- Packed models ----

typedef struct {
    size_t size;
    const char *output; // a new or empty folder. Default for a pull: among the pulled models
    size_t bits;        // quantize float and FP8 weights. Default: change nothing
    moe_watcher watcher;
    const char *layers; // only these, such as "0-13"
    // With a cluster in them, every rank makes the call, and writes the layers that it would run.
    const moe_options *options;
    // Hears, with the watcher's `user`, of each config, tokenizer or template in the folder that
    // differs from the source's. Such a file is kept.
    void (*on_kept)(void *user, const char *path);
} moe_packing;

// Both resume where they were interrupted, and repair what is damaged. A pull returns its folder,
// to free.
MOE_API bool moe_model_pack(const char *name, const moe_packing *packing, moe_error *error);
MOE_API char *moe_model_pull(const char *hub_id, const moe_packing *packing, moe_error *error);

typedef struct {
    size_t files, tensors;
    uint64_t bytes;
    bool checksums; // every byte was read and matched; otherwise only the structure was checked
    size_t first_layer, layers, model_layers; // those that it holds, of so many
} moe_soundness;

// Checks that a model on this machine is whole. The result is to free.
MOE_API moe_soundness *moe_model_verify(const char *name, const moe_watcher *watcher,
                                        moe_error *error);

// ---- The models on this machine ----

typedef struct {
    const char *name;  // that opens it
    const char *store; // "pulled", "huggingface", "lmstudio" or "ollama"
    const char *path;  // of its folder or file
    uint64_t bytes;
    int64_t modified;           // seconds since 1970
    bool finished;              // its download
    const char *problem;        // why it does not run, or NULL
    size_t first_layer, layers; // of a folder that was pulled with only some layers; else 0
} moe_local_model;

enum {
    MOE_LIST_CHECKED = 1, // read each model's headers; without it, only a download is a `problem`
};

// Visits pulled models, then those in the Hugging Face cache, in LM Studio's folder and in Ollama's
// store. Where several have one name, it opens one that is finished. Makes no request.
typedef void moe_local_model_visitor(void *user, const moe_local_model *model);
MOE_API bool moe_list_models(unsigned flags, moe_local_model_visitor *visit, void *user,
                             moe_error *error);

// Deletes what moestream pulled or downloaded under a hub id, and never another program's files.
MOE_API bool moe_remove_model(const char *name, uint64_t *bytes_freed, moe_error *error);

#ifdef __cplusplus
}
#endif

#endif
