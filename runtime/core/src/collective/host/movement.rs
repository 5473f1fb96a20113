//! The collectives that only move data.

use std::ops::Range;

use symheap_kernels::layout::{Command, CommandKind};

use super::buffer::with_buffer;
use super::transfer::Put;
use super::{CollectiveCall, Group, Kind, Signature, overlap, pieces};
use crate::collective::Collectives;
use crate::job::trace;
use crate::job::{Call, Result};
use crate::memory::{Place, RegionId};
use crate::rma::Strided;

impl Collectives {
    /// `root` is an index in the group. On an active set, the root's `dest` is left alone.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the standard's call"
    )]
    pub fn broadcast(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        size: usize,
        root: i32,
    ) -> Result<()> {
        let _span = trace::call(call);
        let mut collective = self.begin(call, group)?;
        let members = collective.members.size;
        if root as u32 >= members {
            return Err(self.job.invalid(
                call,
                format_args!(
                    "root {root} does not exist; the members are numbered 0 to {}",
                    members - 1
                ),
            ));
        }
        let is_root = collective.members.my_index == root as u32;
        let writes_dest = !is_root || !matches!(group, Group::ActiveSet { .. });
        let len = self.bytes(call, count, size)?;

        let signature = |dest| {
            Signature::new(
                Kind::Broadcast,
                [
                    count as u64,
                    size as u64,
                    root as u64,
                    Signature::place(dest),
                ],
            )
        };

        if collective.runs_on_gpu(dest, len) {
            let command = Command {
                dest,
                source,
                pe: root,
                ..Command::new(CommandKind::Broadcast)
            };
            return collective.run_kernel(signature(None), command, count, size);
        }
        let to = collective.array(dest, len)?;
        let from = collective.source(source, if is_root { len } else { 0 })?;
        if collective.direct(to, len).is_some() {
            if is_root && dest != source {
                self.check_apart(call, (dest, len), (source, len))?;
            }
            let put = Put {
                to: dest,
                from: source,
                len,
            };
            collective.spread(signature(to), put, from, root as u32, writes_dest)
        } else {
            let (from, into) = match is_root {
                true => (source, None),
                false => (dest, Some(dest)),
            };
            collective.sign(signature(to));
            collective.circulate(from, into, |members| {
                0..len * usize::from(members.contains(&(root as u32)))
            })?;
            match is_root && writes_dest {
                true => collective.copy(dest, source, len),
                false => Ok(()),
            }
        }
    }

    /// Joins arrays whose lengths may differ. Returns the total count.
    pub fn collect(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        size: usize,
    ) -> Result<usize> {
        let _span = trace::call(call);
        let mut collective = self.begin(call, group)?;
        let len = self.bytes(call, count, size)?;
        collective.source(source, len)?;
        let signature = |dest| Signature::new(Kind::Collect, [size as u64, Signature::place(dest)]);

        let counts = collective.gather_values(signature(None), count)?;
        let mut starts = vec![0];
        starts.extend(counts.iter().scan(0, |end, count| {
            *end += count * size;
            Some(*end)
        }));
        // The other members are in the middle of the call.
        let fail = |error| self.job.fail(error);
        let to = collective.array(dest, starts[counts.len()]).map_err(fail)?;
        collective.gather(signature, (dest, to), source, |index| {
            starts[index as usize]
        })?;
        Ok(counts.iter().sum())
    }

    /// Joins arrays of one length.
    pub fn fcollect(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        size: usize,
    ) -> Result<()> {
        let _span = trace::call(call);
        let mut collective = self.begin(call, group)?;
        let len = self.bytes(call, count, size)?;
        let total = self.bytes(call, collective.members.size as usize, len)?;

        let signature = |dest| {
            Signature::new(
                Kind::Fcollect,
                [count as u64, size as u64, Signature::place(dest)],
            )
        };
        if collective.runs_on_gpu(dest, total) {
            return collective.run_kernel(
                signature(None),
                Command {
                    dest,
                    source,
                    ..Command::new(CommandKind::Fcollect)
                },
                count,
                size,
            );
        }
        let to = collective.array(dest, total)?;
        collective.source(source, len)?;
        collective.gather(signature, (dest, to), source, |index| index as usize * len)
    }

    /// Each member sends `count` elements to each.
    pub fn alltoall(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        size: usize,
    ) -> Result<()> {
        self.alltoalls(call, group, dest, source, 1, 1, count, size)
    }

    /// As [`Self::alltoall`], with strides in elements.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the standard's call"
    )]
    pub fn alltoalls(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        dest_stride: isize,
        source_stride: isize,
        count: usize,
        size: usize,
    ) -> Result<()> {
        let _span = trace::call(call);
        let mut collective = self.begin(call, group)?;
        if dest_stride < 1 || source_stride < 1 {
            return Err(self.job.invalid(
                call,
                format_args!(
                    "the strides are {dest_stride} and {source_stride}; both must be at least 1"
                ),
            ));
        }
        let (members, me) = (
            collective.members.size as usize,
            collective.members.my_index as usize,
        );
        let len = self.bytes(call, count, size)?;
        let total = self.bytes(call, members, len)?;
        let extent = |stride| {
            Ok::<_, crate::job::Error>(
                self.bytes(call, stride as usize, total.saturating_sub(size))?
                    .saturating_add(size.min(total)),
            )
        };

        let strided = (dest_stride, source_stride) != (1, 1);
        let signature = |dest| match strided {
            true => Signature::new(
                Kind::Alltoalls,
                [
                    count as u64,
                    size as u64,
                    dest_stride as u64,
                    Signature::place(dest),
                ],
            ),
            false => Signature::new(
                Kind::Alltoall,
                [count as u64, size as u64, Signature::place(dest)],
            ),
        };

        if !strided && collective.runs_on_gpu(dest, total) {
            return collective.run_kernel(
                signature(None),
                Command {
                    dest,
                    source,
                    ..Command::new(CommandKind::Alltoall)
                },
                count,
                size,
            );
        }
        let to = collective.array(dest, extent(dest_stride)?)?;
        collective.source(source, extent(source_stride)?)?;
        let is_in_place = dest == source || !strided && overlap((dest, total), (source, total));
        if is_in_place && dest != source && len > collective.payload() {
            self.check_apart(call, (dest, total), (source, total))?;
        }
        // A put could land on a block that its owner has yet to send.
        if is_in_place || collective.direct(to, total).is_none() {
            collective.sign(signature(to));
            let unit = if strided { size } else { 1 };
            return collective.trade_blocks(
                (dest, dest_stride),
                (source, source_stride),
                len,
                unit,
            );
        }
        collective.open(signature(to))?;
        let dest = dest + (me * len) as u64 * dest_stride as u64;
        let block = |index: u32| source + u64::from(index) * len as u64 * source_stride as u64;
        if !strided {
            return collective.put_to_all(
                |_| true,
                |index| Put {
                    to: dest,
                    from: block(index),
                    len,
                },
            );
        }
        let every = |stride: isize, address| Strided {
            address,
            stride: stride as i64,
        };
        collective.transfer(|members| {
            members.staggered().try_for_each(|index| {
                let (to, from) = (every(dest_stride, dest), every(source_stride, block(index)));
                let pe = members.pe(index) as i32;
                // SAFETY: both arrays were checked above, and `transfer` ends with a quiet.
                unsafe { (self.rma).put_strided(call, to, from, count as u64, size as u64, pe) }
            })
        })
    }
}

impl<'a> CollectiveCall<'a> {
    /// An alltoall by messages, of blocks of `len` bytes. Strides count elements of `size` bytes.
    fn trade_blocks(
        &self,
        (dest, dest_stride): (u64, isize),
        (source, source_stride): (u64, isize),
        len: usize,
        size: usize,
    ) -> Result<()> {
        let (members, me) = (&self.members, self.members.my_index);
        let others = || members.staggered().filter(|&index| index != me);
        pieces(0..len, self.payload()).try_for_each(|piece| {
            let offset =
                |index, stride| (index as usize * len + piece.start) as u64 * stride as u64;
            let read = |index, into: &mut [u8]| {
                self.read_strided(
                    source + offset(index, source_stride),
                    source_stride,
                    size,
                    into,
                )
            };
            let write = |index, data: &[u8]| {
                self.write_strided(dest + offset(index, dest_stride), dest_stride, size, data)
            };
            for index in others() {
                let mut partner = self.partner(members.pe(index));
                partner.send(piece.len(), |message| read(index, message))?;
            }
            if (dest_stride, source_stride) == (1, 1) {
                self.copy(dest + offset(me, 1), source + offset(me, 1), piece.len())?;
            } else {
                with_buffer(piece.len(), |own| {
                    read(me, own).and_then(|()| write(me, own))
                })?;
            }
            others().try_for_each(|index| {
                let mut partner = self.partner(members.pe(index));
                partner.receive(piece.len(), |data| write(index, data))
            })
        })
    }

    /// Puts each member's `source` in every member's `dest`, at `start_of` its index.
    fn gather(
        &mut self,
        signature: impl Fn(Option<Place<'a>>) -> Signature,
        (dest, to): (u64, Option<Place<'a>>),
        source: u64,
        start_of: impl Fn(u32) -> usize,
    ) -> Result<()> {
        let (me, total) = (self.members.my_index, start_of(self.members.size));
        let part = start_of(me)..start_of(me + 1);
        let own = dest + part.start as u64;
        if self.direct(to, total).is_none() {
            self.copy(own, source, part.len())?;
            self.sign(signature(to));
            return self.circulate(dest, Some(dest), |members| {
                start_of(members.start)..start_of(members.end)
            });
        }
        // The other members' puts could land on a source that lies in dest.
        let source = if overlap((dest, total), (source, part.len())) {
            self.copy(own, source, part.len())?;
            own
        } else {
            source
        };
        self.open(signature(to))?;
        self.put_to_all(
            |index| start_of(index) < start_of(index + 1),
            |_| Put {
                to: own,
                from: source,
                len: part.len(),
            },
        )
    }

    /// A large broadcast. `source` is the place of the root's array, if that has one.
    fn spread(
        &mut self,
        signature: Signature,
        all: Put,
        source: Option<Place<'_>>,
        root: u32,
        writes_dest: bool,
    ) -> Result<()> {
        let (me, size) = (self.members.my_index, self.members.size);
        // Only the root need have a source, so it tells the others where that is.
        let offer = match me == root {
            true => Signature::place(source),
            false => !0,
        };
        let source = Signature::place_from(self.common_bits(signature, offer)?);
        if let Some((RegionId::HOST_HEAP, offset)) = source
            && self.is_all_mapped()
        {
            let source = self.parts.memory.regions.host_heap.at(offset);
            let from = source
                .mapped(self.members.pe(root))
                .expect("all are mapped");
            self.copy(all.to, from, if writes_dest { all.len } else { 0 })?;
            return self.sync();
        }
        // The root gives each other member one share, which that passes on. So no link carries the
        // data more than once.
        let share_of = |index: u32| share(all.len, size - 1, index - u32::from(index > root));
        let has_share = |index| index != root && !share_of(index).is_empty();
        let put = |from: u64, share: Range<usize>| Put {
            to: all.to + share.start as u64,
            from: from + share.start as u64,
            len: share.len(),
        };
        if me == root {
            return self.deliver(|index| match index == root {
                true => writes_dest.then_some(all),
                false => has_share(index).then(|| put(all.from, share_of(index))),
            });
        }
        if has_share(me) {
            self.accept(|index| index == root)?;
            self.deliver(|index| (index != root).then(|| put(all.to, share_of(me))))?;
        }
        self.accept(has_share)
    }
}

/// The bytes that member `index` looks after when `members` deal out an array. The last may get
/// none, as a share is not worth a message below some size.
pub(super) fn share(len: usize, members: u32, index: u32) -> Range<usize> {
    const LEAST: usize = 1024;
    /// Also a multiple of every element's size.
    const CACHE_LINE: usize = 64;
    let each = len
        .div_ceil(members as usize)
        .max(LEAST)
        .next_multiple_of(CACHE_LINE);
    let bound = |index: u32| len.min(each * index as usize);
    bound(index)..bound(index + 1)
}
