#include "guard.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stdio.h>
#include <strings.h>

// A pattern may have '*' in it. A slash at its end, as an address bar shows one, is dropped.
static bool is_listed(name_list allowed, const char *name) {
    for (size_t i = 0; i < allowed.count; i++) {
        char pattern[512];
        size_t length = strlen(allowed.items[i]);
        length -= length && allowed.items[i][length - 1] == '/';
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, allowed.items[i]);
        if (strcasecmp(pattern, name) == 0 ||
            (strchr(pattern, '*') && fnmatch(pattern, name, FNM_CASEFOLD) == 0))
            return true;
    }
    return false;
}

// What follows the prefix, or NULL.
static const char *after(const char *text, const char *prefix) {
    return text && strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

bool check_host(const server_settings *settings, const char *host, problem *why) {
    if (!host) // browsers always send one
        return true;
    bool bracketed = *host == '[';
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":"),
             host + bracketed);
    // An address is no one's to point elsewhere.
    struct in6_addr address;
    return inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1 ||
           strcasecmp(name, "localhost") == 0 || strcasecmp(name, settings->host) == 0 ||
           is_listed(settings->hosts, name) || is_listed(settings->hosts, host) ||
           refuse(why, MHD_HTTP_FORBIDDEN,
                  "the host name %s is not allowed; start the server with --allow-host %s", name,
                  name);
}

bool check_origin(const server_settings *settings, const char *origin, const char *host,
                  problem *why) {
    if (!origin)
        return true;
    const char *site = after(origin, "http://");
    site = site ? site : after(origin, "https://");
    return (site && host && strcasecmp(site, host) == 0) || is_listed(settings->origins, origin) ||
           refuse(why, MHD_HTTP_FORBIDDEN,
                  "the origin %.200s is not allowed; start the server with --allow-origin %.200s",
                  origin, origin);
}

static bool numeric_host(const struct sockaddr_storage *address, socklen_t size,
                         char host[NI_MAXHOST]) {
    return getnameinfo((const void *)address, size, host, NI_MAXHOST, NULL, 0, NI_NUMERICHOST) == 0;
}

bool peer_is_local(int socket) {
    struct sockaddr_storage own, peer;
    socklen_t own_size = sizeof own, peer_size = sizeof peer;
    char own_host[NI_MAXHOST], peer_host[NI_MAXHOST];
    return getsockname(socket, (void *)&own, &own_size) == 0 &&
           getpeername(socket, (void *)&peer, &peer_size) == 0 &&
           numeric_host(&own, own_size, own_host) && numeric_host(&peer, peer_size, peer_host) &&
           (same(peer_host, own_host) || after(peer_host, "127."));
}

// In a time that tells nothing of how much was right.
static bool is_key(const char *given, const char *key) {
    if (!given)
        return false;
    size_t length = strlen(key), difference = strlen(given) ^ length;
    for (size_t i = 0; given[i]; i++)
        difference |= (unsigned char)(given[i] ^ key[i % length]);
    return !difference;
}

bool check_key(const server_settings *settings, const char *authorization, const char *api_key,
               problem *why) {
    const char *key = settings->api_key;
    if (!key || is_key(after(authorization, "Bearer "), key) || is_key(api_key, key))
        return true;
    why->code = "invalid_api_key";
    return refuse(why, MHD_HTTP_UNAUTHORIZED,
                  "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or "
                  "'x-api-key: KEY'");
}
