// Collectives that move data. None writes to a PE's `dest` before that PE has made the call, so
// they can follow each other with no barrier between.
//
// Small data goes to the members' inboxes, and takes one barrier. Large data goes straight to
// `dest`, after a barrier that says every `dest` is free.
#pragma once

#include "barrier.cuh"
#include "rma.cuh"

namespace symheap {
namespace device {

// Inboxes alternate. A PE fills this one again only after passing the next barrier but one, which
// every member enters after emptying it. The group must be synchronised.
SYMHEAP_FAST char *next_inbox(int team) {
  TeamArea *area = team_area(team);
  return reinterpret_cast<char *>(area->inbox[area->epoch % 2]);
}

// Data that is already in place is left alone.
template <Scope S>
SYMHEAP_SLOW void deliver(char *dest, const char *source, u64 bytes, int pe) {
  if (bytes == 0 || (dest == source && pe == symheap_state.my_pe)) return;
  put_at<S>(local_offset(dest), source, bytes, pe, Mode::Nonblocking);
}

// Puts the bytes at `source + i * step` to `dest` on member i, for every i. Each PE starts with
// the member after itself, so that they do not all load one link.
template <Scope S>
SYMHEAP_FAST void deliver_to_all(const Team &row, char *dest, const char *source, u64 step, u64 bytes) {
  const bool thread_each = S != Scope::Thread && bytes <= kCellRoom;
#pragma unroll 1
  for (int k = thread_each ? Group<S>::rank() : 0; k < row.size; k += thread_each ? Group<S>::size() : 1) {
    const int index = index_after_me(row, k + 1);
    if (thread_each) deliver<Scope::Thread>(dest, source + index * step, bytes, member_pe(row, index));
    else deliver<S>(dest, source + index * step, bytes, member_pe(row, index));
  }
}

// Fills the `total` bytes of every member's `dest`. This PE's share, if any, goes at `place`.
template <Scope S>
SYMHEAP_SLOW void exchange(const char *call, int team, char *dest, u64 total, u64 place,
                           const char *source, u64 step, u64 bytes) {
  Group<S>::sync();
  const bool small = total <= kInboxBytes;
  char *landing = small ? next_inbox(team) : dest;
  if (!small) meet<S>(call, team);
  if (bytes) deliver_to_all<S>(team_row(team), landing + place, source, step, bytes);
  complete_and_meet<S>(call, team);
  if (!small) return;
  copy<S, Source::Private, 1>(dest, landing, total);
  Group<S>::sync();
}

// One member's part of some bytes. Parts start at multiples of 16, and the last may be empty.
struct Slice {
  u64 start, bytes;
  SYMHEAP_FAST Slice(u64 total, int members, int index) {
    const u64 each = ((total + members - 1) / members + 15) / 16 * 16;
    start = lesser(each * index, total);
    bytes = lesser(each, total - start);
  }
};

// The root sends each byte once, and the members pass their slices on.
template <Scope S>
SYMHEAP_SLOW void broadcast_in_slices(const char *call, int team, char *dest, const char *source,
                                      u64 bytes, int root) {
  const Team &row = team_row(team);
  meet<S>(call, team);
#pragma unroll 1
  for (int index = 0; row.my_index == root && index < row.size; index++) {
    const Slice slice(bytes, row.size, index);
    deliver<S>(dest + slice.start, source + slice.start, slice.bytes, member_pe(row, index));
  }
  complete_and_meet<S>(call, team);
  const Slice mine(bytes, row.size, row.my_index);
  deliver_to_all<S>(row, dest + mine.start, dest + mine.start, 0, mine.bytes);
  complete_and_meet<S>(call, team);
}

// The root's `dest` is written too.
template <Scope S>
SYMHEAP_FAST void broadcast(const char *call, int team, void *dest, const void *source, size_t count,
                            size_t size, int root) {
  constexpr u64 kWorthSlicing = 65536;
  const Team &row = check_team(call, team);
  const u64 bytes = total_bytes(count, size);
  if (u32(root) >= u32(row.size)) fail(call, FaultKind::BadRoot, u64(i64(root)), u64(row.size));
  const u64 sent = row.my_index == root ? bytes : 0;
  check_symmetric(call, dest, bytes);
  check_local(call, source, sent);
  char *to = static_cast<char *>(dest);
  const char *from = static_cast<const char *>(source);
  if (row.size > 2 && bytes >= kWorthSlicing) broadcast_in_slices<S>(call, team, to, from, bytes, root);
  else exchange<S>(call, team, to, bytes, 0, from, 0, sent);
}

// Every member sends `bytes` to every member: the same ones, or different ones for each.
template <Scope S>
SYMHEAP_FAST void gather_from_all(const char *call, int team, void *dest, const void *source, u64 bytes,
                                  bool different) {
  const Team &row = check_team(call, team);
  const u64 total = total_bytes(bytes, u64(row.size));
  check_symmetric(call, dest, total);
  check_local(call, source, different ? total : bytes);
  exchange<S>(call, team, static_cast<char *>(dest), total, bytes * row.my_index,
              static_cast<const char *>(source), different ? bytes : 0, bytes);
}

template <Scope S>
SYMHEAP_FAST void fcollect(const char *call, int team, void *dest, const void *source, size_t count, size_t size) {
  gather_from_all<S>(call, team, dest, source, total_bytes(count, size), false);
}

template <Scope S>
SYMHEAP_FAST void alltoall(const char *call, int team, void *dest, const void *source, size_t count, size_t size) {
  gather_from_all<S>(call, team, dest, source, total_bytes(count, size), true);
}

}  // namespace device
}  // namespace symheap
