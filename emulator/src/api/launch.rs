//! Launching kernels.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

use symheap_ptx::Kernel;

use super::call::Call;
use super::function::EntryPoint;
use super::pointer::{Arguments, In, Out};
use crate::error::{Result, error, require};
use crate::gpu::launch::{self, Geometry};
use crate::gpu::stream::Stream;
use crate::handle::Handle;

#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3([u32; 3]);

/// `CUlaunchConfig`, where `Size` is 32 bits wide, and `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Config<Size> {
    grid: Dim3,
    block: Dim3,
    dynamic_shared: Size,
    stream: Handle<Stream>,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`
#[repr(C)]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// Marks and values, in turn: another way to pass arguments.
type Extra = In<In<c_void>>;

type Request = (Geometry, Handle<Stream>);

thread_local! {
    // What stood between `<<<` and `>>>`. Never dropped: `atexit` handlers may launch kernels.
    static CHEVRONS: RefCell<ManuallyDrop<Vec<Request>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn geometry(grid: [u32; 3], block: [u32; 3], dynamic_shared: impl Into<u64>) -> Geometry {
    Geometry {
        grid,
        block,
        dynamic_shared: dynamic_shared.into(),
        cooperative: false,
    }
}

fn cooperative(geometry: Geometry) -> Geometry {
    Geometry {
        cooperative: true,
        ..geometry
    }
}

impl<Size: Into<u64>> Config<Size> {
    fn request(self) -> Result<Request> {
        const COOPERATIVE: u32 = 2;
        const CLUSTER_SIZE: u32 = 4;
        /// Hints about caches, scheduling and overlap, which a GPU may ignore.
        const HINTS: [u32; 10] = [0, 1, 3, 5, 6, 8, 9, 10, 14, 16];
        let mut geometry = geometry(self.grid.0, self.block.0, self.dynamic_shared);
        for Attribute { id, value, .. } in self.attributes.to_vec(self.attribute_count as usize)? {
            match id {
                COOPERATIVE => geometry.cooperative = value[0] != 0,
                CLUSTER_SIZE => require!(
                    value[..3] == [1; 3],
                    NotSupported,
                    "the emulator has no thread block clusters"
                ),
                _ => require!(
                    HINTS.contains(&id),
                    NotSupported,
                    "the emulator does not have launch attribute {id}"
                ),
            }
        }
        Ok((geometry, self.stream))
    }
}

fn unpack(extra: Extra, kernel: &Kernel) -> Result<Vec<u8>> {
    let (mut buffer, mut len) = (None, None);
    for index in (0..).step_by(2) {
        match extra.get_at(index)?.address() {
            0 => break,
            1 => buffer = Some(extra.get_at(index + 1)?.cast::<u8>()),
            2 => len = Some(extra.get_at(index + 1)?.cast::<usize>().get()?),
            mark => {
                return Err(error!(
                    InvalidValue,
                    "`extra` has the unknown mark {mark:#x}"
                ));
            }
        }
    }
    let needed = kernel.parameter_bytes;
    match buffer.zip(len) {
        Some((buffer, len)) if len >= needed => buffer.to_vec(needed),
        _ => Err(error!(
            InvalidValue,
            "kernel {}: `extra` needs a buffer of {needed} bytes, and its size", kernel.name
        )),
    }
}

fn start(
    call: Call,
    entry: EntryPoint,
    (geometry, stream): Request,
    arguments: Arguments,
    extra: Option<Extra>,
) -> Result {
    let stream = call.stream(stream)?;
    // The driver loads a kernel where its stream is; the runtime, on the current device.
    let function = entry.resolve(call, || {
        if call.is_runtime() {
            call.context()
        } else {
            Ok(stream.context.clone())
        }
    })?;
    require!(
        function.module.context.id == stream.context.id,
        InvalidHandle,
        "kernel {} and the stream belong to different contexts",
        function.code().name
    );
    let parameters = match extra.filter(|extra| !extra.is_null()) {
        Some(extra) => {
            require!(
                arguments.is_null(),
                InvalidValue,
                "both `kernelParams` and `extra` are given"
            );
            unpack(extra, function.code())?
        }
        None => arguments.pack(function.code())?,
    };
    launch::launch(&stream, function, geometry, parameters)
}

export!(
    #[per_thread("_ptsz")]
    fn cuLaunchKernel(
        call: Call,
        entry: EntryPoint,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: Handle<Stream>,
        arguments: Arguments,
        extra: Extra,
    ) {
        let geometry = geometry(
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            shared,
        );
        start(call, entry, (geometry, stream), arguments, Some(extra))?;
    }

    #[per_thread("_ptsz")]
    fn cuLaunchCooperativeKernel(
        call: Call,
        entry: EntryPoint,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: Handle<Stream>,
        arguments: Arguments,
    ) {
        let geometry = geometry(
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            shared,
        );
        start(
            call,
            entry,
            (cooperative(geometry), stream),
            arguments,
            None,
        )?;
    }

    #[per_thread("_ptsz")]
    fn cuLaunchKernelEx(
        call: Call,
        config: In<Config<u32>>,
        entry: EntryPoint,
        arguments: Arguments,
        extra: Extra,
    ) {
        start(
            call,
            entry,
            config.get()?.request()?,
            arguments,
            Some(extra),
        )?;
    }

    #[also(__cudaLaunchKernel)]
    #[per_thread("_ptsz")]
    fn cudaLaunchKernel(
        call: Call,
        entry: EntryPoint,
        grid: Dim3,
        block: Dim3,
        arguments: Arguments,
        shared: u64,
        stream: Handle<Stream>,
    ) {
        start(
            call,
            entry,
            (geometry(grid.0, block.0, shared), stream),
            arguments,
            None,
        )?;
    }

    #[per_thread("_ptsz")]
    fn cudaLaunchCooperativeKernel(
        call: Call,
        entry: EntryPoint,
        grid: Dim3,
        block: Dim3,
        arguments: Arguments,
        shared: u64,
        stream: Handle<Stream>,
    ) {
        start(
            call,
            entry,
            (cooperative(geometry(grid.0, block.0, shared)), stream),
            arguments,
            None,
        )?;
    }

    #[per_thread("_ptsz")]
    fn cudaLaunchKernelExC(
        call: Call,
        config: In<Config<u64>>,
        entry: EntryPoint,
        arguments: Arguments,
    ) {
        start(call, entry, config.get()?.request()?, arguments, None)?;
    }

    fn __cudaPushCallConfiguration(
        _: Call,
        grid: Dim3,
        block: Dim3,
        shared: u64,
        stream: Handle<Stream>,
    ) {
        CHEVRONS.with_borrow_mut(|stack| stack.push((geometry(grid.0, block.0, shared), stream)));
    }

    fn __cudaPopCallConfiguration(
        _: Call,
        grid: Out<Dim3>,
        block: Out<Dim3>,
        shared: Out<u64>,
        stream: Out<Handle<Stream>>,
    ) {
        let pushed = CHEVRONS.with_borrow_mut(|stack| stack.pop());
        let (geometry, handle) = pushed
            .ok_or_else(|| error!(MissingConfiguration, "a kernel was called without <<<>>>"))?;
        grid.set(Dim3(geometry.grid))?;
        block.set(Dim3(geometry.block))?;
        shared.set(geometry.dynamic_shared)?;
        stream.set(handle)?;
    }
);
