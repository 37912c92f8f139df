// Each command returns the program's exit status.
#pragma once

#include "arguments.h"

int run_command(const arguments *given);
int chat_command(const arguments *given);
int serve_command(const arguments *given);
int launch_command(const arguments *given);
int score_command(const arguments *given);
int check_command(const arguments *given);
int tokenize_command(const arguments *given);
int template_command(const arguments *given);
int plan_command(const arguments *given);
int bench_command(const arguments *given);
int pull_command(const arguments *given);
int pack_command(const arguments *given);
int verify_command(const arguments *given);
int list_command(const arguments *given);
int remove_command(const arguments *given);
int cache_command(const arguments *given);
int doctor_command(const arguments *given);
