// One HTTP request and its answer, and the server that they belong to.
#pragma once

#include <stdatomic.h>

#include "body.h"
#include "capacity.h"
#include "response_store.h"
#include "served_model.h"
#include "values.h"

// Connections past the limit that are still taken, so that they can be told of it.
enum { SPARE_CONNECTIONS = 32, IDLE_SECONDS = 60 };

typedef struct {
    atomic_size_t answered, refused, failed, abandoned;
    atomic_size_t prompt_tokens, cached_tokens, generated_tokens, drafted, accepted;
} tallies;

struct server {
    const server_settings *settings;
    model_set models;

    int socket;
    char url[320];
    bool local;
    atomic_bool draining, downloading;
    atomic_bool told_of_name; // the log has said that a request named another model
    struct MHD_Daemon *daemon;
    capacity capacity;
    response_store responses;
    pthread_mutex_t submitting; // held from counting the library's queue until joining it
    int spare_sockets[SPARE_CONNECTIONS / 2]; // of the latest connections past the limit, or 0
    size_t spares_taken;
    atomic_size_t connections, unfinished;
    tallies tallies;
};

typedef struct exchange exchange;
typedef struct dialect dialect;

typedef struct {
    const char *method;
    const char *path; // one that ends in '*' takes any that start so
    // One or the other: a function that fills in `out`, or an API in which the model replies.
    void (*answer)(exchange *self);
    const dialect *dialect;
    bool needs_model; // loaded, as a dialect always does
    bool public;      // needs no key
} route;

struct exchange {
    server *server;
    const route *route;
    char path[128];         // for messages: perhaps cut, and all ASCII
    const char *whole_path; // as it was sent
    int socket;
    bool from_this_machine;
    bool foreign;    // from an origin that is allowed, which the answer must name
    bool unread;     // refused while its body was still coming
    bool unfinished; // counted in the server's
    claim claimed;
    weight weight;
    bool large; // see large_body.h
    size_t borrowed;
    size_t kept;           // for its prompts, beside the JSON
    bool heavy, preparing; // heavy: it has had the capacity's `heavy_work`; preparing: it still has
    moe_buffer received;
    json_object *body;
    served_model *model; // of which it is a user
    double load_seconds; // that it waited for that
    bool scoring;        // counted in the model's

    problem why;
    const char *content_type; // NULL for JSON
    moe_buffer out;
    size_t sent; // of `out`
    struct reply *reply;
    struct download *download;
};

const route *find_route(const char *method, const char *path, problem *why);

bool is_ollama_route(const exchange *self);
// What stands for the '*' of its route, or NULL.
const char *path_tail(const exchange *self);
// The body's `model`, or where that is empty, `name` as Ollama's own program has it; or NULL.
const char *requested_name(exchange *self);

// The problem in the shape of the API that the path belongs to.
json_object *error_value(const exchange *self);

// Sets the exchange's share of the memory, or gives it a problem.
bool claim_memory(exchange *self, size_t wanted);
// The same, for a request's short way from JSON to a prompt, which takes the most. Large requests
// go this way one at a time, so that they need not be refused for arriving together.
bool claim_to_prepare(exchange *self, const char *json, size_t length, bool has_schema);
// Ends that, with `kept` more bytes on top of what the JSON still takes.
bool claim_prepared(exchange *self, size_t kept);

// Refuses a body of that many bytes, if it is too large.
bool check_length(exchange *self, size_t length);
// Refuses a prompt that is empty, or longer than the context.
bool check_prompt_length(exchange *self, size_t tokens);
void exchange_receive(exchange *self, const char *data, size_t size);
// Leaves the answer or the error in `out`. True if that is only the start of a stream.
bool exchange_answer(exchange *self);
// Waits until the stream has more in `out`, or has ended.
void exchange_continue(exchange *self);
// Frees all but the struct.
void exchange_clear(exchange *self);

// Starts libmicrohttpd on the server's socket.
struct MHD_Daemon *start_daemon(server *self);
