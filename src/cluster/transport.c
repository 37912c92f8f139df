#include "cluster/transport.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

static const char MODULE[] = "libmoestream-mpi.so";

// From the program's or the library's folder: in a build tree, and once installed.
static const char *const PLACES[] = {".", "moestream", MOE_MODULES_FROM_PROGRAM};

static bool find_beside(const char *file, char path[PATH_MAX]) {
    char *real = file[0] == '/' ? realpath(file, NULL) : NULL;
    bool found = false;
    for (size_t i = 0; real && !found && i < MOE_COUNT(PLACES); i++) {
        snprintf(path, PATH_MAX, "%.*s/%s/%s", (int)(strrchr(real, '/') - real), real, PLACES[i],
                 MODULE);
        found = moe_is_file(path);
    }
    free(real);
    return found;
}

const moe_transport *moe_transport_load(moe_error *error) {
    char path[PATH_MAX], program[PATH_MAX];
    Dl_info library;
    bool found = (dladdr(MODULE, &library) && find_beside(library.dli_fname, path)) ||
                 find_beside(moe_program_path(program, sizeof program), path);
    // Open MPI's own plug-ins look for its symbols among the global ones.
    void *module = dlopen(found ? path : MODULE, RTLD_NOW | RTLD_GLOBAL);
    const moe_transport *transport = module ? dlsym(module, MOE_TRANSPORT_SYMBOL) : NULL;
    if (transport && strcmp(transport->version, MOE_VERSION_TEXT) == 0)
        return transport;
    if (transport)
        moe_fail(error, MOE_ERROR_UNSUPPORTED,
                 "%s is of moestream %s, not %s; install them together", MODULE, transport->version,
                 MOE_VERSION_TEXT);
    else
        moe_fail(error, MOE_ERROR_UNSUPPORTED, "moe_options.cluster needs MPI (%s); %s", dlerror(),
                 found ? "install Open MPI"
                       : "install moestream-mpi, or build again with Open MPI");
    return NULL;
}
