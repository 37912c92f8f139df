// What stands behind a moe_model.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "api/boundary.h"
#include "chat/prompt.h"
#include "grammar/token_trie.h"
#include "runtime/plan/forecast.h"
#include "runtime/scheduler/scheduler.h"
#include "runtime/text_memory.h"
#include "text/tokenizer.h"

typedef struct {
    moe_memory_use use[MOE_TIERS];
    char processor[MOE_TIERS][sizeof((moe_backend *)0)->name];
} moe_memory_report;

// A moe_plan with what it points to.
typedef struct {
    moe_plan plan;
    moe_memory_report memory;
    moe_forecasts forecasts;
    char norms_ground[192];
} moe_plan_report;

// The outcome of scoring a text under both readings of the norms.
typedef struct {
    bool held;
    double shifted_bits, unshifted_bits; // for each byte
    moe_norm_reading reading;
} moe_norm_trial;

// Likewise a rank's share. Its pointers are set on arrival.
typedef struct {
    moe_rank_share share;
    moe_memory_report memory;
    char host[MOE_HOST_BYTES];
    size_t context, chunk;
    bool by_layer; // as in moe_forecasts
} moe_share_report;

typedef struct moe_vision moe_vision;

struct moe_model {
    moe_purpose purpose;
    char *path;                 // NULL for a model that is read from the hub
    moe_checkpoint *checkpoint; // NULL if opened for text from a place on disk
    moe_bound_model *bound;
    bool follows;  // as a rank after the first, which has no scheduler
    bool narrowed; // to fewer layers than the checkpoint holds
    moe_norm_trial norms;
    moe_engine *engine;
    moe_scheduler *scheduler;

    // Read at first need, as ids alone need neither. Each keeps the reason why it is missing.
    pthread_mutex_t text_lock; // held while any of these is made
    atomic_bool text_read;
    moe_tokenizer *tokenizer;
    moe_chat_templates *chat;
    moe_error tokenizer_error, chat_error;
    moe_token_trie *token_trie; // made for the first turn that has a grammar
    moe_stop_tokens stops;      // found for the first request
    bool stops_known;
    moe_vision *vision;    // opened for the first image
    char image_secret[25]; // see chat/images.h
    size_t image_tokens;   // the most for one image; 0 for the default

    moe_plan_report report;
    moe_share_report *shares;
    moe_cost load_cost;
    size_t text_memory; // that its plan has set aside for prompts
    moe_session *bench_session;
    moe_bench_result bench;
};

void moe_read_text_files(moe_model *model);

// Before the text is parsed, rendered or tokenized. Returns what to hand to moe_text_memory_return.
size_t moe_borrow_for_text(const moe_model *model, const char *name, const char *text,
                           size_t length, moe_error *error);

// Fails for an embedding model that cannot give logits.
bool moe_require_lm_head(const moe_model *model, moe_error *error);

bool moe_settings_of(const moe_options *options, moe_settings *settings, moe_error *error);

// Plans without loading, into the model's report.
bool moe_plan_only(moe_model *model, const moe_settings *settings, bool thorough, moe_rates *rates,
                   moe_error *error);
bool moe_load(moe_model *model, const moe_settings *settings, const moe_watcher *watcher,
              moe_error *error);
