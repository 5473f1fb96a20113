#pragma once

#include <nvshmem.h>

#include "check.h"

// Every file that uses this has its own copy, of which the linker may keep any.
template <class T>
__global__ void send(T *cell, T value) {
  nvshmem_int_p(cell, value, (nvshmem_my_pe() + 1) % nvshmem_n_pes());
}
