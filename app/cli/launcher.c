#include "launcher.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../platform.h"

enum { LOOKS_PER_SECOND = 10, MOST_FILES = 4096 };

void linger(void) {
    for (unsigned left = LINGER_SECONDS; left;)
        left = sleep(left);
}

void defer_to_first_rank(void) {
    const char *rank = getenv("PMIX_RANK");
    if (rank && rank[0] != '0')
        linger();
}

// Open MPI names the job's folder after mpirun: "pid.N" in version 4, "ompi.N" in 5. Away from
// mpirun's machine it is "jf.N", after the job. Only an ancestor is believed.
static pid_t find_mpirun(void) {
    const char *folder =
        getenv(getenv("PRTE_LAUNCHED") ? "PMIX_SERVER_TMPDIR" : "OMPI_MCA_orte_jobfam_session_dir");
    const char *number = folder ? strrchr(folder, '.') : NULL;
    if (!number || strstr(folder, "/jf."))
        return 0;
    pid_t named = (pid_t)strtol(number + 1, NULL, 10), ancestor = getppid();
    while (ancestor > 0 && ancestor != named)
        ancestor = parent_of(ancestor);
    return ancestor;
}

void limit_launcher(unsigned seconds) {
    pid_t mpirun = find_mpirun();
    if (mpirun <= 0 || fork() != 0)
        return;
    // Out of reach of mpirun's signals, and with none of the pipes whose end it waits for.
    setsid();
    for (int file = 0; file < MOST_FILES; file++)
        close(file);
    // It takes a second signal as the order to exit without waiting.
    const struct timespec pause = {.tv_nsec = 1000000000 / LOOKS_PER_SECOND};
    for (unsigned look = 0, patient = seconds * LOOKS_PER_SECOND;
         look < patient + LOOKS_PER_SECOND && kill(mpirun, look < patient ? 0 : SIGTERM) == 0;
         look++)
        nanosleep(&pause, NULL);
    _exit(EXIT_SUCCESS);
}
