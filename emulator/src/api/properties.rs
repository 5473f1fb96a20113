//! `cudaGetDeviceProperties`, with the layout of CUDA 13.

use super::pointer::Out;
use crate::gpu::attributes::Attribute::{self, *};
use crate::gpu::device::{Device, MEMORY_BYTES, NAME};

const BYTES: usize = 1008;

/// The `int` fields of `cudaDeviceProp` that are not 0, by offset.
const INTS: &[(usize, Attribute)] = &[
    (304, RegistersPerBlock),
    (308, WarpSize),
    (320, ThreadsPerBlock),
    (324, BlockX),
    (328, BlockY),
    (332, BlockZ),
    (336, GridX),
    (340, GridY),
    (344, GridZ),
    (360, Major),
    (364, Minor),
    (384, Multiprocessors),
    (392, CanMapHostMemory),
    (560, ConcurrentKernels),
    (568, PciBus),
    (576, PciDomain),
    (584, CopyEngines),
    (588, UnifiedAddressing),
    (592, MemoryBusWidth),
    (596, L2CacheBytes),
    (604, ThreadsPerMultiprocessor),
    (608, StreamPriorities),
    (612, GlobalL1Cache),
    (616, LocalL1Cache),
    (632, RegistersPerMultiprocessor),
    (636, ManagedMemory),
    (656, ConcurrentManagedAccess),
    (660, ComputePreemption),
    (664, HostPointerForRegisteredMemory),
    (668, CooperativeLaunch),
    (688, BlocksPerMultiprocessor),
    (704, HostRegister),
    (712, ReadOnlyHostRegister),
    (720, MemoryPools),
    (724, Rdma),
    (728, RdmaFlushOptions),
    (732, RdmaWritesOrdering),
    (760, NumaNode),
    (768, HostNumaNode),
];

/// The same for its `size_t` fields.
const SIZES: &[(usize, Attribute)] = &[
    (296, SharedPerBlock),
    (312, MaxPitch),
    (352, ConstantMemory),
    (368, TextureAlignment),
    (376, TexturePitchAlignment),
    (552, SurfaceAlignment),
    (624, SharedPerMultiprocessor),
    (672, SharedPerBlockOptIn),
    (696, SharedReservedPerBlock),
];

const UUID_OFFSET: usize = 256;
const MEMORY_OFFSET: usize = 288;

fn properties(device: &Device) -> [u8; BYTES] {
    let mut properties = [0; BYTES];
    let mut put =
        |offset: usize, bytes: &[u8]| properties[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, NAME.as_bytes());
    put(UUID_OFFSET, &device.uuid());
    put(MEMORY_OFFSET, &MEMORY_BYTES.to_ne_bytes());
    for (offset, attribute) in INTS {
        put(*offset, &attribute.of(device).to_ne_bytes());
    }
    for (offset, attribute) in SIZES {
        put(*offset, &(attribute.of(device) as usize).to_ne_bytes());
    }
    properties
}

export!(
    fn cudaGetDeviceProperties(call: Call, result: Out<[u8; BYTES]>, device: i32) {
        result.set(properties(call.device(device)?))?;
    }
);
