#include "ollama_pull.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../platform.h"
#include "base/platform.h"
#include "model_names.h"

enum { DOWNLOAD_BYTES = 96 << 20, POLL_MICROSECONDS = 10000 };

static const double REPORT_PERIOD = 0.25; // seconds

typedef struct download {
    server *server;
    char name[512];
    char digest[sizeof "sha256:" + (size_t)2 * SHA256_DIGEST_LENGTH];
    pthread_t thread;
    _Atomic uint64_t done, total;
    atomic_bool cancelled, ended;
    moe_error error; // once it has ended
    bool told_end;
} download;

static bool take_progress(void *context, const char *what, uint64_t done, uint64_t total) {
    (void)what;
    download *self = context;
    if (total) {
        self->done = done;
        self->total = total;
    }
    return !self->cancelled && !self->server->draining;
}

static void *run_download(void *context) {
    download *self = context;
    model_set *models = &self->server->models;
    moe_packing packing = {.size = sizeof packing, .watcher = {take_progress, self}};
    size_t borrowed = take_loan(models, DOWNLOAD_BYTES);
    char *folder = moe_model_pull(self->name, &packing, &self->error);
    repay_loan(models, borrowed);
    if (folder)
        add_pulled_model(models, folder, &self->error);
    moe_free(folder);
    self->server->downloading = false;
    self->ended = true;
    return NULL;
}

// Clients draw a bar for each digest, as if it were a layer of the model.
static void name_bar(download *self) {
    unsigned char sum[SHA256_DIGEST_LENGTH] = {0};
    SHA256((const unsigned char *)self->name, strlen(self->name), sum);
    size_t length = (size_t)snprintf(self->digest, sizeof self->digest, "sha256:");
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(self->digest + length + 2 * i, 3, "%02x", sum[i]);
}

static bool begin(exchange *asked, const char *name) {
    server *owner = asked->server;
    if (atomic_exchange(&owner->downloading, true))
        return refuse(&asked->why, MHD_HTTP_TOO_MANY_REQUESTS,
                      "another model is being pulled; try again when that has ended");
    download *self = calloc(1, sizeof *self);
    if (self) {
        self->server = owner;
        snprintf(self->name, sizeof self->name, "%s", name);
        name_bar(self);
        if (pthread_create(&self->thread, NULL, run_download, self) == 0)
            return (asked->download = self);
    }
    free(self);
    owner->downloading = false;
    return refuse_for_memory(&asked->why);
}

static json_object *status_of(const char *status) {
    return OBJECT({"status", STRING(status)});
}

static json_object *progress_of(const download *self) {
    uint64_t total = self->total, done = self->done;
    if (!total)
        return status_of("pulling manifest");
    char status[32];
    snprintf(status, sizeof status, "pulling %.12s", strchr(self->digest, ':') + 1);
    bool whole = self->ended && !self->error.status;
    return OBJECT({"status", STRING(status)}, {"digest", STRING(self->digest)},
                  {"total", NUMBER(total)},
                  {"completed", NUMBER(whole || done > total ? total : done)});
}

// True once it has ended, well or with a problem.
static bool await_end(exchange *asked, double seconds) {
    const download *self = asked->download;
    for (double end = moe_now() + seconds; !self->ended && moe_now() < end;)
        usleep(POLL_MICROSECONDS);
    bool ended = self->ended;
    if (peer_has_left(asked->socket))
        refuse(&asked->why, HUNG_UP, "the client hung up");
    else if (ended && self->error.status == MOE_ERROR_CANCELLED)
        refuse(&asked->why, MHD_HTTP_SERVICE_UNAVAILABLE,
               "the server is shutting down; pull again to resume");
    else if (ended && self->error.status)
        refuse_as(&asked->why, &self->error);
    return ended || asked->why.status;
}

void download_continue(exchange *self) {
    if (self->download->told_end)
        return;
    self->download->told_end = await_end(self, REPORT_PERIOD);
    if (!self->why.status)
        write_json_line(&self->out, progress_of(self->download));
    if (self->download->told_end)
        write_json_line(&self->out, self->why.status ? error_value(self) : status_of("success"));
}

void download_free(download *self) {
    if (!self)
        return;
    self->cancelled = true;
    pthread_join(self->thread, NULL);
    free(self);
}

static bool may_pull(exchange *self) {
    const server_settings *settings = self->server->settings;
    if (!settings->api_key && !self->from_this_machine)
        return refuse(&self->why, MHD_HTTP_FORBIDDEN,
                      "only this machine may pull models; pull there, or start the server with "
                      "--api-key");
    return !settings->options.cluster ||
           invalid(&self->why, "a cluster serves one model; use moestream pull --cluster");
}

void answer_pull(exchange *self) {
    const char *name = requested_name(self);
    bool stream = flag_field(self->body, "stream", true, &self->why);
    if (!name || !*name)
        invalid(&self->why, "'model' is missing; give a hub id such as hf.co/org/name:Q4_K_M");
    if (self->why.status || !claim_prepared(self, 0))
        return;
    // Clients pull a model to be sure that it is there.
    if (!model_named(&self->server->models, name) && !(may_pull(self) && begin(self, name)))
        return;
    if (stream)
        self->content_type = "application/x-ndjson";
    if (stream && self->download) {
        write_json_line(&self->out, status_of("pulling manifest"));
        return;
    }
    while (self->download && !await_end(self, REPORT_PERIOD))
        continue;
    download_free(self->download);
    self->download = NULL;
    write_json_line(&self->out, status_of("success"));
}
