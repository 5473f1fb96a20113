//! This PE's symmetric host memory, and the paths to its peers'.

mod constants;
mod executable;
mod one_host;
mod static_data;

use std::sync::Mutex;

use symheap_transports::shm::Segment;
use symheap_transports::{Exchange, Memory, Region, RegionId, cpu};

use crate::error::Result;
use crate::fabric::{Arena, Fabric, Network};
use crate::heap::{Allocator, host_heap_align, size};
use crate::phase::Phase;
use crate::place::Span;
use crate::settings::{Settings, Transport, format_size};
use crate::trace;

pub(crate) const HEAP: RegionId = 0;
pub(crate) const STATICS: RegionId = 1;

pub(crate) struct HostMemory {
    /// The user's part of the heap. The collectives' zeroed internal area follows it.
    pub heap: Span,
    pub statics: Span,
    constants: Vec<Span>,
    fingerprint_offset: u64,
    /// Where each PE's heap is mapped in this process, or 0.
    pub peer_heaps: Box<[u64]>,
    /// The fabric is [`one_host`]'s.
    pub is_one_host: bool,
    pub uses_ibrc: bool,
    pub allocator: Mutex<Allocator>,
    pub fabric: Fabric,
    /// Last, since the fabric must go before its memory.
    _segments: Vec<Segment>,
}

impl HostMemory {
    /// Collective. `committed_default` is the least of all PEs' defaults for a pinned heap.
    pub fn start(
        phase: &Phase<'_>,
        settings: &Settings,
        committed_default: u64,
        with_statics: bool,
    ) -> Result<Self> {
        let broken = |error| phase.broken(error);
        let network = choose_network(phase, settings)?;
        let mapping = trace::phase("make and map the host heaps");
        let uses_ibrc = network.as_ref().is_some_and(Network::is_ibrc);
        let heap_size = size::rounded(match settings.heap_size {
            Some(size) if uses_ibrc && settings.heap_size_is_for_gpu => size.min(committed_default),
            Some(size) => size,
            None if uses_ibrc => committed_default,
            None => size::DEFAULT,
        });
        let fingerprint_offset = heap_size + crate::collectives::internal_bytes(phase.n_pes());
        let len = fingerprint_offset + executable::ROOM;
        let segment_len = match network {
            Some(_) => len,
            None => one_host::segment_len(len, phase.n_pes()),
        };
        let own = Segment::create("symheap-heap", segment_len, host_heap_align(heap_size))
            .map_err(broken)?;
        let heap = Span {
            start: own.address(),
            len: heap_size,
        };
        let data = with_statics.then(static_data::find).unwrap_or_default();
        // SAFETY: the word is in the new segment. The barrier that ends init publishes it.
        unsafe { cpu::store(heap.start + fingerprint_offset, data.fingerprint(), 8) };
        let (statics, constants) = (data.writable, data.constants);

        let mut peer_heaps = vec![0; phase.n_pes() as usize].into_boxed_slice();
        peer_heaps[phase.pe() as usize] = own.address();
        let mut segments = Vec::new();
        if settings.transport.maps_peers() {
            for (pe, fd) in phase
                .share("host heaps", own.fd())?
                .into_iter()
                .filter(|(pe, _)| *pe != phase.pe())
            {
                let segment = Segment::open(fd, segment_len).map_err(broken)?;
                peer_heaps[pe as usize] = segment.address();
                segments.push(segment);
            }
        }
        let mapped_peers = segments.len();
        segments.push(own);
        drop(mapping);
        let _span = trace::phase("connect");

        let networked = phase.n_pes() as usize - 1 - mapped_peers;
        let heap_of = format!("host heap of {}", format_size(heap_size));
        if mapped_peers > 0 || networked == 0 {
            tracing::info!("{heap_of}: shm to {mapped_peers} peers, because they are on this host");
        }
        let is_one_host = network.is_none();
        let fabric = match network {
            // SAFETY: these are the segments, which outlive the fabric.
            None => unsafe { one_host::connect(phase, &peer_heaps, len, statics) }?,
            Some(network) => {
                let because = reason(&network, settings);
                let fabric = connect(phase, settings, network, Span { len, ..heap }, statics)?;
                if networked > 0 {
                    let path = fabric.endpoint.describe();
                    tracing::info!("{heap_of}: {path} to {networked} peers, because {because}");
                }
                fabric
            }
        };
        let allocator = Mutex::new(Allocator::new(heap_size));
        Ok(Self {
            heap,
            statics,
            constants,
            fingerprint_offset,
            peer_heaps,
            is_one_host,
            uses_ibrc,
            allocator,
            fabric,
            _segments: segments,
        })
    }
}

fn connect(
    phase: &Phase<'_>,
    settings: &Settings,
    network: Network,
    heap: Span,
    statics: Span,
) -> Result<Fabric> {
    let symmetric = |name, span: Span| Region {
        name,
        address: span.start,
        len: span.len,
        memory: Memory::Host,
        symmetric: true,
    };
    let mut regions = vec![
        symmetric("host heap", heap),
        symmetric("static data", statics),
    ];
    let arena = Arena::add_to(&mut regions).map_err(|error| phase.broken(error))?;
    let mut connected = network.connect(phase, settings, regions, 0, 1)?;
    Ok(Fabric::new(phase.health, &mut connected, arena))
}

fn reason(network: &Network, settings: &Settings) -> String {
    match network {
        Network::Tcp { because } => because.clone(),
        Network::Ibrc(_) if settings.transport == Transport::Ibrc => {
            "SYMHEAP_TRANSPORT is ibrc".into()
        }
        Network::Ibrc(_) => "they are on other hosts".into(),
    }
}

/// `None` if shared memory reaches every PE. Such a job touches neither verbs nor tcp.
fn choose_network(phase: &Phase<'_>, settings: &Settings) -> Result<Option<Network>> {
    let _span = trace::phase("choose the network");
    if phase.is_one_host() && settings.transport.maps_peers() {
        return Ok(None);
    }
    if settings.transport == Transport::Shm {
        let far = (0..phase.n_pes())
            .find(|&pe| phase.host_index(pe) != phase.host_index(0))
            .unwrap_or(0);
        return Err(phase.fail(format!("SYMHEAP_TRANSPORT is shm, but {} and {} do not share a host. Unset it, or set it to auto", phase.name(0), phase.name(far))));
    }
    let network = Network::choose(phase, settings, None)?;
    if let (Network::Tcp { because }, Transport::Auto, 0) =
        (&network, settings.transport, phase.pe())
    {
        tracing::warn!(
            "traffic between hosts goes over tcp, which is slow, because {because}. Run `symheap doctor` to learn more, or set SYMHEAP_TRANSPORT=shm+tcp to accept this"
        );
    }
    Ok(Some(network))
}
