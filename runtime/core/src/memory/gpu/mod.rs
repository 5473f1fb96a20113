//! The GPU heap's memory and its fabric. They start inside a world collective, once the program
//! has chosen its GPU.

mod device_heaps;
mod pieces;
mod pinned_heaps;
mod placement;
mod registration;
mod sharing;
pub mod trial;
mod unmapping;

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use symheap_kernels::layout::{LANES_OFFSET, STAGING_BYTES, staging_bytes};
use symheap_process::lock;
use symheap_transports::shm::Segment;
use symheap_transports::{self as transports, Link, Nic, Piece, Remote};

use super::growth::Space;
use super::region::NetPath;
use super::{Agent, Capacity, Heap, Memory, Region, RegionId};
use crate::cuda::driver::{self, Context, Stream, Uuid};
use crate::cuda::memory::PinnedSegment;
use crate::cuda::sys::CUdevice_attribute as Attribute;
use crate::cuda::{Copier, virtual_memory};
use crate::engine::ProxyMemory;
use crate::job::causes::Subject;
use crate::job::numa::Node;
use crate::job::settings::{GpuMapping, format_size};
use crate::job::{JobState, Result, Setup};
use crate::net::{Fabric, Registered};
use device_heaps::DeviceHeaps;
use pinned_heaps::PinnedHeaps;
use placement::{Placed, Placement};
pub(crate) use registration::Registration;

/// This PE's heap, and those that it has mapped.
enum Heaps {
    Device(DeviceHeaps),
    Pinned(PinnedHeaps),
}

/// Whether any PEs of this host have one GPU between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuSharing {
    None,
    TimeSliced,
    Mps,
}

/// What backs the GPU heap.
pub(crate) struct GpuMemory {
    pub(super) space: Mutex<Space>,
    pub registration: Registration,
    sharing: GpuSharing,
    /// Where GPUs have no atomics in common and there is no fabric, they take a lock for each.
    pub locks_atomics: bool,
    /// The percentage of this GPU that the kernels of its PEs may want at once. At least 100.
    pub demand: u32,
    pub copier: Copier,
    /// Absent when mapped memory serves everything.
    pub fabric: Option<Arc<Fabric>>,
    /// By the offset of their piece. The staging area is with the first.
    registered: Mutex<BTreeMap<u64, Vec<Registered>>>,
    /// The heaps and the staging area, which kernels may be using.
    in_use: ManuallyDrop<(Heaps, PinnedSegment)>,
}

impl GpuMemory {
    /// Host memory for the control block, the ring, and what kernels send from private memory.
    pub fn staging(&self) -> &PinnedSegment {
        &self.in_use.1
    }

    fn heaps(&self) -> &Heaps {
        &self.in_use.0
    }

    fn registered(&self) -> MutexGuard<'_, BTreeMap<u64, Vec<Registered>>> {
        lock(&self.registered)
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        self.fabric = None;
        self.registered().clear();
        if self.copier.job.may_free_gpu() {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.in_use) };
        }
    }
}

/// The proxy's way to the peers that kernels cannot reach.
pub(crate) struct ProxyLink {
    pub link: Box<dyn Link>,
    pub nic: Arc<dyn Nic>,
    pub memory: ProxyMemory,
}

#[derive(Serialize, Deserialize)]
struct GpuRecord {
    uuid: Uuid,
    /// Only under MPS.
    mps_share: Option<u32>,
    /// What a heap may grow to, in GPU memory and in host memory.
    on_gpu: Capacity,
    on_host: Capacity,
    granularity: Result<u64, String>,
    /// The size that the user wants the heap to start with.
    start_size: u64,
    wants_host_memory: bool,
}

impl Memory {
    /// Known once the GPU heap has started.
    pub fn gpu_sharing(&self) -> Option<GpuSharing> {
        self.gpu.get().map(|gpu| gpu.sharing)
    }

    /// Collective. Makes the GPU heap on the current GPU, and adds its region.
    pub(crate) fn start_gpu(&self, setup: &Setup<'_>) -> Result<(&GpuMemory, Option<ProxyLink>)> {
        let settings = &self.job.settings;
        let refused = |error: driver::Error| {
            setup.fail_explained(Subject::Gpu, format_args!("starting the GPU heap: {error}"))
        };
        let context = Context::current().map_err(refused)?;
        let stream = Stream::new(&context).map_err(refused)?;
        let mine = describe_gpu(&context, &self.job).map_err(refused)?;
        let gpus = setup.gather("GPUs", &mine)?;
        let sharing = sharing::find(setup, &gpus);

        self.check_budget(setup, staging_bytes(setup.job.n_pes), true)?
            .map_err(|why| {
                setup.fail(format!(
                    "kernels need a staging area in host memory, but {why}"
                ))
            })?;
        let staging = Segment::create("symheap-staging", staging_bytes(setup.job.n_pes), 1)
            .map_err(|error| setup.broken(error))?;
        if let Some(node) = Node::of_device(&context.pci_address().map_err(refused)?) {
            node.prefer_for(staging.address(), staging.len());
        }
        let staging = PinnedSegment::new(&context, staging).map_err(refused)?;
        let placement = Placement {
            setup,
            memory: self,
            stream: &stream,
            gpus: &gpus,
        };
        let (fabric, placed) = placement.place()?;
        let Placed {
            heaps,
            layout,
            registration,
            registered,
            locks_atomics,
        } = placed;
        let (mut peers, on_gpu) = match &heaps {
            Heaps::Device(heaps) => (heaps.addresses(setup), true),
            Heaps::Pinned(heaps) => (heaps.segments.addresses(setup), false),
        };
        let start = peers[self.job.pe as usize];
        if settings.gpu_mapping == GpuMapping::None {
            peers.fill(0);
        }
        context.sync_memory_operations().map_err(refused)?;
        // SAFETY: the piece is mapped, and the peers' test writes to it are over.
        unsafe { stream.zero(start + layout.internal.start, LANES_OFFSET as u64) }
            .map_err(refused)?;

        let memory = ProxyMemory {
            pe: self.job.pe,
            n_pes: self.job.n_pes,
            heap: start,
            heap_len: layout.internal.end,
            staging: staging.segment.address(),
        };
        let near = (!on_gpu).then_some(&*peers);
        let connected = fabric
            .as_ref()
            .map(|fabric| connect(setup, fabric, registered, memory, near));
        let (registered, link) = connected.transpose()?.unzip();
        let fabric = fabric.map(Arc::new);
        let mapped = (0..)
            .zip(&peers)
            .filter(|&(pe, &base)| base != 0 && pe != self.job.pe)
            .count();
        let locks = if locks_atomics {
            "; atomics are not native, and take a lock"
        } else {
            ""
        };
        let rest = fabric.as_ref().map_or(locks.into(), |fabric| {
            format!(
                "; the other {}, and atomics, go through the proxy and {}",
                self.job.n_pes as usize - 1 - mapped,
                fabric.nic.describe()
            )
        });
        symheap_log::info!(
            "GPU heap of up to {} on GPU {}, registration {}: it maps {mapped} of its peers{rest}",
            format_size(layout.capacity.bytes),
            context.device(),
            registration.name()
        );

        let net = fabric.clone().map(|fabric| NetPath {
            fabric,
            origin: Remote {
                region: ProxyMemory::HEAP,
                offset: 0,
            },
            is_local_buffer: true,
        });
        self.regions.add(Region {
            id: RegionId::GPU_HEAP,
            start,
            len: 0.into(),
            internal: layout.internal.start,

            peers,
            on_gpu,
            agent: net.as_ref().map_or(Agent::Gpu, NetPath::agent),
            net,
        });
        // CUDA refuses a copy that spans two ranges of pinned memory.
        let joins_pieces = on_gpu;
        let gpu = GpuMemory {
            space: Space::new(layout.capacity, layout.unit, joins_pieces).into(),
            registration,
            sharing,
            locks_atomics,
            demand: sharing::demand(setup, &gpus),
            copier: Copier::new(stream, self.job.clone()),
            fabric,
            registered: Mutex::new(
                registered
                    .map(|it| (layout.internal.start, it))
                    .into_iter()
                    .collect(),
            ),
            in_use: ManuallyDrop::new((heaps, staging)),
        };
        let gpu = self.gpu.get_or_init(|| gpu);
        let start_size = gpus.iter().map(|gpu| gpu.start_size).max().unwrap_or(0);
        self.take_start_size(setup, start_size.min(layout.capacity.bytes))?;
        Ok((gpu, link))
    }

    /// The heap can still grow later, so a refusal is only a warning.
    fn take_start_size(&self, setup: &Setup<'_>, size: u64) -> Result<()> {
        if size > 0
            && let Err(why) = self.grow(setup, Heap::Gpu, size)?
            && self.job.pe == 0
        {
            symheap_log::warn!(
                "the GPU heap starts empty, and not with the {} of SYMHEAP_GPU_HEAP_START or NVSHMEM_SYMMETRIC_SIZE: {why}",
                format_size(size)
            );
        }
        Ok(())
    }
}

fn describe_gpu(context: &Context, job: &JobState) -> driver::Result<GpuRecord> {
    let (settings, addresses) = (&job.settings, Capacity::of_addresses(job.node_pes().len()));
    let major = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    let minor = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (major, minor) < (7, 5) {
        return Err(driver::Error::other(format!(
            "GPU {} has compute capability {major}.{minor}, for which symheap has no kernels. Use one of 7.5 or newer",
            context.device()
        )));
    }
    Ok(GpuRecord {
        uuid: context.uuid()?,
        mps_share: (context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0)
            .then(sharing::mps_share),
        on_gpu: Capacity::in_gpu_memory(settings, addresses, context.total_memory()?),
        on_host: Capacity::in_host_memory(settings, addresses),
        granularity: virtual_memory::granularity(context).map_err(|error| error.to_string()),
        start_size: settings.gpu_heap_start,
        wants_host_memory: settings.gpu_heap_on_host,
    })
}

/// Opens the heap's first piece to the peers. `near` has the heaps that the CPU can reach.
fn connect(
    setup: &Setup<'_>,
    fabric: &Fabric,
    heap: Option<Registered>,
    memory: ProxyMemory,
    near: Option<&[u64]>,
) -> Result<(Vec<Registered>, ProxyLink)> {
    let staging = Piece {
        region: ProxyMemory::STAGING,
        ..Piece::buffer(
            "kernels' staging area",
            memory.staging,
            STAGING_BYTES as u64,
            transports::Backing::Host,
        )
    };
    // SAFETY: the staging area is dropped after the registrations.
    let staging = unsafe { fabric.register(&staging) }.map_err(|error| setup.broken_rdma(error))?;
    let link = fabric.take_proxy_link(near);
    let mine = heap.into_iter().chain([staging]).collect();
    let registered = fabric
        .publish(setup, Ok(mine))?
        .map_err(|why| setup.fail(why))?;
    let nic = fabric.nic.clone();
    Ok((registered, ProxyLink { link, nic, memory }))
}
