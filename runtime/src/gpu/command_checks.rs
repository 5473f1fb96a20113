//! Refuses a bad stream call when it is made. The kernel checks too, but later, and it knows
//! nothing of the caller's name.

use symheap_kernels::layout::{Command, CommandKind};

use crate::error::{Call, Result};
use crate::place::{Place, Space, Strided};
use crate::runtime::Runtime;

impl Runtime {
    pub(super) fn check_command(&self, call: Call, command: &Command) -> Result<()> {
        use CommandKind::*;
        let Command {
            dest,
            source,
            count,
            pe,
            ..
        } = *command;
        let size = u64::from(command.element_size);
        let len = count.saturating_mul(size);
        let in_gpu_heap = |place: Place, address: u64| match place.space {
            Space::GpuHeap => Ok(place),
            _ => Err(self.invalid(
                call,
                format_args!(
                    "address {address:#x} is in host memory, but a stream reaches only the GPU heap"
                ),
            )),
        };
        let range = |address, len| match len {
            0 => Ok(()),
            _ => in_gpu_heap(self.locate(call, address, len)?, address).map(drop),
        };
        let word = |address, size| {
            self.check_pe(call, pe)?;
            in_gpu_heap(self.locate_word(call, address, size)?, address).map(drop)
        };
        let transfer = |address, stride, local| {
            let contiguous = if stride == 1 { len } else { len.min(size) };
            let Some((first, _)) = self.check_transfer(call, address, local, contiguous, pe)?
            else {
                return Ok(());
            };
            self.check_stride(
                call,
                Strided { address, stride },
                in_gpu_heap(first, address)?,
                count,
                size,
            )
        };
        let members = || self.team(call, command.team).map(|team| team.members.size);

        match command.kind {
            Put | PutNbi | StridedPut => transfer(dest, command.dest_stride, source),
            Get | GetNbi | StridedGet => transfer(source, command.source_stride, dest),
            PutSignal | PutSignalNbi => {
                transfer(dest, 1, source).and_then(|()| word(command.signal, 8))
            }
            Signal => word(command.signal, 8),
            Store | Atomic => word(dest, size),
            Wait => range(dest, len),
            Fence | Quiet => Ok(()),
            Barrier | Sync => members().map(drop),
            Broadcast if pe as u32 >= members()? => Err(self.invalid(
                call,
                format_args!("the root, {pe}, is not a PE of the team"),
            )),
            Broadcast | Reduce | ReduceScatter => members().and_then(|_| range(dest, len)),
            Fcollect | Alltoall => range(dest, len.saturating_mul(members()?.into())),
        }
    }
}
