// What the tables of commands and options say of themselves. A list of commands ends with one that
// has no name.
#pragma once

#include "arguments.h"

void show_overview(const command *commands);
void show_help(const command *chosen);

// The man page's sections on commands and options, as roff.
void show_manual(const command *commands);

// For the shells' completion: what may stand in place of the last of `words`, which is being typed.
// Each line is a word and perhaps a tab and its meaning, or asks the shell for :files or :folders.
void show_completions(const command *commands, int count, char **words);
