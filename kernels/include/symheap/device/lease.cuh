// Dealing out the staging area's cells and chunks. Each is handed from thread to thread in the
// order of their numbers. A holder waits only for the ring and the proxy, and never for a second
// lease, so the queue always moves.
#pragma once

#include "ring.cuh"

namespace symheap {
namespace device {

// Data keeps its place within 16 bytes, so that copies in and out use the widest words.
constexpr u32 kSkewBytes = 16;
constexpr u32 kCellRoom = kCellBytes - kSkewBytes;
constexpr u32 kChunkRoom = kChunkBytes - kSkewBytes;

// Leases are numbered through the cells, and on through the chunks.
SYMHEAP_FAST bool is_chunk(u32 lease) { return lease >= kCells; }

SYMHEAP_FAST u32 staging_offset(u32 lease) {
  return is_chunk(lease) ? u32(kArenaOffset + (lease - kCells) * kChunkBytes)
                         : u32(kCellsOffset + lease * kCellBytes);
}

SYMHEAP_FAST u32 take_lease(bool chunk) {
  const u64 number = chunk ? take_number(&scratch()->next_chunk) : take_number(&scratch()->next_cell);
  const u32 lease = chunk ? u32(kCells + number % kArenaChunks) : u32(number % kCells);
  const u64 turn = chunk ? number / kArenaChunks : number / kCells;
  Lease *state = &scratch()->leases[lease];
  Spin spin;
  // Pairs with the last holder's give_back.
#pragma unroll 1
  while (load_acquire_gpu(&state->turn) != turn) spin.pause("a wait for staging memory");
  const u64 count = load_relaxed_gpu(&state->busy_until);
  if (!known_completed(count)) await_completed(count);
  return lease;
}

// The next holder will wait until `busy_until` tickets are complete, so this one need not. The
// last of them must notify.
SYMHEAP_FAST void give_back(u32 lease, u64 busy_until = 0) {
  Lease *state = &scratch()->leases[lease];
  store_relaxed_gpu(&state->busy_until, busy_until);
  increment_release_gpu(&state->turn);
}

}  // namespace device
}  // namespace symheap
