//! Addresses, loads, stores, atomics and fences.

use super::{Decoded, Decoder, integer, real};
use crate::code::{
    Access, Atomic, FRAME, Formula, Mode, Op, Order, SINK, Scope, Space, ZERO, window,
};
use crate::syntax::Operand;
use crate::types::Type;

/// Modifiers that steer caches, and that the memory model ignores.
fn is_cache_hint(word: &str) -> bool {
    matches!(word, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" | "nc")
        || word.starts_with("L1::")
        || word.starts_with("L2::")
}

impl Decoder<'_> {
    pub(super) fn space(&mut self) -> Space {
        let space = self.modifiers.take_with(|word| match word {
            "global" => Some(Space::Global),
            "const" => Some(Space::Constant),
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "local" => Some(Space::Local),
            "param" | "param::entry" | "param::func" => Some(Space::Parameter),
            _ => None,
        });
        space.unwrap_or(Space::Generic)
    }

    pub(super) fn order(&mut self) -> Option<Order> {
        self.modifiers.take_with(|word| match word {
            "weak" => Some(Order::Weak),
            "relaxed" => Some(Order::Relaxed),
            "acquire" => Some(Order::Acquire),
            "release" => Some(Order::Release),
            "acq_rel" | "sc" => Some(Order::AcquireRelease),
            _ => None,
        })
    }

    pub(super) fn scope(&mut self) -> Option<Scope> {
        self.modifiers.take_with(|word| match word {
            "cta" | "cluster" => Some(Scope::Block),
            "gpu" | "gl" => Some(Scope::Device),
            "sys" => Some(Scope::System),
            _ => None,
        })
    }

    /// Drops cache hints, and says how many operands they brought along.
    pub(super) fn cache_hints(&mut self) -> usize {
        let policy = self.modifiers.take("L2::cache_hint");
        while self
            .modifiers
            .take_with(|word| is_cache_hint(word).then_some(()))
            .is_some()
        {}
        policy.into()
    }

    /// A weak access to elements of type `ty`, at the address in this operand.
    pub(super) fn access(
        &mut self,
        position: usize,
        mut space: Space,
        ty: Type,
    ) -> Decoded<Access> {
        let Operand::Address(base, offset) = self.operand(position)? else {
            return Err(format!("operand {} is not an address", position + 1));
        };
        if space == Space::Generic && self.is_shared_variable(base) {
            space = Space::Shared;
        }
        let (base, offset) = match &**base {
            Operand::Frame(place) => (FRAME, offset.wrapping_add(place.start.into())),
            base => (self.value(base, Type::U64)?, *offset),
        };
        Ok(Access {
            base,
            offset: self.constant(offset),
            space,
            width: ty.bytes().min(8),
            signed: ty.is_signed() && ty.lanes == 1,
            order: Order::Weak,
            scope: Scope::Block,
        })
    }

    /// The elements of a vector operand, checked against the `.v` modifier.
    fn vector(&mut self, position: usize, ty: Type) -> Decoded<Vec<Operand>> {
        let count = self
            .modifiers
            .choose(&[("v2", 2), ("v4", 4), ("v8", 8)])
            .unwrap_or(1);
        let elements = self.elements(position)?;
        if elements.len() != count * usize::from(ty.bytes().div_ceil(8)) {
            return Err("its vector has the wrong number of elements".into());
        }
        Ok(elements.to_vec())
    }

    pub(super) fn load_or_store(&mut self, stores: bool) -> Decoded<()> {
        let (ty, space) = (self.modifiers.wide_type()?, self.space());
        let hints = self.cache_hints();
        self.expect_operands(2 + hints)?;
        let mut access = self.access(usize::from(!stores), space, ty)?;
        self.modifiers.take("mmio");
        if self.modifiers.take("volatile") {
            (access.order, access.scope) = (Order::Relaxed, Scope::System);
        } else if let Some(order) = self.order().filter(|&order| order != Order::Weak) {
            (access.order, access.scope) = (order, self.scope().ok_or("it lacks a scope")?);
        }
        if ty.bits > 64 && access.order != Order::Weak {
            return Err("the emulator has no indivisible 128-bit access".into());
        }
        let elements = self.vector(usize::from(stores), ty)?;
        let op = if stores {
            let from = elements.iter().map(|element| self.value(element, ty));
            Op::Store {
                access,
                from: from.collect::<Decoded<_>>()?,
            }
        } else {
            let to = elements.iter().map(|element| self.register(element));
            Op::Load {
                access,
                to: to.collect::<Decoded<_>>()?,
            }
        };
        self.ops.push(op);
        Ok(())
    }

    pub(super) fn atomic(&mut self, fetches: bool) -> Decoded<()> {
        let (mut mode, space, first) = (self.typed_mode()?, self.space(), usize::from(fetches));
        let ty = mode.ty;
        let names = [
            "add", "and", "or", "xor", "inc", "dec", "min", "max", "exch", "cas",
        ];
        let name = self
            .modifiers
            .one_of(&names)
            .ok_or_else(|| self.modifiers.unknown())?;
        let formula: Formula = match name {
            "add" if ty.is_float() => real::sum,
            "min" if ty.is_float() => real::minimum,
            "max" if ty.is_float() => real::maximum,
            "add" => |old, b, _, _| old.wrapping_add(b),
            "min" => integer::minimum,
            "max" => integer::maximum,
            "and" => |old, b, _, _| old & b,
            "or" => |old, b, _, _| old | b,
            "xor" => |old, b, _, _| old ^ b,
            "inc" => |old, b, _, m| if old >= m.ty.truncate(b) { 0 } else { old + 1 },
            "dec" => |old, b, _, m| {
                if old == 0 || old > m.ty.truncate(b) {
                    b
                } else {
                    old - 1
                }
            },
            "exch" => |_, b, _, _| b,
            _ => |old, b, c, m| if old == m.ty.truncate(b) { c } else { old },
        };
        mode.flush_subnormals =
            !self.modifiers.take("noftz") && ty == Type::F32 && space != Space::Shared;
        let hints = self.cache_hints();
        self.expect_operands(first + 2 + usize::from(name == "cas") + hints)?;
        let access = Access {
            order: self.order().unwrap_or(Order::Relaxed),
            scope: self.scope().unwrap_or(Scope::Device),
            ..self.access(first, space, ty)?
        };
        let last = if name == "cas" {
            self.source(first + 2, ty)?
        } else {
            ZERO
        };
        let mut elements = Vec::new();
        for (index, operand) in self.vector(first + 1, ty)?.iter().enumerate() {
            let to = match self.elements(0)?.get(index) {
                _ if !fetches => SINK,
                Some(to) => self.register(to)?,
                None => return Err("its vectors differ in length".into()),
            };
            elements.push([to, self.value(operand, ty)?, last]);
        }
        self.ops.push(Op::Atomic(Box::new(Atomic {
            access,
            formula,
            mode,
            elements,
        })));
        Ok(())
    }

    pub(super) fn fence(&mut self) -> Decoded<()> {
        let order = self.order().unwrap_or(Order::AcquireRelease);
        let scope = if self.modifiers.take("proxy") {
            if !self.modifiers.take("alias") {
                // Asynchronous copies finish at once, so there is nothing else to order.
                self.modifiers.take("async");
                self.space();
                return Ok(());
            }
            Scope::System
        } else {
            self.modifiers.take("mbarrier_init");
            self.scope().ok_or("it lacks a scope")?
        };
        self.ops.push(Op::Fence { order, scope });
        Ok(())
    }

    /// Instructions that only advise the hardware. Kernels on a stream never overlap here, so
    /// `griddepcontrol` has nothing to wait for.
    pub(super) fn hint(&mut self, mnemonic: &str) -> Decoded<()> {
        self.modifiers = Default::default();
        if mnemonic == "createpolicy" {
            self.copy(self.destination(0)?, ZERO);
        }
        Ok(())
    }

    /// Only shared addresses differ from their generic form: local and parameter addresses keep
    /// their window, and constants lie in device memory.
    pub(super) fn convert_address(&mut self) -> Decoded<()> {
        let (to_space, space) = (self.modifiers.take("to"), self.space());
        let formula: Formula = match (space, to_space) {
            (Space::Shared, true) => |a, _, _, _| a.wrapping_sub(window::SHARED),
            (Space::Shared, false) => |a, _, _, _| window::SHARED | Type::U32.truncate(a),
            (Space::Local, false) => |a, _, _, _| window::LOCAL | Type::U32.truncate(a),
            _ => |a, _, _, _| a,
        };
        let mode = self.typed_mode()?;
        self.compute(1, mode, formula)
    }

    pub(super) fn test_space(&mut self) -> Decoded<()> {
        let address = self.sources(1, Type::U64)?[0];
        let window = match self.space() {
            Space::Shared => window::SHARED,
            Space::Local => window::LOCAL,
            Space::Parameter => window::PARAMETER,
            Space::Generic => return Err(self.modifiers.unknown()),
            space => {
                let (constant, to) = (space == Space::Constant, self.destination(0)?);
                self.ops.push(Op::InDeviceMemory {
                    constant,
                    address,
                    to,
                });
                return Ok(());
            }
        };
        let inputs = [address, self.constant(window)];
        self.finish(&inputs, Mode::default(), |a, b, _, _| {
            (window::of(a) == b).into()
        })
    }
}
