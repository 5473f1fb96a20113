//! One member's part in one collective call.

use super::queue::{Header, Tag};
use super::{Group, Kind, Signature};
use crate::collective::Collectives;
use crate::collective::teams::{Members, TEAM_WORLD, Triplet, handle_of};
use crate::cuda::memory::MemoryKind;
use crate::cuda::transfers::reachable_bytes;
use crate::job::{Call, Error, ErrorKind, Result};
use crate::memory::{Place, RegionId};

/// Has its group to itself, among this PE's threads, until it is dropped.
pub(crate) struct CollectiveCall<'a> {
    pub(super) parts: &'a Collectives,
    pub(super) call: Call,
    pub members: Members,
    /// `None` for a team that is being made from an id.
    pub(super) group: Option<Group>,
    /// What each of its messages starts with.
    pub(super) header: Header,
}

impl Collectives {
    /// Sends nothing yet.
    #[inline(always)]
    pub(crate) fn begin(&self, call: Call, group: Group) -> Result<CollectiveCall<'_>> {
        self.job.check(call)?;
        let (members, tag) = match group {
            _ if self.is_world(group) => (self.world(), Tag::team(TEAM_WORLD)),
            Group::Team(team) | Group::AnyMemory(team) => (
                self.team(call, team)?.members,
                Tag::team(handle_of(team) as i32),
            ),
            Group::ActiveSet {
                start,
                log_stride,
                size,
                psync,
            } => {
                let members = self.active_set(call, start, log_stride, size)?;
                let psync = self.psync_key(psync, &members);
                let tag = Tag::active_set(start as u32, log_stride as u8, members.size, psync);
                (members, tag)
            }
        };
        self.begin_with(call, Some(group), members, tag)
    }

    /// The active set of all PEs counts as the world, unless threads may share it.
    #[inline]
    pub(super) fn is_world(&self, group: Group) -> bool {
        match group {
            Group::ActiveSet {
                start,
                log_stride,
                size,
                ..
            } => !self.pairs_by_psync && (start, log_stride, size) == (0, 0, self.job.n_pes()),
            _ => group == Group::Team(TEAM_WORLD),
        }
    }

    /// The same on all `members`. Different executables each have a static `pSync` of their own.
    fn psync_key(&self, psync: u64, members: &Members) -> u64 {
        if !self.pairs_by_psync {
            return 0;
        }
        let is_one_program =
            || (0..members.size).all(|index| self.memory.shares_executable(members.pe(index)));
        let place = self.memory.find(psync, 1);
        Signature::place(
            place.filter(|place| !place.region.id.is_static_data() || is_one_program()),
        )
    }

    /// For the PEs that make a team from `id`. The caller fills in the members once it knows them.
    pub(in crate::collective) fn begin_with_id(
        &self,
        call: Call,
        id: u64,
    ) -> Result<CollectiveCall<'_>> {
        self.job.check(call)?;
        self.begin_with(call, None, self.world(), Tag::team_id(id))
    }

    #[inline(always)]
    fn begin_with(
        &self,
        call: Call,
        group: Option<Group>,
        members: Members,
        tag: Tag,
    ) -> Result<CollectiveCall<'_>> {
        if !self.mailbox.claim(tag) {
            return Err(self.group_is_in_use(call, group));
        }
        Ok(CollectiveCall {
            parts: self,
            call,
            members,
            group,
            header: Header::new(tag, Signature::new(Kind::Sync, [])),
        })
    }

    /// Fails the job: the other members could not tell which thread's call is meant for them.
    #[cold]
    fn group_is_in_use(&self, call: Call, group: Option<Group>) -> Error {
        let handler = symheap_process::exit::status()
            .map_or("", |_| ", or a signal handler has called exit inside one");
        let remedy = match group {
            Some(Group::ActiveSet { .. }) if self.pairs_by_psync => "a symmetric pSync",
            _ => "a team",
        };
        let detail = format_args!(
            "collective mismatch: another thread of this PE is in a collective on {}{handler}. Make these calls one at a time, in the same order on every PE, or give each thread {remedy} of its own",
            self.group_name(group)
        );
        self.job
            .fail(self.job.error(ErrorKind::JobFailed, call, detail))
    }

    fn group_name(&self, group: Option<Group>) -> String {
        match group {
            None => "a new team".into(),
            Some(Group::Team(TEAM_WORLD) | Group::AnyMemory(TEAM_WORLD)) => "the world team".into(),
            Some(Group::Team(handle) | Group::AnyMemory(handle)) => format!("team {handle}"),
            Some(Group::ActiveSet {
                start,
                log_stride,
                size,
                psync,
            }) => {
                let psync = match self.memory.find(psync, 1) {
                    Some(Place { region, offset }) => {
                        format!("pSync at offset {offset} of the {}", region.id)
                    }
                    None => "no symmetric pSync".into(),
                };
                format!(
                    "the active set with PE_start {start}, logPE_stride {log_stride}, PE_size {size} and {psync}"
                )
            }
        }
    }

    #[inline]
    fn world(&self) -> Members {
        Members::world(self.job.pe, self.job.n_pes)
    }

    #[inline]
    fn active_set(&self, call: Call, start: i32, log_stride: i32, size: i32) -> Result<Members> {
        if (start, log_stride, size) == (0, 0, self.job.n_pes()) {
            return Ok(self.world());
        }
        let invalid = |fault| {
            self.job.invalid(call, format_args!("the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size} {fault}"))
        };
        let stride = if (0..31).contains(&log_stride) {
            1 << log_stride
        } else {
            0
        };
        let triplet = Triplet::new(start, stride, size, self.job.n_pes).ok_or_else(|| {
            invalid(format!(
                "does not lie within PEs 0 to {}",
                self.job.n_pes - 1
            ))
        })?;
        self.world()
            .choose(triplet)
            .ok_or_else(|| invalid("does not include this PE; only its members may call".into()))
    }
}

impl<'a> CollectiveCall<'a> {
    pub(super) fn group_name(&self) -> String {
        self.parts.group_name(self.group)
    }

    /// Says what the messages from here on belong to.
    #[inline]
    pub(in crate::collective) fn sign(&mut self, signature: Signature) {
        self.header = Header::new(self.header.tag(), signature);
    }

    /// The most data in one message.
    #[inline]
    pub(in crate::collective) fn payload(&self) -> usize {
        self.parts.mailbox.area.payload
    }

    /// Checks an array. It has no place if it is empty, and may then be null, or if any memory will do.
    #[inline(always)]
    pub(super) fn array(&self, address: u64, len: usize) -> Result<Option<Place<'a>>> {
        if len == 0 || matches!(self.group, Some(Group::AnyMemory(_))) {
            return Ok(None);
        }
        match self.parts.memory.locate(self.call, address, len as u64) {
            Err(_) if self.is_private_gpu_memory(address, len as u64) => Ok(None),
            place => place.map(Some),
        }
    }

    /// Such an array has no place, so its data goes in messages.
    #[cold]
    fn is_private_gpu_memory(&self, address: u64, len: u64) -> bool {
        self.parts.device.gpu_has_started()
            && self.parts.memory.find(address, 1).is_none()
            && MemoryKind::at(address).is_on_gpu()
            && reachable_bytes(address, len) == len
    }

    /// As [`Self::array`], for one that is only read. A constant has no place: peers cannot reach it.
    #[inline(always)]
    pub(super) fn source(&self, address: u64, len: usize) -> Result<Option<Place<'a>>> {
        let memory = &self.parts.memory;
        match memory.find(address, len as u64) {
            None if memory.is_constant(address, len as u64) => Ok(None),
            _ => self.array(address, len),
        }
    }

    /// Whether every member maps every other's host heap.
    pub(super) fn is_all_mapped(&self) -> bool {
        let Self { parts, members, .. } = self;
        parts.maps_all || (0..members.size).all(|index| parts.is_mapped(members.pe(index)))
    }

    /// `place`, if `len` bytes there are better moved by puts and gets than by messages. Messages
    /// copy the data twice more. Puts and gets take one more exchange between mapped PEs, and two
    /// to four more trips over a network.
    #[inline]
    pub(super) fn direct(&self, place: Option<Place<'a>>, len: usize) -> Option<Place<'a>> {
        let size = self.members.size as usize;
        let place = place.filter(|_| len > 4096.max(256 * size))?;
        let rounds = size.ilog2().max(1) as usize;
        let is_mapped = place.region.id == RegionId::HOST_HEAP && self.is_all_mapped();
        (is_mapped || len > 2 * self.payload() / rounds).then_some(place)
    }
}

impl Drop for CollectiveCall<'_> {
    #[inline]
    fn drop(&mut self) {
        self.parts.mailbox.release(self.header.tag());
    }
}
