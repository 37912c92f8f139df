// A conversation at the terminal. One session serves it, so each turn runs only what is new.
#pragma once

#include "input.h"

typedef struct {
    arguments given;   // which /set changes
    json_object *kept; // the texts that /set has given to `given`
    job job;
    json_object *messages;
    json_object *images;    // data URLs, for the next message
    const moe_stats *stats; // of the last reply
    bool no_wrap, over;
} chat;

void announce_chat_sampling(const chat *c);

// These print their own error, and return the exit status so far.

// Prints the reply to the messages, and adds it to them, or as much of it as there is.
int reply_to_chat(chat *c);
int set_system(chat *c, const char *content);

// Only a slash and a word make a command, so that a path or a comment is a message.
bool is_slash_command(const char *line);
int run_slash_command(chat *c, const char *line);
