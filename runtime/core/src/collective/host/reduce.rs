//! Reductions. The order of operands depends only on the number of members, so every PE, run,
//! algorithm and transport gives the same bits.

use std::ops::Range;

use symheap_kernels::layout::{Command, CommandKind, ReduceOp};
use symheap_transports::cpu;

use super::accumulator::Accumulator;
use super::buffer::with_buffer;
use super::element::Combine;
use super::movement::share;
use super::schedule::Ranks;
use super::transfer::Put;
use super::{CollectiveCall, Element, Group, Kind, Signature, overlap, pieces};
use crate::collective::Collectives;
use crate::job::trace;
use crate::job::{Call, Result};
use crate::memory::Place;
use crate::net::Mode;

/// Partial results of this size stay in the first-level cache.
const TILE: usize = 8 << 10;
/// About how much is fetched from unmapped members at a time.
const FETCH: usize = 2 << 20;

impl Collectives {
    /// `dest` may be `source`.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the standard's call"
    )]
    pub fn reduce(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        element: Element,
        op: ReduceOp,
    ) -> Result<()> {
        let _span = trace::call(call);
        self.begin(call, group)?
            .reduce(Kind::Reduce, dest, source, count, element, op)
    }

    /// `source` has `count` elements for each member, which gets the result of those.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the standard's call"
    )]
    pub fn reduce_scatter(
        &self,
        call: Call,
        group: Group,
        dest: u64,
        source: u64,
        count: usize,
        element: Element,
        op: ReduceOp,
    ) -> Result<()> {
        let _span = trace::call(call);
        self.begin(call, group)?
            .reduce(Kind::ReduceScatter, dest, source, count, element, op)
    }
}

impl CollectiveCall<'_> {
    #[inline]
    fn reduce(
        &mut self,
        kind: Kind,
        dest: u64,
        source: u64,
        count: usize,
        element: Element,
        op: ReduceOp,
    ) -> Result<()> {
        let Self { parts, call, .. } = *self;
        let accumulator = parts.accumulator(call, element, op, self.members.size)?;
        let (combine, scale) = (accumulator.combine, accumulator.scale());
        let scatters = kind == Kind::ReduceScatter;
        let (shares, my_part) = if scatters {
            (self.members.size, self.members.my_index)
        } else {
            (1, 0)
        };
        let len = parts.bytes(call, count, element.size())?;
        let total = parts.bytes(call, shares as usize, len)?;

        let wanted = my_part as usize * len..(my_part as usize + 1) * len;
        let signature = |dest, source| {
            Signature::new(
                kind,
                [
                    count as u64,
                    Signature::arithmetic(element, op),
                    Signature::place(dest),
                    Signature::place(source),
                ],
            )
        };

        if self.runs_on_gpu(dest, len)
            && let Some(scalar) = element.scalar()
        {
            let command = Command::new(if scatters {
                CommandKind::ReduceScatter
            } else {
                CommandKind::Reduce
            });
            return self.run_kernel(
                signature(None, None),
                Command {
                    dest,
                    source,
                    scalar,
                    operation: op as u32,
                    ..command
                },
                count,
                element.size(),
            );
        }
        let (to, from) = (self.array(dest, len)?, self.source(source, total)?);
        let is_in_place = dest == source || dest == source + wanted.start as u64;
        let direct = self.direct(from, total);
        let most = self.payload() / scale;
        if !is_in_place && (direct.is_some() && !scatters || direct.is_none() && total > most) {
            parts.check_apart(call, (dest, len), (source, total))?;
        }
        let Some(from) = direct else {
            // Each member of a reduce-scatter in place has another dest.
            self.sign(signature(to.filter(|_| !scatters), None));
            match total {
                _ if scatters || scale > 1 => {}
                4 => return self.reduce_word::<4>(dest, source, combine),
                8 => return self.reduce_word::<8>(dest, source, combine),
                _ => {}
            }
            return pieces(0..total, most).try_for_each(|piece| {
                with_buffer(2 * scale * piece.len(), |buffer| {
                    let (partial, spare) = buffer.split_at_mut(scale * piece.len());
                    accumulator
                        .load(partial, |into| self.read(source + piece.start as u64, into))?;
                    self.combine(partial, spare, combine)?;
                    let data = accumulator.finish(partial);
                    let (start, end) = (piece.start.max(wanted.start), piece.end.min(wanted.end));
                    let result = data.get(start - piece.start..end.saturating_sub(piece.start));
                    self.write(
                        dest + (start - wanted.start) as u64,
                        result.unwrap_or_default(),
                    )
                })
            });
        };
        let operands = Operands {
            source,
            from,
            accumulator,
        };
        if scatters {
            self.open(signature(None, Some(from)))?;
            self.reduce_part(&operands, dest, wanted)
        } else {
            self.open(signature(to, Some(from)))?;
            self.reduce_share(&operands, dest, len)
        }
    }

    /// A single number, which is what most reductions are of.
    fn reduce_word<const LEN: usize>(&self, dest: u64, source: u64, with: Combine) -> Result<()> {
        let mut word = [0; LEN];
        self.read(source, &mut word)?;
        self.write(dest, &self.combine_word(word, with)?)
    }

    /// Each member reduces one share of the array and puts it in every `dest`. Nobody else touches
    /// that share on any PE, so this works in place.
    fn reduce_share(&self, operands: &Operands<'_>, dest: u64, len: usize) -> Result<()> {
        let share_of = |index| share(len, self.members.size, index);
        let mine = share_of(self.members.my_index);
        let (to, len) = (dest + mine.start as u64, mine.len());
        self.fold(operands, mine, |offset, result| {
            self.write(to + offset as u64, result)
        })?;
        // A member's put also shows that it has read the others' sources.
        self.put_to_all(
            |index| !share_of(index).is_empty(),
            |_| Put { to, from: to, len },
        )
    }

    fn reduce_part(&self, operands: &Operands<'_>, dest: u64, part: Range<usize>) -> Result<()> {
        let total = part.len() * self.members.size as usize;
        if !overlap((dest, part.len()), (operands.source, total)) {
            self.fold(operands, part, |offset, result| {
                self.write(dest + offset as u64, result)
            })?;
            return self.sync();
        }
        // In place: other members may still be reading where the result belongs.
        let mut held = Vec::with_capacity(part.len());
        self.fold(operands, part, |_, result| {
            held.extend_from_slice(result);
            Ok(())
        })?;
        self.sync()?;
        self.write(dest, &held)
    }

    /// Combines `range` of every member's source, in their order. `emit` gets the result in pieces,
    /// each with its offset in the range.
    fn fold(
        &self,
        operands: &Operands<'_>,
        range: Range<usize>,
        mut emit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Self { parts, call, .. } = *self;
        let (ranks, accumulator) = (Ranks::new(self.members.size), operands.accumulator);
        let step = TILE / accumulator.scale();
        let unmapped: Vec<_> = (0..self.members.size)
            .filter(|&index| operands.from.for_cpu(self.members.pe(index)).is_none())
            .collect();
        let window = (FETCH / unmapped.len().max(1))
            .next_multiple_of(TILE)
            .max(TILE)
            .min(range.len().max(1));
        let tiles = (ranks.rounds as usize + 2) * TILE;
        let folded = with_buffer(tiles + unmapped.len() * window, |buffer| {
            let (tiles, fetched) = buffer.split_at_mut(tiles);
            let (tile, spare) = tiles.split_at_mut(TILE);
            for start in range.clone().step_by(window) {
                let len = window.min(range.end - start);
                for (copy, &index) in fetched.chunks_mut(window).zip(&unmapped) {
                    // SAFETY: `copy` has room. It is not touched before the quiet, and if that
                    // fails, the job has failed and the link has let go of it.
                    unsafe {
                        parts.rma.get(
                            call,
                            copy.as_mut_ptr() as u64,
                            operands.source + start as u64,
                            len as u64,
                            self.members.pe(index) as i32,
                            Mode::NonBlocking,
                        )?
                    };
                }
                parts.rma.quiet(call)?;
                for offset in (0..len).step_by(step) {
                    let tile = &mut tile[..accumulator.scale() * step.min(len - offset)];
                    let place = operands.from.plus((start + offset) as u64);
                    let read = |index: u32, into: &mut [u8]| match place
                        .for_cpu(self.members.pe(index))
                    {
                        // SAFETY: the array is mapped, and in bounds on every PE. A wrong program's
                        // put may race with the reduction, so no slice may cover it.
                        Some(address) => unsafe {
                            cpu::copy(into.as_mut_ptr() as u64, address, into.len())
                        },
                        None => {
                            let copy = unmapped.partition_point(|&other| other < index);
                            into.copy_from_slice(&fetched[copy * window + offset..][..into.len()])
                        }
                    };
                    let load = |index, partial: &mut [u8]| {
                        accumulator.load(partial, |into| read(index, into))
                    };
                    fold_ranks(
                        ranks,
                        0..1 << ranks.rounds,
                        tile,
                        spare,
                        &load,
                        accumulator.combine,
                    );
                    emit(start + offset - range.start, accumulator.finish(tile))?;
                }
            }
            Ok(())
        });
        folded.map_err(|error| parts.job.fail(error))
    }
}

/// Computes the expression that an exchange would, for `range` of the ranks. `spare` has a tile for
/// each level of it.
fn fold_ranks(
    ranks: Ranks,
    range: Range<u32>,
    result: &mut [u8],
    spare: &mut [u8],
    load: &impl Fn(u32, &mut [u8]),
    combine: Combine,
) {
    let members = ranks.members(range.clone());
    if members.len() == 1 {
        return load(members.start, result);
    }
    let (right, deeper) = spare.split_at_mut(TILE);
    let right = &mut right[..result.len()];
    if range.len() == 1 {
        load(members.start, result);
        load(members.start + 1, right);
    } else {
        let middle = range.start.midpoint(range.end);
        fold_ranks(ranks, range.start..middle, result, deeper, load, combine);
        fold_ranks(ranks, middle..range.end, right, deeper, load, combine);
    }
    combine(result, right);
}

/// What a large reduction reads, and how it combines that.
struct Operands<'a> {
    source: u64,
    from: Place<'a>,
    accumulator: Accumulator,
}
