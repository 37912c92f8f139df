// The listening socket, and the server's life.
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../platform.h"
#include "base/numbers.h"
#include "body.h"
#include "exchange.h"
#include "model_names.h"
#include "redaction.h"
#include "residency.h"

enum {
    CONNECTION_BYTES = 80 << 10, // its buffers, and the part of its thread's stack that is used
    LEAST_REQUEST_MEMORY = 8 << 20,
    LEAST_REPLY_MEMORY = 8 << 20,
};

static size_t request_memory(const server_settings *settings) {
    // Room to prepare the largest body while others are being answered.
    size_t bytes = settings->max_body * (MEMORY_PER_BODY_BYTE + 4);
    return bytes < LEAST_REQUEST_MEMORY ? LEAST_REQUEST_MEMORY : bytes;
}

size_t server_reply_memory(const server_settings *settings) {
    return moe_max(request_memory(settings) / 2, LEAST_REPLY_MEMORY);
}

static size_t stored_memory(const server_settings *settings) {
    return 2 * settings->max_body;
}

size_t server_memory(const server_settings *settings) {
    return stored_memory(settings) + request_memory(settings) + server_reply_memory(settings) +
           (settings->max_connections + SPARE_CONNECTIONS) * CONNECTION_BYTES;
}

static bool cannot_listen(const server *self, const char *reason, moe_error *error) {
    error->status = MOE_ERROR_NETWORK;
    snprintf(error->message, sizeof error->message,
             "cannot listen on %s port %zu: %s; choose another --host or --port",
             self->settings->host, self->settings->port, reason);
    return false;
}

static bool bind_to(server *self, const struct addrinfo *address) {
    self->socket = socket(address->ai_family, SOCK_STREAM, 0);
    return self->socket >= 0 && fcntl(self->socket, F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(self->socket, F_SETFL, O_NONBLOCK) == 0 &&
           setsockopt(self->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(self->socket, address->ai_addr, address->ai_addrlen) == 0;
}

void server_format_url(char *url, size_t room, const char *host, size_t port) {
    snprintf(url, room, strchr(host, ':') ? "http://[%s]:%zu" : "http://%s:%zu", host, port);
}

static bool take_address(server *self, moe_error *error) {
    const char *host = self->settings->host;
    char port[NI_MAXSERV];
    snprintf(port, sizeof port, "%zu", self->settings->port);
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
    int code = getaddrinfo(host, port, &wanted, &found);
    if (code != 0)
        return cannot_listen(self, gai_strerror(code), error);
    // Of a name's addresses, more clients try the IPv4 one.
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    bool taken = (bind_to(self, chosen) && getsockname(self->socket, (void *)&bound, &size) == 0) ||
                 cannot_listen(self, strerror(errno), error);
    freeaddrinfo(found);
    if (!taken)
        return false;
    char address[NI_MAXHOST] = "";
    getnameinfo((void *)&bound, size, address, sizeof address, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    self->local = strncmp(address, "127.", 4) == 0 || same(address, "::1");
    server_format_url(self->url, sizeof self->url, host, strtoul(port, NULL, 10));
    return true;
}

static bool redact_settings(const server_settings *settings, moe_error *error) {
    bool noted = redact_usual_folders() && redact_path(settings->chat_template) &&
                 redact_path(settings->options.cache_dir);
    for (size_t i = 0; noted && i < settings->options.mirror_count; i++)
        noted = redact_path(settings->options.mirrors[i]);
    if (!noted)
        *error = (moe_error){MOE_ERROR_MEMORY, "out of memory"};
    return noted;
}

server *server_open(const server_settings *settings, moe_error *error) {
    server *self = calloc(1, sizeof *self);
    if (!self) {
        *error = (moe_error){MOE_ERROR_MEMORY, "out of memory"};
        return NULL;
    }
    self->settings = settings;
    self->socket = -1;
    capacity_init(&self->capacity, request_memory(settings));
    response_store_init(&self->responses, stored_memory(settings));
    pthread_mutex_init(&self->submitting, NULL);
    keep_heap_small();
    if (model_set_init(&self->models, settings, error) && redact_settings(settings, error) &&
        take_address(self, error))
        return self;
    server_close(self);
    return NULL;
}

const char *server_url(const server *self) {
    return self->url;
}

bool server_is_local(const server *self) {
    return self->local;
}

const moe_plan *server_load(server *self, const moe_watcher *watcher, moe_sampling *sampling,
                            moe_error *error) {
    served_model *model = sole_model(&self->models);
    if (!load_at_start(model, watcher, error))
        return NULL;
    *sampling = model->sampling;
    return model->plan;
}

size_t server_check_models(server *self, const moe_watcher *watcher,
                           void (*on_failure)(const moe_error *error)) {
    size_t count = 0;
    moe_error error = {0};
    for (served_model *model = self->models.models; model; model = model->next) {
        if (!model->named || examine_model(model, watcher, &error))
            count++;
        else if (error.status == MOE_ERROR_CANCELLED)
            return 0;
        else
            on_failure(&error);
    }
    return count;
}

bool server_start(server *self, moe_error *error) {
    if (residency_start(&self->models) && listen(self->socket, SOMAXCONN) == 0)
        self->daemon = start_daemon(self);
    return self->daemon || cannot_listen(self, strerror(errno), error);
}

size_t server_drain(server *self) {
    if (!atomic_exchange(&self->draining, true) && self->daemon) {
        MHD_quiesce_daemon(self->daemon);
        shutdown(self->socket, SHUT_RDWR);
    }
    return self->unfinished;
}

void server_close(server *self) {
    if (!self)
        return;
    while (server_drain(self))
        usleep(20000);
    if (self->daemon)
        MHD_stop_daemon(self->daemon);
    if (self->socket >= 0)
        close(self->socket);
    capacity_destroy(&self->capacity);
    response_store_destroy(&self->responses);
    pthread_mutex_destroy(&self->submitting);
    residency_stop(&self->models);
    model_set_destroy(&self->models);
    free(self);
}
