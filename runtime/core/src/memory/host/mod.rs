//! This PE's symmetric host memory, and the paths to its peers'.

pub(super) mod budget;
mod segments;
mod static_data;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};
use symheap_process::lock;
use symheap_transports::{self as transports, Exchange, Piece, Remote};

use super::growth::Space;
use super::region::NetPath;
use super::{AddressRange, Capacity, Memory, Refusal, Region, RegionId, RegionTable, agreement};
use crate::job::causes::Subject;
use crate::job::settings::heap_size::{HEAP_ALIGN, host_heap_align};
use crate::job::settings::{TransportSetting, format_size};
use crate::job::{JobState, Result, Setup, trace};
use crate::net::{Fabric, Purpose, Registered};
pub(super) use segments::Segments;

pub use static_data::SymmetricStatics;
use static_data::{Fingerprint, StaticData};

/// The fabric's name for the heap. The segments of static data follow it.
const HEAP: transports::RegionId = 0;
/// A multiple of every page size.
const PAGE: u64 = 64 << 10;

/// What backs the regions in host memory.
pub(crate) struct HostMemory {
    pub(super) constants: Vec<AddressRange>,
    /// The PEs that run another executable, in order. They share the heaps and no static data.
    pub other_executable_pes: Box<[u32]>,
    pub(super) space: Mutex<Space>,

    /// What the host heap may grow to.
    capacity: Capacity,
    /// All heaps are mapped, and the fabric serves only static data.
    is_one_host: bool,
    pub fabric: Arc<Fabric>,
    registered: Mutex<Vec<Registered>>,
    /// Last, since the fabric must go before its memory.
    segments: Segments,
}

/// What a PE tells the others before their heaps are made.
#[derive(Serialize, Deserialize)]
pub(crate) struct HostRecord {
    capacity: Capacity,
    executable: Fingerprint,
}

impl HostRecord {
    pub fn new(job: &JobState, statics: &StaticData) -> Self {
        let addresses = Capacity::of_addresses(job.node_pes().len());
        Self {
            capacity: Capacity::in_host_memory(&job.settings, addresses),
            executable: statics.fingerprint(),
        }
    }
}

impl Memory {
    /// Collective. Starts an empty host heap, with a zeroed internal area of `internal_bytes`.
    pub(crate) fn start(
        setup: &Setup<'_>,
        all: &[HostRecord],
        internal_bytes: u64,
        statics: StaticData,
    ) -> Result<Self> {
        let capacities = all.iter().map(|it| it.capacity);
        let capacity = capacities.fold(all[0].capacity, Ord::min);
        let executables: Vec<_> = all.iter().map(|it| it.executable).collect();
        let other_executable_pes = statics.other_executable_pes(setup, &executables)?;
        if statics.writable.len() > RegionId::STATIC_SEGMENTS {
            return Err(setup.fail(format!(
                "the executable's variables lie in {} separate segments, and at most {} can be symmetric. Give fewer of them a section or a large alignment of their own",
                statics.writable.len(),
                RegionId::STATIC_SEGMENTS
            )));
        }
        let network = choose_network(setup)?;
        let is_one_host = network.is_none();

        let mapping = trace::phase("make and map the host heaps");
        let internal = capacity.internal_offset(HEAP_ALIGN);
        let internal_len = internal_bytes.next_multiple_of(PAGE);
        let mail = internal + internal_len;
        let len = mail + u64::from(is_one_host) * Fabric::one_host_bytes(setup.n_pes());
        let align = host_heap_align(capacity.bytes);
        let maps_peers = setup.job.settings.transport.maps_peers();
        let segments = Segments::reserve(setup, "symheap-heap", len, align, maps_peers)?;
        let peer_heaps = segments.addresses(setup);
        segments
            .allow(&(internal..len))
            .map_err(|why| setup.fail(why))?;
        drop(mapping);

        let _span = trace::phase("connect");
        log_paths(
            setup,
            capacity,
            segments.all().count() - 1,
            network.as_ref(),
        );
        // SAFETY: these are the segments, which outlive the fabric.
        let on_one_host = || unsafe { Fabric::open_on_one_host(setup, &peer_heaps, mail) };
        let fabric = Arc::new(network.unwrap_or_else(on_one_host));
        let start = segments.own().address();
        let heap = AddressRange { start, len: 0 };
        let regions = RegionTable::new(Region {
            internal,
            ..region(&fabric, RegionId::HOST_HEAP, HEAP, heap, peer_heaps, true)
        });
        let mut pieces =
            Vec::from_iter((!is_one_host).then(|| heap_piece(start, &(internal..mail))));
        for (index, &range) in (0..).zip(&statics.writable) {
            let (id, name) = (RegionId(RegionId::STATIC_DATA.0 + index), HEAP + 1 + index);
            let own = |pe| if pe == setup.pe() { range.start } else { 0 };
            let peers = (0..setup.n_pes()).map(own).collect();
            // On one host the target does the work, so it must have the local buffer mapped.
            regions.add(region(&fabric, id, name, range, peers, !is_one_host));
            pieces.push(Piece::symmetric(
                "static data",
                name,
                range.start,
                &(0..range.len),
            ));
        }
        if fabric.properties.pins_memory {
            let bytes = pieces.iter().map(|piece| piece.len).sum();
            budget::check(setup, bytes, bytes)?.map_err(|why| {
                setup.fail(format!(
                    "the NIC needs the static data and the heap pinned, but {why}"
                ))
            })?;
        }
        // SAFETY: the segments are dropped after the registrations, and static data lasts.
        let registered = unsafe { fabric.extend(setup, &pieces) }?
            .map_err(|why| setup.fail_explained(Subject::Rdma, why))?;
        Ok(Self {
            job: setup.job.clone(),
            regions,
            buffers: Default::default(),
            gpu: OnceLock::new(),
            host: HostMemory {
                constants: statics.constants,
                other_executable_pes,
                space: Space::of_host_heap(capacity, HEAP_ALIGN).into(),
                capacity,
                is_one_host,
                fabric,
                registered: Mutex::new(registered),
                segments,
            },
        })
    }

    /// Collective. Whether this PE's host can give `len` more bytes to each of its PEs.
    pub(super) fn check_budget(
        &self,
        setup: &Setup<'_>,
        len: u64,
        is_pinned: bool,
    ) -> Result<Result<(), Refusal>> {
        // The host heap takes a page when it is first touched, and must still find it free then.
        let promised = self.regions.host_heap.range().len;
        let untouched = promised.saturating_sub(self.host.segments.own().touched_bytes());
        // A user who sets a size may mean to touch only a part of it.
        let of_host = match self.host.capacity.is_from_setting() {
            true if is_pinned => len,
            true => 0,
            false => len + untouched,
        };
        budget::check(setup, len + untouched, of_host)
    }

    pub(super) fn add_host_piece(
        &self,
        setup: &Setup<'_>,
        piece: &Range<u64>,
    ) -> Result<Result<(), Refusal>> {
        let host = &self.host;
        let is_pinned = host.fabric.properties.pins_memory;
        let budget = self.check_budget(setup, piece.end - piece.start, is_pinned)?;
        let register = |()| {
            let piece = heap_piece(host.segments.own().address(), piece);
            let fabric = (!host.is_one_host).then_some(&*host.fabric);
            // SAFETY: the segments are dropped after the registrations.
            let registered = fabric.map(|fabric| unsafe { fabric.register(&piece) });
            registered.transpose().map_err(|error| error.to_string())
        };
        let mine = budget
            .and_then(|()| host.segments.allow(piece))
            .and_then(register);
        let outcome = agreement::publish(setup, Some(&host.fabric), mine)?;
        if outcome.is_err() {
            // SAFETY: no PE has taken the piece into use.
            unsafe { host.segments.discard(piece) };
        }
        let mut registered = lock(&host.registered);
        Ok(outcome.map(|new| registered.extend(new)))
    }
}

fn heap_piece(start: u64, piece: &Range<u64>) -> Piece {
    Piece::symmetric("host heap", HEAP, start, piece)
}

/// `name` is the fabric's for it.
fn region(
    fabric: &Arc<Fabric>,
    id: RegionId,
    name: transports::RegionId,
    range: AddressRange,
    peers: Box<[u64]>,
    is_local_buffer: bool,
) -> Region {
    let net = NetPath {
        fabric: fabric.clone(),
        origin: Remote {
            region: name,
            offset: 0,
        },
        is_local_buffer,
    };
    Region {
        id,
        start: range.start,
        len: range.len.into(),
        internal: range.len,
        peers,
        on_gpu: false,
        agent: net.agent(),
        net: Some(net),
    }
}

fn log_paths(setup: &Setup<'_>, capacity: Capacity, mapped: usize, network: Option<&Fabric>) {
    let heap = format!("host heap of up to {}", format_size(capacity.bytes));
    let networked = setup.n_pes() as usize - 1 - mapped;
    let peers = |count| format!("{count} peer{}", if count == 1 { "" } else { "s" });
    if mapped > 0 || networked == 0 {
        let mapped = peers(mapped);
        symheap_log::info!("{heap}: shm to {mapped} on this host");
    }
    if let Some(fabric) = network.filter(|_| networked > 0) {
        let (path, because) = (fabric.nic.describe(), &fabric.because);
        symheap_log::info!("{heap}: {path} to {}, because {because}", peers(networked));
    }
}

/// `None` if shared memory reaches every PE. Such a job touches neither verbs nor tcp.
fn choose_network(setup: &Setup<'_>) -> Result<Option<Fabric>> {
    let _span = trace::phase("choose the network");
    let transport = setup.job.settings.transport;
    if setup.is_one_host() && transport.maps_peers() {
        return Ok(None);
    }
    if transport == TransportSetting::Shm {
        let far = (0..setup.n_pes())
            .find(|&pe| setup.host_index(pe) != setup.host_index(0))
            .unwrap_or(0);
        return Err(setup.fail(format!("SYMHEAP_TRANSPORT is shm, but {} and {} do not share a host. Unset it, or set it to auto", setup.name(0), setup.name(far))));
    }
    let node_pe = setup
        .job
        .node_pes()
        .partition_point(|&pe| pe < setup.job.pe);
    let start_library = |start: &(dyn Fn() + Sync), uses_gpu: bool| {
        crate::cuda::driver::on_another_thread(uses_gpu.then_some(node_pe), start);
    };
    Fabric::open_with(setup, Purpose::Host, &start_library).map(Some)
}
