//! GPU start-up, which happens inside a world collective once the program has chosen its GPU.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use serde::{Deserialize, Serialize};
use symheap_kernels::layout::{
    self, DeviceState, INTERNAL_BYTES, MAX_TEAMS, SCRATCH_BYTES, STAGING_BYTES, Team,
};
use symheap_transports::shm::{Mapped, Segment, ShmLink};
use symheap_transports::{Endpoint, Exchange, Memory, Region};

use super::command::Builtin;
use super::driver::{self, Context, Stream, Uuid};
use super::memory::{DeviceBuffer, PinnedSegment};
use super::placement::{Placed, Placement};
use super::proxy_thread::ProxyThread;
use super::staging::Staging;
use super::{Copier, Gpu, Resources};
use crate::backoff::Patience;
use crate::causes::Subject;
use crate::engine::{Proxy, ProxyMemory, Sender};
use crate::error::{Call, Result};
use crate::fabric::{Arena, Fabric, GpuCopy, Network, Split};
use crate::heap::{Allocator, size};
use crate::phase::Phase;
use crate::place::Span;
use crate::runtime::Runtime;
use crate::settings::{GpuMapping, format_size};
use crate::trace;

/// `CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER`: this GPU's kernels see the NIC's writes in order.
const WRITES_ORDERED_FOR_OWNER: i32 = 100;

const _: () = assert!(symheap_bootstrap::MAX_PES as usize <= layout::MAX_PES);

#[derive(Serialize, Deserialize)]
struct Introduction {
    uuid: Uuid,
    uses_mps: bool,
    default_size: u64,
}

impl Runtime {
    /// Collective. Starts the GPU heap on the current GPU, unless it has started.
    pub fn start_gpu(&self, call: Call) -> Result<()> {
        self.health.check(call)?;
        if self.gpu.get().is_some() {
            return Ok(());
        }
        let _call = trace::call(call);
        let _span = trace::phase("start the GPU heap");
        let phase = Phase::new(&self.health, call, self.settings.timeout);
        let gpu = self.build_gpu(&phase)?;
        // From here on, buffers must be checked for being GPU memory.
        self.health.set_gpu_started();
        let gpu = self.gpu.get_or_init(|| gpu);
        (0..MAX_TEAMS)
            .filter(|&handle| self.teams.has(handle, self.pe))
            .try_for_each(|handle| self.mirror_team(call, handle))?;
        gpu.at_collective(call)?;
        phase.barrier("GPU ready")
    }

    /// Tells kernels the world PE numbers of a team's members; none if the handle is free. Does
    /// nothing before the GPU heap has started.
    pub(crate) fn set_device_team(&self, call: Call, handle: i32, members: &[u32]) -> Result<()> {
        let Some(gpu) = self.gpu.get() else {
            return Ok(());
        };
        let members: Vec<i32> = members.iter().map(|&pe| pe as i32).collect();
        let start = members.first().copied().unwrap_or(0);
        let stride = members.get(1).map_or(1, |second| second - start);
        let is_strided = members.windows(2).all(|pair| pair[1] - pair[0] == stride);
        let list = gpu.state.teams
            + (MAX_TEAMS * size_of::<Team>()) as u64
            + 4 * u64::from(self.n_pes) * handle as u64;
        let my_index = members
            .iter()
            .position(|&pe| pe == self.my_pe())
            .map_or(-1, |index| index as i32);
        let row = Team {
            size: members.len() as i32,
            my_index,
            start,
            stride,
            members: if is_strided { 0 } else { list },
        };
        let counters = layout::team_counters(handle as usize);
        // SAFETY: the row, the list and the counters are this handle's, in memory laid out by
        // `tables`; no kernel uses a team while it is made or destroyed.
        unsafe {
            if members.is_empty() {
                gpu.zero(
                    call,
                    gpu.heap.start + gpu.heap.len + counters.start as u64,
                    counters.len() as u64,
                )?;
            } else if !is_strided {
                gpu.copier.copy(
                    call,
                    list,
                    members.as_ptr() as u64,
                    4 * members.len() as u64,
                )?;
            }
            gpu.copier.copy(
                call,
                gpu.state.teams + handle as u64 * size_of::<Team>() as u64,
                &raw const row as u64,
                size_of::<Team>() as u64,
            )
        }
    }

    fn build_gpu(&self, phase: &Phase<'_>) -> Result<Gpu> {
        let refused = |error: driver::Error| {
            phase.fail_explained(Subject::Gpu, format_args!("starting the GPU heap: {error}"))
        };
        let context = Context::current().map_err(refused)?;
        let stream = Stream::new(&context).map_err(refused)?;
        let all = phase.gather("GPUs", &self.introduce(&context).map_err(refused)?)?;
        warn_of_time_slicing(phase, &all);
        let default_size = all
            .iter()
            .map(|pe| pe.default_size)
            .fold(self.committed_default, u64::min);
        let mut heap_size = size::rounded(self.settings.heap_size.unwrap_or(default_size));
        if self.settings.heap_size_is_for_gpu {
            // NVSHMEM rounds up too, and programs that work out a size count on the slack.
            heap_size = heap_size.next_multiple_of(2 << 20);
        }
        let len = heap_size + INTERNAL_BYTES as u64;
        let uuids: Vec<Uuid> = all.iter().map(|pe| pe.uuid).collect();

        let staging = Segment::create("symheap-staging", STAGING_BYTES as u64, 1)
            .map_err(|error| phase.broken(error))?;
        let staging = PinnedSegment::new(&context, staging).map_err(refused)?;
        let Placed {
            heaps,
            network,
            region,
            registration,
        } = Placement {
            phase,
            settings: &self.settings,
            stream: &stream,
            uuids: &uuids,
            len,
        }
        .place()?;
        let heap = Span {
            start: region.address,
            len: heap_size,
        };
        let mut peer_heaps = heaps.addresses(self.n_pes);
        if self.settings.gpu_mapping == GpuMapping::None {
            peer_heaps.fill(0);
        }

        let mut state = DeviceState {
            bound: 1,
            my_pe: self.my_pe(),
            n_pes: self.n_pes(),
            heap: heap.start,
            heap_size,
            staging: staging.segment.address(),
            ..DeviceState::unbound()
        };
        state.flags = if network.is_some() {
            layout::USES_RING
        } else {
            layout::GPU_ATOMICS
        };
        context.sync_memory_operations().map_err(refused)?;
        if network.is_some()
            && !heaps.is_in_host_memory()
            && context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
                < WRITES_ORDERED_FOR_OWNER
        {
            state.flags |= layout::NEEDS_FLUSH;
        }
        let tables = tables(&stream, &mut state, &peer_heaps).map_err(refused)?;
        let builtin = Builtin::load(&stream, &state).map_err(refused)?;

        let memory = ProxyMemory {
            pe: self.pe,
            n_pes: self.n_pes,
            heap: heap.start,
            heap_len: len,
            staging: state.staging,
        };
        let near = heaps.is_in_host_memory().then_some(&*peer_heaps);
        let (fabric, proxy) = network
            .map(|network| self.connect(phase, network, region, memory, near))
            .transpose()?
            .unzip();
        let mapped = (0..)
            .zip(&peer_heaps)
            .filter(|&(pe, &base)| base != 0 && pe != self.pe)
            .count();
        let rest = fabric.as_ref().map_or(String::new(), |fabric| {
            format!(
                "; the other {}, and atomics, go through the proxy and {}",
                self.n_pes as usize - 1 - mapped,
                fabric.endpoint.describe()
            )
        });
        tracing::info!(
            "GPU heap of {} on GPU {}, registration {}: {mapped} peers are mapped{rest}",
            format_size(heap_size),
            context.device(),
            registration.name()
        );

        let patience = self.proxy_patience(proxy.is_some());
        let proxy = ProxyThread::start(
            &self.health,
            Staging::new(staging.segment.clone()),
            state,
            proxy,
            patience,
        )
        .map_err(|error| {
            phase.fail(format!(
                "cannot start the proxy thread: {error}. Raise the limit on processes (ulimit -u)"
            ))
        })?;
        Ok(Gpu {
            heap,
            peer_heaps,
            allocator: Mutex::new(Allocator::new(heap_size)),
            registration,
            copier: Copier {
                stream,
                health: self.health.clone(),
            },
            state,
            fabric,
            proxy,
            resources: ManuallyDrop::new(Resources {
                heaps,
                _tables: tables,
                _staging: staging,
                builtin,
            }),
        })
    }

    fn introduce(&self, context: &Context) -> driver::Result<Introduction> {
        let major = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        if (major, minor) < (7, 5) {
            return Err(driver::Error::other(format!(
                "GPU {} has compute capability {major}.{minor}, for which symheap has no kernels. Use one of 7.5 or newer",
                context.device()
            )));
        }
        Ok(Introduction {
            uuid: context.uuid()?,
            uses_mps: context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0,
            default_size: size::committed_default(context.total_memory()?, 1),
        })
    }

    /// Starts the GPU heap's fabric, with one link for the proxy and one for host threads.
    /// `near` has the heaps that the CPU can reach.
    #[allow(
        clippy::type_complexity,
        reason = "the proxy and what it serves go to its thread together"
    )]
    fn connect(
        &self,
        phase: &Phase<'_>,
        network: Network,
        heap: Region,
        memory: ProxyMemory,
        near: Option<&[u64]>,
    ) -> Result<(Fabric, (Proxy, Arc<dyn Endpoint>))> {
        let staging = Region {
            name: "kernels' staging area",
            address: memory.staging,
            len: STAGING_BYTES as u64,
            memory: Memory::Host,
            symmetric: false,
        };
        let mut regions = vec![heap, staging];
        let arena = Arena::add_to(&mut regions).map_err(|error| phase.broken(error))?;
        let mut connected = network.connect(phase, &self.settings, regions, 1, 2)?;
        let fabric = Fabric::new(&self.health, &mut connected, arena);
        let mut link = connected.links.pop().expect("two links were asked for");
        if let Some(near) = near.filter(|_| !connected.nic_atomics) {
            let mapped = |&address: &u64| {
                vec![(address != 0).then_some(Mapped {
                    address,
                    len: memory.heap_len,
                })]
            };
            let near = ShmLink::new(near.iter().map(mapped).collect());
            link = Box::new(Split::new(near, link));
        }
        // SAFETY: these are the link's first two regions, and `Gpu` stops the proxy before it
        // frees them.
        let proxy = unsafe { Proxy::new(Sender::new(link, self.n_pes), memory) };
        Ok((fabric, (proxy, connected.endpoint)))
    }

    fn proxy_patience(&self, serves_ring: bool) -> Patience {
        let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
        if has_one_core && serves_ring && self.node_pes()[0] == self.pe {
            tracing::warn!(
                "the proxy thread shares this PE's only core with the program, which slows kernels' transfers. Give each PE two cores: srun -c 2, or mpirun --bind-to none"
            );
        }
        if has_one_core || 2 * self.node_pes().len() > self.host_cores {
            Patience::SHARED_CORE
        } else {
            Patience::OWN_CORE
        }
    }
}

/// Makes the GPU's private memory: the scratch area, the peers' addresses, the team table, and a
/// member list for each team. Also zeroes the heap's internal area.
fn tables(
    stream: &Stream,
    state: &mut DeviceState,
    peer_heaps: &[u64],
) -> driver::Result<DeviceBuffer> {
    let peers_bytes = size_of_val(peer_heaps) as u64;
    let len = SCRATCH_BYTES as u64
        + peers_bytes
        + (MAX_TEAMS * (size_of::<Team>() + 4 * peer_heaps.len())) as u64;
    let tables = DeviceBuffer::new(stream.context(), len)?;
    state.scratch = tables.address;
    state.peer_heaps = state.scratch + SCRATCH_BYTES as u64;
    state.teams = state.peer_heaps + peers_bytes;
    // SAFETY: the ranges lie in the new buffer and in the new heap, which nobody uses yet.
    unsafe {
        stream.zero(tables.address, len)?;
        stream.copy(state.peer_heaps, peer_heaps.as_ptr() as u64, peers_bytes)?;
        stream.zero(state.heap + state.heap_size, INTERNAL_BYTES as u64)?;
    }
    Ok(tables)
}

/// The first PE of a host speaks for it.
fn warn_of_time_slicing(phase: &Phase<'_>, all: &[Introduction]) {
    let local = phase.health.job.local_ranks();
    let pairs = local
        .iter()
        .enumerate()
        .flat_map(|(index, &a)| local[index + 1..].iter().map(move |&b| (a, b)));
    let mut sharing = pairs.filter(|&(a, b)| {
        all[a as usize].uuid == all[b as usize].uuid && !all[a as usize].uses_mps
    });
    if local[0] == phase.pe()
        && let Some((a, b)) = sharing.next()
    {
        tracing::warn!(
            "PE {a} and PE {b} share a GPU without MPS. It is time-sliced between them, so each wait in a kernel can take milliseconds. Give each PE a GPU, or start MPS"
        );
    }
}
