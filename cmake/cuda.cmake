# The CUDA back end, where a CUDA compiler is found.
