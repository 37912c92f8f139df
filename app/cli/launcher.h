// What the launcher of an MPI job tells its processes, and needs from them.
#pragma once

#include <stdbool.h>

// For a process that could not join its job, and so has no rank from MPI.
bool launched_first(void);

// After a rank's exit, mpirun waits for every machine to answer: across a cut link, until TCP gives
// up. If mpirun started this process, it is ended should it still run after so many seconds.
void limit_launcher(unsigned seconds);
