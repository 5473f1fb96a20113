//! The runtime's three-dimensional allocations, copies and fills, one slice at a time.

use super::call::Call;
use super::copy::{Direction, Queue, Rows, copy_rows, fill_rows};
use super::memory::allocate_rows;
use super::pointer::{In, Out};
use crate::error::{Result, require};
use crate::gpu::stream::Stream;
use crate::handle::Handle;
use crate::memory::buffer::{Address, Shape};

/// `cudaPitchedPtr`
#[repr(C)]
#[derive(Clone, Copy)]
struct Volume {
    start: Address,
    pitch: u64,
    width: u64,
    height: u64,
}

/// `cudaExtent`
#[repr(C)]
#[derive(Clone, Copy)]
struct Extent {
    width: u64,
    height: u64,
    depth: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Side {
    array: usize,
    position: [u64; 3],
    volume: Volume,
}

/// `cudaMemcpy3DParms`
#[repr(C)]
#[derive(Clone, Copy)]
struct Copy3d {
    source: Side,
    target: Side,
    extent: Extent,
    direction: Direction,
}

impl Volume {
    fn rows_at(self, [x, y, z]: [u64; 3]) -> Rows {
        let row = z.wrapping_mul(self.height).wrapping_add(y);
        (
            self.start
                .offset(row.wrapping_mul(self.pitch).wrapping_add(x)),
            self.pitch,
        )
    }
}

impl Side {
    fn slice(self, index: u64) -> Rows {
        let [x, y, z] = self.position;
        self.volume.rows_at([x, y, z.wrapping_add(index)])
    }
}

impl Extent {
    fn slice(self) -> Shape {
        Shape {
            width: self.width,
            height: self.height,
        }
    }
}

fn copy(call: Call, description: In<Copy3d>, queue: Queue) -> Result {
    let Copy3d {
        source,
        target,
        extent,
        direction,
    } = description.get()?;
    require!(
        source.array == 0 && target.array == 0,
        NotSupported,
        "the emulator has no arrays"
    );
    (0..extent.depth).try_for_each(|z| {
        copy_rows(
            call,
            target.slice(z),
            source.slice(z),
            extent.slice(),
            direction,
            queue,
        )
    })
}

fn fill(call: Call, volume: Volume, value: i32, extent: Extent, queue: Queue) -> Result {
    (0..extent.depth).try_for_each(|z| {
        fill_rows(
            call,
            volume.rows_at([0, 0, z]),
            &[value as u8],
            extent.slice(),
            queue,
        )
    })
}

export!(
    // The result is a `Volume`.
    fn cudaMalloc3D(call: Call, result: Out<u64>, extent: Extent) {
        result.set_at(2, extent.width)?;
        result.set_at(3, extent.height)?;
        let rows = extent.height.saturating_mul(extent.depth);
        result.set_at(1, allocate_rows(call, result, extent.width, rows)?)?;
    }

    #[per_thread("_ptds")]
    fn cudaMemcpy3D(call: Call, description: In<Copy3d>) {
        copy(call, description, None)?;
    }

    #[per_thread("_ptsz")]
    fn cudaMemcpy3DAsync(call: Call, description: In<Copy3d>, stream: Handle<Stream>) {
        copy(call, description, Some(stream))?;
    }

    #[per_thread("_ptds")]
    fn cudaMemset3D(call: Call, volume: Volume, value: i32, extent: Extent) {
        fill(call, volume, value, extent, None)?;
    }

    #[per_thread("_ptsz")]
    fn cudaMemset3DAsync(
        call: Call,
        volume: Volume,
        value: i32,
        extent: Extent,
        stream: Handle<Stream>,
    ) {
        fill(call, volume, value, extent, Some(stream))?;
    }
);
