/* The name under which files built by the host compiler include NVSHMEM. */
#include "nvshmem.h"
