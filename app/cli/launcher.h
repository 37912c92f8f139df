// What the launcher of an MPI job tells its processes, and needs from them.
#pragma once

// A launcher ends the job when one rank exits, so the others wait until rank 0 has spoken.
enum { LINGER_SECONDS = 3 };
void linger(void);

// Before an error that rank 0 probably has too, in a process that has not joined its job: lingers,
// unless this is rank 0 or there is no job.
void defer_to_first_rank(void);

// After a rank's exit, mpirun waits for every machine to answer: across a cut link, until TCP gives
// up. If mpirun started this process, it is ended should it still run after so many seconds.
void limit_launcher(unsigned seconds);
