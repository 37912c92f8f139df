// An exchange's course through libmicrohttpd, which gives each connection a thread.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "guard.h"
#include "log.h"
#include "routes.h"

enum { STREAM_BLOCK = 4096, LINGER_SECONDS = 5 };

// The page may load and reach only what this server has, and show the images that it is given.
static const char CONTENT_POLICY[] = "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
                                     "form-action 'none'; frame-ancestors 'none'";

static const char *header(struct MHD_Connection *connection, const char *name) {
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static size_t declared_length(struct MHD_Connection *connection) {
    const char *length = header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length ? strtoull(length, NULL, 10) : 0;
}

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

// A connection's context is set if it is past the limit.
static bool is_spare(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static bool screen(exchange *self, struct MHD_Connection *connection, const char *method,
                   const char *path) {
    const server_settings *settings = self->server->settings;
    const char *host = header(connection, MHD_HTTP_HEADER_HOST);
    const char *origin = header(connection, MHD_HTTP_HEADER_ORIGIN);
    problem *why = &self->why, lost = {0};
    if (!check_host(settings, host, why) || !check_origin(settings, origin, host, why))
        return false;
    self->foreign = origin;
    self->route = find_route(method, path, &lost);
    if (is_spare(connection) && !(self->route && self->route->answer == answer_health))
        return refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
                      "all %zu connections are in use; try again, or raise --max-connections",
                      settings->max_connections);
    if (!(self->route && self->route->public) &&
        !check_key(settings, header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
                   header(connection, "x-api-key"), why))
        return false;
    *why = lost;
    return self->route && check_length(self, declared_length(connection));
}

static ssize_t read_stream(void *context, uint64_t position, char *piece, size_t room) {
    (void)position;
    exchange *self = context;
    moe_buffer *out = &self->out;
    if (self->sent == out->length) {
        self->sent = out->length = 0;
        exchange_continue(self);
    }
    if (out->failed || self->why.status == HUNG_UP)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = out->length - self->sent < room ? out->length - self->sent : room;
    if (!size)
        return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(piece, out->data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void add_header(struct MHD_Response *response, const char *name, const char *value) {
    if (value)
        MHD_add_response_header(response, name, value);
}

static void add_headers(const exchange *self, struct MHD_Connection *connection,
                        struct MHD_Response *response) {
    unsigned status = self->why.status;
    add_header(response, "Content-Type",
               self->content_type && !status ? self->content_type : "application/json");
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "X-Accel-Buffering", "no");
    add_header(response, "Content-Security-Policy", CONTENT_POLICY);
    add_header(response, "Allow", self->why.allowed);
    if (status == MHD_HTTP_UNAUTHORIZED)
        add_header(response, "WWW-Authenticate", "Bearer");
    bool busy = status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE;
    if (busy)
        add_header(response, "Retry-After", "1");
    if (busy || is_spare(connection))
        add_header(response, "Connection", "close");
    if (self->foreign) {
        add_header(response, "Access-Control-Allow-Origin", header(connection, "Origin"));
        add_header(response, "Access-Control-Allow-Methods", "GET, POST");
        add_header(response, "Access-Control-Allow-Headers",
                   header(connection, "Access-Control-Request-Headers"));
    }
}

static enum MHD_Result respond(exchange *self, struct MHD_Connection *connection) {
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    bool streamed = exchange_answer(self);
    // The time that the work took was not idle time.
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)IDLE_SECONDS);
    unsigned status = self->why.status;
    if (status == HUNG_UP)
        return MHD_NO;
    struct MHD_Response *response =
        streamed ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream,
                                                     self, NULL)
                 : MHD_create_response_from_buffer(self->out.length, self->out.data,
                                                   MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(self, connection, response);
    enum MHD_Result queued =
        MHD_queue_response(connection, status ? status : MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return queued;
}

static exchange *open_exchange(server *owner, struct MHD_Connection *connection, const char *path) {
    exchange *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->server = owner;
    self->socket = socket_of(connection);
    self->whole_path = path;
    // A proxy on this machine brings requests from anywhere.
    self->from_this_machine = peer_is_local(self->socket) && !header(connection, "Forwarded") &&
                              !header(connection, "X-Forwarded-For") &&
                              !header(connection, "X-Real-IP");
    snprintf(self->path, sizeof self->path, "%s", path);
    for (char *at = self->path; *at; at++) // it is shown in messages and in the log
        if (*at < ' ' || *at > '~')
            *at = '?';
    return self;
}

// Called once the headers are in, then for each piece of the body, and then once more.
static enum MHD_Result handle(void *owner, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *size, void **state) {
    (void)version;
    exchange *self = *state;
    if (!self) {
        if (!(*state = self = open_exchange(owner, connection, path)))
            return MHD_NO;
        self->unread = !screen(self, connection, method, path) && declared_length(connection);
        return self->unread ? respond(self, connection) : MHD_YES;
    }
    if (*size) {
        exchange_receive(self, data, *size);
        *size = 0;
        return MHD_YES;
    }
    return respond(self, connection);
}

// Closing on a client that is still sending would reset the connection, and lose it the answer.
static void linger(const exchange *self) {
    char ignored[4096];
    struct pollfd watch = {self->socket, POLLIN, 0};
    double deadline = moe_now() + LINGER_SECONDS;
    shutdown(self->socket, SHUT_WR);
    while (moe_now() < deadline && poll(&watch, 1, 1000) > 0 &&
           recv(self->socket, ignored, sizeof ignored, 0) > 0)
        continue;
}

static void record(const exchange *self) {
    tallies *counts = &self->server->tallies;
    unsigned status = self->why.status;
    if (status == HUNG_UP)
        counts->abandoned++;
    else if (status)
        *(status == MHD_HTTP_INTERNAL_SERVER_ERROR ? &counts->failed : &counts->refused) += 1;
    else if (self->reply)
        counts->answered++;
    log_end(self);
}

static void close_exchange(void *owner, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode how) {
    (void)owner, (void)connection;
    exchange *self = *state;
    if (!self)
        return;
    if (how != MHD_REQUEST_TERMINATED_COMPLETED_OK)
        refuse(&self->why, HUNG_UP, "the client hung up");
    else if (self->unread)
        linger(self);
    record(self);
    exchange_clear(self);
    free(self);
    *state = NULL;
}

// Idle connections past the limit would use up the spare ones too, and /health could not be asked.
// So a new one takes the place of the oldest.
static int *take_spare(server *self, int socket) {
    int *place = &self->spare_sockets[self->spares_taken++ % MOE_COUNT(self->spare_sockets)];
    if (*place)
        shutdown(*place, SHUT_RDWR);
    *place = socket;
    return place;
}

// Always on the listening thread, and while the socket is open.
static void count_connection(void *owner, struct MHD_Connection *connection, void **context,
                             enum MHD_ConnectionNotificationCode change) {
    server *self = owner;
    int *spare = *context;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED && !spare)
        self->connections--;
    else if (change == MHD_CONNECTION_NOTIFY_CLOSED)
        *spare = *spare == socket_of(connection) ? 0 : *spare;
    else if (self->connections < self->settings->max_connections)
        self->connections++;
    else
        *context = take_spare(self, socket_of(connection));
}

struct MHD_Daemon *start_daemon(server *self) {
    unsigned most = (unsigned)self->settings->max_connections + SPARE_CONNECTIONS;
    // clang-format off
    return MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, handle, self,
        MHD_OPTION_LISTEN_SOCKET, self->socket,
        MHD_OPTION_CONNECTION_LIMIT, most,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, count_connection, self,
        MHD_OPTION_NOTIFY_COMPLETED, close_exchange, NULL,
        MHD_OPTION_END);
    // clang-format on
}
