// --cluster: one rank of an MPI job.
#pragma once

#include "arguments.h"

// Rank 0 runs the command. The others take their part in it, and print nothing.
int run_in_cluster(const command *chosen, arguments *given);

bool is_follower(const arguments *given);
