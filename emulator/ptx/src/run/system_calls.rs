//! The functions that the driver provides to kernels.

use super::memory::Accessor;
use super::printf::{self, Source};
use super::thread::Thread;
use super::{Run, coordinates};
use crate::FaultKind;
use crate::code::{Access, Call, Order, Scope, Space, SystemCall};
use crate::fault::Problem;

/// Reads memory as one thread sees it.
struct View<'v, 'a> {
    run: &'v mut Run<'a>,
    thread: &'v mut Thread<'a>,
}

impl Source for View<'_, '_> {
    fn read(&mut self, address: u64, width: u8) -> Result<u64, Problem> {
        let (order, scope, space) = (Order::Weak, Scope::Block, Space::Generic);
        let access = Access {
            base: 0,
            offset: 1,
            space,
            width,
            signed: false,
            order,
            scope,
        };
        let (who, stack) = (self.thread.who, &mut self.thread.stack);
        let mut accessor = Accessor {
            who,
            slots: &mut [address, 0],
            stack,
        };
        self.run.memory.load(&mut accessor, &access, &[0])?;
        Ok(accessor.slots[0])
    }
}

impl<'a> Run<'a> {
    pub(super) fn system_call(
        &mut self,
        thread: &mut Thread<'a>,
        which: SystemCall,
        call: &Call,
    ) -> Result<(), Problem> {
        let mut arguments = [0; 4];
        for (argument, place) in arguments.iter_mut().zip(&call.arguments) {
            let bytes = thread.parameter(place).iter().rev();
            *argument = bytes.fold(0, |value, &byte| value << 8 | u64::from(byte));
        }
        let result = match which {
            SystemCall::Printf if arguments[0] == 0 => u64::MAX,
            SystemCall::Printf => {
                let view = &mut View { run: self, thread };
                let (text, count) = printf::format(view, arguments[0], arguments[1])?;
                self.machine.print(&text);
                count
            }
            SystemCall::AssertFail => {
                let detail = self.assertion(thread, arguments)?;
                return Err(Problem::new(FaultKind::Assertion, detail));
            }
            SystemCall::Malloc => self.machine.allocate(arguments[0]).unwrap_or(0),
            SystemCall::Free => {
                self.free(thread, arguments[0])?;
                0
            }
        };
        for place in &call.results {
            let bytes = thread.parameter(place).iter_mut();
            bytes
                .zip(result.to_le_bytes())
                .for_each(|(byte, value)| *byte = value);
        }
        Ok(())
    }

    fn free(&mut self, thread: &Thread, address: u64) -> Result<(), Problem> {
        // Stores that are still held back must not land in the memory's next life.
        self.memory
            .fence(thread.who, Order::AcquireRelease, Scope::System);
        self.memory.backing.host.forget_mappings();
        if address == 0 || self.machine.release(address) {
            return Ok(());
        }
        let detail = format!("free of {address:#x}, which malloc did not return");
        Err(Problem::new(FaultKind::IllegalAddress, detail))
    }

    fn assertion(
        &mut self,
        thread: &mut Thread<'a>,
        arguments: [u64; 4],
    ) -> Result<String, Problem> {
        let [condition, file, line, function] = arguments;
        let [bx, by, bz] = thread.block;
        let [tx, ty, tz] = coordinates(thread.who.thread.into(), self.launch.block);
        let mut view = View { run: self, thread };
        let mut text = |at| {
            view.string(at, usize::MAX)
                .map(|s| String::from_utf8_lossy(&s).into_owned())
        };
        let (file, function, condition) = (text(file)?, text(function)?, text(condition)?);
        Ok(format!(
            "{file}:{line}: {function}: block: [{bx},{by},{bz}], thread: [{tx},{ty},{tz}] \
             Assertion `{condition}` failed."
        ))
    }
}
