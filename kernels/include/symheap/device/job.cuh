// Questions about the job, and ending it.
#pragma once

#include "checks.cuh"

namespace symheap {
namespace device {

SYMHEAP_FAST int my_pe(const char *call) {
  check_bound(call);
  return symheap_state.my_pe;
}

SYMHEAP_FAST int n_pes(const char *call) {
  check_bound(call);
  return symheap_state.n_pes;
}

// Null for whatever loads and stores cannot reach: asking is how a program finds out.
SYMHEAP_FAST void *ptr(const char *call, const void *address, int pe) {
  check_bound(call);
  const u64 offset = address_of(address) - symheap_state.heap;
  if (u32(pe) >= u32(symheap_state.n_pes) || offset >= symheap_state.heap_size) return nullptr;
  const u64 heap = pe == symheap_state.my_pe ? symheap_state.heap : mapped_heap(pe);
  return heap ? at<void>(heap + offset) : nullptr;
}

// The thread stays here until the host ends the job. A trap now could make the program fail, with
// another status, before the host has seen the request.
SYMHEAP_FINAL void global_exit(const char *call, int status) {
  check_bound(call);
  if (atomicExch(&scratch()->exit_claim, 1u) == 0) {
    control()->exit_status = status;
    fence_system();  // Pairs with the host's acquiring load of the request.
    store_relaxed(&control()->exit_requested, 1u);
  }
  for (Spin spin;;) spin.pause(call);
}

}  // namespace device
}  // namespace symheap
