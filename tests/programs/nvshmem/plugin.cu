// Built into the program, and into a library that it loads after start-up.
#include "send.cuh"

extern "C" void send_from_plugin(int *cell, int value) {
  send<<<1, 1>>>(cell, value);
  CUDA(cudaDeviceSynchronize());
}
