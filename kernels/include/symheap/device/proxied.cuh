// Transfers to and from peers that are not mapped. The NIC reaches the heap; any other local
// buffer goes through the staging area. Callers synchronise the group before and after.
#pragma once

#include "copy.cuh"
#include "lease.cuh"

namespace symheap {
namespace device {

// Blocking puts return once the source may be reused; blocking gets, once the data is there.
enum class Mode { Blocking, Nonblocking };

SYMHEAP_FAST u64 local_offset(const char *buffer) { return address_of(buffer) - symheap_state.heap; }

SYMHEAP_FAST bool nic_reaches(const char *buffer) {
  return local_offset(buffer) < symheap_state.heap_size + kMaxTeams * sizeof(TeamArea);
}

// Up to 8 bytes travel in the record itself.
template <class AnySignal>
SYMHEAP_FAST void post_store(u64 target, u64 value, u32 bytes, int pe, AnySignal signal) {
  if (signal.head) fence_system();
  post(make_head(RecordKind::Store, pe, bytes) | signal.head, target, 0, value, signal.offset,
       signal.value);
}

// Each crew stages pieces of its own. Only a put of one piece carries its signal.
template <Scope S, class AnySignal>
SYMHEAP_FAST void staged_put(u64 target, const char *source, u64 bytes, int pe, AnySignal signal) {
  constexpr Scope kCrew = Group<S>::kCrew;
  const u32 skew = address_of(source) % kSkewBytes;
#pragma unroll 1
  for (u64 done = Group<S>::crew() * kChunkRoom; done < bytes; done += Group<S>::crews() * kChunkRoom) {
    const u32 piece = u32(lesser(bytes - done, kChunkRoom));
    const u32 lease = Group<kCrew>::from_leader(is_leader<kCrew>() ? take_lease(piece > kCellRoom) : 0);
    copy<kCrew, Source::Private, 1>(in_staging(staging_offset(lease) + skew), source + done, piece);
    Group<kCrew>::sync();
    if (is_leader<kCrew>()) {
      const u64 head = make_head(RecordKind::Put, pe) | kHeadStaging |
                       (is_chunk(lease) ? kHeadNotify : 0) | (piece == bytes ? signal.head : 0);
      fence_system();  // The staged data, before the record that names it.
      give_back(lease, post(head, target + done, staging_offset(lease) + skew, piece, signal.offset,
                            signal.value));
    }
  }
  if (signal.head && bytes > kChunkRoom) {
    Group<S>::sync();  // Every piece has its ticket before the signal takes one.
    if (is_leader<S>()) post_signal(Signal{signal.offset, signal.value, signal.head}, pe);
  }
}

template <Scope S, class AnySignal>
SYMHEAP_SLOW void proxied_put(u64 target, const char *source, u64 bytes, int pe, Mode mode,
                              AnySignal signal) {
  if (bytes <= sizeof(u64)) {
    if (!is_leader<S>()) return;
    u64 value = 0;
#pragma unroll 1
    for (u32 i = u32(bytes); i-- > 0;) value = value << 8 | u8(source[i]);
    post_store(target, value, u32(bytes), pe, signal);
  } else if (!nic_reaches(source) || (mode == Mode::Blocking && bytes <= kCellRoom)) {
    // Staging a small blocking put is quicker than waiting for the NIC to read it.
    staged_put<S>(target, source, bytes, pe, signal);
  } else if (is_leader<S>()) {
    const u64 head = make_head(RecordKind::Put, pe) | (mode == Mode::Blocking ? kHeadNotify : 0);
    fence_system();  // The source, before the record that names it.
    const u64 count =
        post(head | signal.head, target, local_offset(source), bytes, signal.offset, signal.value);
    if (mode == Mode::Blocking) await_completed(count);
  }
}

// Fetches into a lease, which the caller reads, at `skew`, and then gives back.
SYMHEAP_SLOW u32 fetch_into_lease(u64 target, u32 bytes, u32 skew, int pe) {
  const u32 lease = take_lease(bytes > kCellRoom);
  if (pe == symheap_state.my_pe) fence_system();  // This GPU's own stores to the target.
  await_completed(post(make_head(RecordKind::Get, pe) | kHeadStaging | kHeadNotify, target,
                       staging_offset(lease) + skew, bytes, 0, 0));
  return lease;
}

template <Scope S>
SYMHEAP_FAST void staged_get(char *dest, u64 target, u64 bytes, int pe) {
  constexpr Scope kCrew = Group<S>::kCrew;
  const u32 skew = address_of(dest) % kSkewBytes;
#pragma unroll 1
  for (u64 done = Group<S>::crew() * kChunkRoom; done < bytes; done += Group<S>::crews() * kChunkRoom) {
    const u32 piece = u32(lesser(bytes - done, kChunkRoom));
    const u32 lease = Group<kCrew>::from_leader(
        is_leader<kCrew>() ? fetch_into_lease(target + done, piece, skew, pe) : 0);
    copy<kCrew, Source::Shared>(dest + done, in_staging(staging_offset(lease) + skew), piece);
    Group<kCrew>::sync();
    if (is_leader<kCrew>()) give_back(lease);
  }
}

SYMHEAP_FAST void get_into_heap(char *dest, u64 target, u64 bytes, int pe, Mode mode) {
  const u64 head = make_head(RecordKind::Get, pe) | (mode == Mode::Blocking ? kHeadNotify : 0);
  if (mode == Mode::Nonblocking && job_has(kNeedsFlush)) store_relaxed_gpu(&scratch()->has_gets, 1);
  fence_system();  // Earlier accesses to `dest`, before the NIC overwrites it.
  const u64 count = post(head, target, local_offset(dest), bytes, 0, 0);
  if (mode == Mode::Blocking) {
    await_completed(count);
    flush_arrivals();
  }
}

template <Scope S>
SYMHEAP_SLOW void proxied_get(char *dest, u64 target, u64 bytes, int pe, Mode mode) {
  if (!nic_reaches(dest)) staged_get<S>(dest, target, bytes, pe);
  else if (is_leader<S>()) get_into_heap(dest, target, bytes, pe, mode);
}

}  // namespace device
}  // namespace symheap
