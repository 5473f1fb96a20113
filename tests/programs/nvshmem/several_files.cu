// Sends from this file, from one that is linked in, and from the library that the argument names.
#include <dlfcn.h>

#include "send.cuh"

#ifdef __CUDACC_RDC__  // Programs that are built as NVSHMEM requires count on nvshmem.h for this.
using Grid = cooperative_groups::grid_group;
#endif

extern "C" void send_from_plugin(int *cell, int value);

static void send_from_here(int *cell, int value) {
  send<<<1, 1>>>(cell, value);
  CUDA(cudaDeviceSynchronize());
}

static void check(void (*sender)(int *, int), int value) {
  int *cell = static_cast<int *>(nvshmem_calloc(1, sizeof *cell));
  sender(cell, value);
  nvshmem_barrier_all();
  CHECK(fetch(cell) == value);
}

int main(int, char **argv) {
  CUDA(cudaSetDevice(0));
  nvshmem_init();
  check(send_from_here, 1);
  check(send_from_plugin, 2);
  void *library = dlopen(argv[1], RTLD_NOW);
  CHECK(library);
  check(reinterpret_cast<void (*)(int *, int)>(dlsym(library, "send_from_plugin")), 3);
  CHECK(dlclose(library) == 0);
  check(send_from_here, 4);
  nvshmem_finalize();
  puts("finished");
}
