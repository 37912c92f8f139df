// Who may ask. A page in the user's browser can reach a loopback port, either openly, which the
// Origin header shows, or by pointing a name of its own at it, which the Host header shows.
#pragma once

#include "problem.h"
#include "server.h"

// Each takes the headers' values, NULL for one that is absent.
bool check_host(const server_settings *settings, const char *host, problem *why);
bool check_origin(const server_settings *settings, const char *origin, const char *host,
                  problem *why);
bool check_key(const server_settings *settings, const char *authorization, const char *api_key,
               problem *why);

// Whether the socket's other end is on this machine.
bool peer_is_local(int socket);
