// The only file that knows MPI.
#include <mpi.h>
#include <stdlib.h>

#include "cluster/transport.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(moe_transport_request),
               "a request must fit a transfer");

enum { STARTED_BEFORE = -1, NO_THREADS = -2 };

// Of its own accord mpirun gives each of two ranks one core, as suits programs without threads.
static bool bound_unasked(size_t cores) {
    // Open MPI 5 does not say whether it was asked.
    if (getenv("PRTE_LAUNCHED"))
        return cores == 1;
    static const char *const ASKED[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
        "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_orte_rankfile"};
    for (size_t i = 0; i < sizeof ASKED / sizeof *ASKED; i++)
        if (getenv(ASKED[i]))
            return false;
    return getenv("OMPI_MCA_orte_bound_at_launch");
}

static int start(size_t *rank, size_t *size) {
    int started, threads, mine = 0, all = 0, code;
    if (MPI_Initialized(&started) || started)
        return STARTED_BEFORE;
    if ((code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads)) ||
        (code = MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)) ||
        (code = MPI_Comm_rank(MPI_COMM_WORLD, &mine)) ||
        (code = MPI_Comm_size(MPI_COMM_WORLD, &all)))
        return code;
    *rank = (size_t)mine;
    *size = (size_t)all;
    return threads < MPI_THREAD_SERIALIZED ? NO_THREADS : 0;
}

static int send_to(size_t rank, int tag, const void *bytes, size_t count,
                   moe_transport_request *transfer) {
    return MPI_Isend(bytes, (int)count, MPI_BYTE, (int)rank, tag, MPI_COMM_WORLD,
                     (MPI_Request *)transfer);
}

static int receive_from(size_t rank, int tag, void *bytes, size_t count,
                        moe_transport_request *transfer) {
    return MPI_Irecv(bytes, (int)count, MPI_BYTE, (int)rank, tag, MPI_COMM_WORLD,
                     (MPI_Request *)transfer);
}

static int test(moe_transport_request *transfer, bool *done) {
    int flag = 0, code = MPI_Test((MPI_Request *)transfer, &flag, MPI_STATUS_IGNORE);
    *done = flag;
    return code;
}

static int cancel(moe_transport_request *transfer) {
    MPI_Request *request = (MPI_Request *)transfer;
    if (*request == MPI_REQUEST_NULL)
        return 0;
    int code = MPI_Cancel(request);
    return code ? code : MPI_Request_free(request);
}

static const char *explain(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    if (code == STARTED_BEFORE)
        return "this process has used MPI already";
    if (code == NO_THREADS)
        return "this MPI cannot be called from several threads";
    return MPI_Error_string(code, text, &length) ? "an unknown error" : text;
}

__attribute__((visibility("default"))) const moe_transport moe_mpi_transport = {
    MOE_VERSION_TEXT, bound_unasked, start,  MPI_Finalize, send_to,
    receive_from,     test,          cancel, explain};
