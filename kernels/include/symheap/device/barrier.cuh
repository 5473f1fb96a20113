// Barrier and sync, by dissemination: in each round a PE tells seven others, and hears from seven.
// Up to 8 PEs need one round. The messages do not depend on the scope, so PEs may differ in it.
#pragma once

#include "group.cuh"
#include "inquiry.cuh"
#include "order.cuh"
#include "team.cuh"

namespace symheap {
namespace device {

// The caller's fence comes first.
SYMHEAP_FAST void announce(const u64 *flag, u64 epoch, int pe) {
  if (const u64 heap = mapped_heap(pe)) {
    store_relaxed(at<u64>(heap + area_offset(flag)), epoch);
  } else {
    post(make_head(RecordKind::Put, pe) | kHeadSignal, 0, 0, 0, area_offset(flag), epoch);
  }
}

// Flags only grow, and are never reset: a partner may be one barrier ahead.
template <Scope S>
SYMHEAP_SLOW void meet(const char *call, int team) {
  Group<S>::sync();
  const Team &row = team_row(team);
  TeamArea *area = team_area(team);
  const u64 epoch = area->epoch + 1;
  const u32 size = u32(row.size), first = Group<S>::rank() + 1;
  u64 *flags = area->arrived[0];
#pragma unroll 1
  for (u32 distance = 1; distance < size; distance *= kBarrierRadix, flags += kBarrierRadix) {
    const auto is_partner = [=](u32 i) { return i < kBarrierRadix && i * distance < size; };
    // Releases the group's stores and what earlier rounds acquired, to the loads below.
    if (is_partner(first)) fence_system();
#pragma unroll 1
    for (u32 i = first; is_partner(i); i += Group<S>::size()) {
      announce(flags + i, epoch, member_pe(row, index_after_me(row, int(i * distance))));
    }
#pragma unroll 1
    for (u32 i = first; is_partner(i); i += Group<S>::size()) {
      for (Vigil vigil; load_acquire(flags + i) < epoch;) vigil.pause(call);
    }
    Group<S>::sync();
  }
  if (is_leader<S>()) {
    if (size > 1) area->epoch = epoch;  // Every thread has read it, before a round's sync.
    else fence_system();
    flush_arrivals();
  }
  Group<S>::sync();
}

// Stores to mapped peers are completed by the fence of the first round.
template <Scope S>
SYMHEAP_FAST void complete_and_meet(const char *call, int team) {
  if (job_has(kUsesRing)) {
    Group<S>::sync();
    if (is_leader<S>()) quiet_proxied();
  }
  meet<S>(call, team);
}

template <Scope S>
SYMHEAP_FAST void sync(const char *call, int team) {
  check_team(call, team);
  meet<S>(call, team);
}

template <Scope S>
SYMHEAP_FAST void barrier(const char *call, int team) {
  check_team(call, team);
  complete_and_meet<S>(call, team);
}

}  // namespace device
}  // namespace symheap
