//! `mbarrier` and `cp.async`, as loads, stores and atomics on shared memory.
//!
//! An mbarrier is one word: its phase in bit 63, the arrivals that each phase expects in bits 32
//! and up, and those still pending in the low half.

use super::{Decoded, Decoder};
use crate::code::{Access, Atomic, Formula, Mode, Op, Order, SINK, Scope, Slot, Space, ZERO};
use crate::types::{Class, Type};

const PHASE: u64 = 1 << 63;

/// `count` arrivals, of which `leaving` never come again.
fn arrive(state: u64, count: u64, leaving: u64, _: &Mode) -> u64 {
    let expected = ((state & !PHASE) >> 32).wrapping_sub(leaving) & 0xf_ffff;
    match (state as u32).wrapping_sub(count as u32) {
        0 => !state & PHASE | expected << 32 | expected,
        pending => state & PHASE | expected << 32 | u64::from(pending),
    }
}

impl Decoder<'_> {
    pub(super) fn memory_barrier(&mut self) -> Decoded<()> {
        let names = [
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "test_wait",
            "try_wait",
        ];
        let name = self
            .modifiers
            .one_of(&names)
            .ok_or_else(|| self.modifiers.unknown())?;
        let (mode, space, order) = (self.typed_mode()?, self.space(), self.order());
        self.scope();
        let access = self.access(usize::from(!name.starts_with("in")), space, Type::U64)?;
        match name {
            "init" => {
                let count = self.source(1, Type::U32)?;
                let state =
                    self.temporary(&[count], mode, |a, _, _, _| (a & 0xf_ffff) * 0x1_0000_0001);
                self.ops.push(Op::Store {
                    access,
                    from: [state].into(),
                });
            }
            "inval" => self.ops.push(Op::Store {
                access,
                from: [ZERO].into(),
            }),
            "arrive" | "arrive_drop" => {
                self.modifiers.take("noComplete");
                let count = if self.operands.len() > 2 {
                    self.source(2, Type::U32)?
                } else {
                    self.constant(1)
                };
                let leaving = if name == "arrive" { ZERO } else { count };
                let access = Access {
                    order: order.unwrap_or(Order::Release),
                    ..access
                };
                self.arrive(access, [self.destination(0)?, count, leaving]);
            }
            _ => {
                let has_passed: Formula = if self.modifiers.take("parity") {
                    |state, parity, _, _| state >> 63 ^ parity & 1
                } else {
                    |state, token, _, _| (state ^ token) >> 63
                };
                let inputs = [self.scratch(), self.source(2, Type::U64)?];
                let access = Access {
                    order: order.unwrap_or(Order::Acquire),
                    ..access
                };
                self.ops.push(Op::Load {
                    access,
                    to: [inputs[0]].into(),
                });
                self.finish(&inputs, mode, has_passed)?;
            }
        }
        Ok(())
    }

    fn arrive(&mut self, access: Access, slots: [Slot; 3]) {
        let (mode, elements) = (Mode::default(), vec![slots]);
        self.ops.push(Op::Atomic(Box::new(Atomic {
            access,
            formula: arrive,
            mode,
            elements,
        })));
    }

    /// The copy is made at once, so waiting for it does nothing.
    pub(super) fn copy_async(&mut self) -> Decoded<()> {
        if !self.modifiers.take("async") || self.modifiers.take("bulk") {
            return Err("the emulator has no bulk copies".into());
        }
        if self
            .modifiers
            .one_of(&["commit_group", "wait_group", "wait_all"])
            .is_some()
        {
            return Ok(());
        }
        let space = self.space();
        if self.modifiers.take("mbarrier") && self.modifiers.take("arrive") {
            let ty = self.modifiers.ty()?;
            if self.modifiers.take("noinc") {
                let access = Access {
                    order: Order::Release,
                    ..self.access(0, space, ty)?
                };
                let one = self.constant(1);
                self.arrive(access, [SINK, one, ZERO]);
            } else {
                self.ops.push(Op::Fence {
                    order: Order::Release,
                    scope: Scope::Block,
                });
            }
            return Ok(());
        }
        let (hints, size) = (self.cache_hints(), self.immediate(2)?);
        let copied = if self.operands.len() == 3 + hints {
            size
        } else {
            self.immediate(3)?
        };
        if !matches!(size, 4 | 8 | 16) || copied > size || self.space() != Space::Global {
            return Err("it must copy at most 4, 8 or 16 bytes from global memory".into());
        }
        let element = if copied == size {
            Type::U32
        } else {
            Type::scalar(Class::Unsigned, 8)
        };
        let (to, from) = (
            self.access(0, space, element)?,
            self.access(1, Space::Global, element)?,
        );
        let width = u64::from(element.bytes());
        let mut values = vec![ZERO; (size / width) as usize];
        let start = self.temporary(&[from.base, from.offset], Mode::default(), |a, b, _, _| {
            a.wrapping_add(b)
        });
        for (index, value) in (0..copied / width).zip(&mut values) {
            *value = self.scratch();
            let access = Access {
                base: start,
                offset: self.constant(index * width),
                ..from
            };
            self.ops.push(Op::Load {
                access,
                to: [*value].into(),
            });
        }
        self.ops.push(Op::Store {
            access: to,
            from: values.into(),
        });
        Ok(())
    }
}
