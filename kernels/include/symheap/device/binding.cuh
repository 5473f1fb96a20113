// Lets the host library fill in this file's symheap_state. Driver-API and NVRTC modules have no
// host code, and are bound by shmemx_cumodule_init instead.
#pragma once

#include "state.cuh"

#ifndef __CUDACC_RTC__

extern "C" void symheap_register_binder(int (*bind)(const void *state, size_t size),
                                        unsigned int layout_version);
extern "C" void symheap_unregister_binder(int (*bind)(const void *state, size_t size));

namespace symheap {
namespace device {

// On a stream of its own, so that it does not wait for kernels that may be waiting for a peer.
static int bind_this_file(const void *state, size_t size) {
  cudaStream_t stream;
  cudaError_t status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (status != cudaSuccess) return status;
  status = cudaMemcpyToSymbolAsync(symheap_state, state, size, 0, cudaMemcpyHostToDevice, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  return status;
}

// No CUDA call may be made this early: the program has not chosen its GPU.
__attribute__((constructor)) static void offer_this_file() {
  symheap_register_binder(bind_this_file, kLayoutVersion);
}

__attribute__((destructor)) static void withdraw_this_file() {
  symheap_unregister_binder(bind_this_file);
}

}  // namespace device
}  // namespace symheap

#endif
