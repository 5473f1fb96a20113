//! Barriers, and the instructions that a warp's lanes execute together.

use super::{Decoded, Decoder};
use crate::code::{Barrier, BarrierKind, Op, Reduction, SINK, Shuffle, WarpKind, WarpOp, ZERO};
use crate::types::Type;

impl Decoder<'_> {
    pub(super) fn barrier(&mut self) -> Decoded<()> {
        use BarrierKind::{All, Any, Arrive, Count, Sync};
        if self.modifiers.take("warp") && self.modifiers.take("sync") {
            let members = self.source(0, Type::U32)?;
            let op = WarpOp {
                kind: WarpKind::Sync,
                members,
                to: [SINK; 2],
                from: [ZERO; 3],
            };
            self.ops.push(Op::Warp(op));
            return Ok(());
        }
        if self.modifiers.take("cluster") {
            return Err("the emulator has no clusters".into());
        }
        self.modifiers.take("cta");
        self.modifiers.take("aligned");
        let reduces = self.modifiers.take("red");
        let kind = if reduces {
            self.modifiers.ty()?;
            self.modifiers
                .choose(&[("popc", Count), ("and", All), ("or", Any)])
        } else {
            self.modifiers.choose(&[("sync", Sync), ("arrive", Arrive)])
        };
        let first = usize::from(reduces);
        let has_count = self.operands.len() > 1 + 2 * first;
        let barrier = Barrier {
            kind: kind.ok_or_else(|| self.modifiers.unknown())?,
            name: self.source(first, Type::U32)?,
            threads: if has_count {
                Some(self.source(first + 1, Type::U32)?)
            } else {
                None
            },
            predicate: if reduces {
                self.source(2 + usize::from(has_count), Type::U32)?
            } else {
                ZERO
            },
            to: if reduces { self.destination(0)? } else { SINK },
        };
        self.ops.push(Op::Barrier(barrier));
        Ok(())
    }

    pub(super) fn warp(&mut self, mnemonic: &str) -> Decoded<()> {
        if !self.modifiers.take("sync") {
            return Err("it needs `.sync` from sm_70 on".into());
        }
        let ty = if mnemonic == "elect" {
            Type::U32
        } else {
            self.modifiers.ty()?
        };
        let kind = match mnemonic {
            "elect" => Some(WarpKind::Elect),
            _ => self
                .modifiers
                .take_with(|word| warp_kind(mnemonic, word, ty)),
        };
        let kind = kind.ok_or_else(|| self.modifiers.unknown())?;
        let count = match kind {
            WarpKind::Shuffle(_) => 3,
            WarpKind::Elect => 0,
            _ => 1,
        };
        let inputs = self.sources(count + 1, ty)?;
        let mut from = [ZERO; 3];
        from[..count].copy_from_slice(&inputs[..count]);
        let op = WarpOp {
            kind,
            members: inputs[count],
            to: self.destination_pair()?,
            from,
        };
        self.ops.push(Op::Warp(op));
        Ok(())
    }
}

fn warp_kind(mnemonic: &str, modifier: &str, ty: Type) -> Option<WarpKind> {
    Some(match (mnemonic, modifier) {
        _ if ty.is_float() => return None,
        ("shfl", "up") => WarpKind::Shuffle(Shuffle::Up),
        ("shfl", "down") => WarpKind::Shuffle(Shuffle::Down),
        ("shfl", "bfly") => WarpKind::Shuffle(Shuffle::Butterfly),
        ("shfl", "idx") => WarpKind::Shuffle(Shuffle::Index),
        ("vote", "all") => WarpKind::All,
        ("vote", "any") => WarpKind::Any,
        ("vote", "uni") => WarpKind::Uniform,
        ("vote", "ballot") => WarpKind::Ballot,
        ("match", "any") => WarpKind::MatchAny(ty),
        ("match", "all") => WarpKind::MatchAll(ty),
        ("redux", "add") => WarpKind::Reduce(Reduction::Add, ty),
        ("redux", "min") => WarpKind::Reduce(Reduction::Min, ty),
        ("redux", "max") => WarpKind::Reduce(Reduction::Max, ty),
        ("redux", "and") => WarpKind::Reduce(Reduction::And, ty),
        ("redux", "or") => WarpKind::Reduce(Reduction::Or, ty),
        ("redux", "xor") => WarpKind::Reduce(Reduction::Xor, ty),
        _ => return None,
    })
}
