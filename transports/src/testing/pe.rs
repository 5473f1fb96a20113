//! One PE of a test: its memory and its started transport.

use std::sync::{Arc, Mutex};

use super::{ThreadExchange, wait_for};
use crate::shm::Segment;
use crate::{
    Connected, Error, Exchange, FailureSink, Local, Memory, Operation, Region, RegionId, Remote,
    WorkRequest, cpu,
};

/// Symmetric.
pub const HEAP: RegionId = 0;
/// Registered, but only ever the local side.
pub const SCRATCH: RegionId = 1;
/// Symmetric. An empty region comes before it.
pub const STATICS: RegionId = 3;

/// Starts the transport under test, given the regions and the number of links.
pub type Connect<'a> =
    &'a (dyn Fn(&dyn Exchange, Vec<Region>, usize, FailureSink) -> Result<Connected, Error> + Sync);

pub struct Pe {
    pub connected: Connected,
    pub exchange: ThreadExchange,
    /// What the transport's own threads have reported.
    pub failures: Arc<Mutex<Vec<Error>>>,
    /// Declared after `connected`, which it must outlive.
    segments: Vec<Segment>,
}

/// An unsignalled request with no fence.
pub fn request(operation: Operation, region: RegionId, offset: u64) -> WorkRequest {
    WorkRequest {
        operation,
        target: Remote { region, offset },
        fence: false,
        completion: None,
    }
}

impl Pe {
    /// Connects with two links and regions of `len` bytes.
    pub fn start(exchange: ThreadExchange, len: u64, connect: Connect) -> Result<Self, Error> {
        let layout = [
            ("host heap", len, true),
            ("scratch", len, false),
            ("GPU heap", 0, true),
            ("static data", len, true),
        ];
        let mut segments = Vec::new();
        let mut regions = Vec::new();
        for (name, len, symmetric) in layout {
            let segment = Segment::create(name, len, 4096)?;
            regions.push(Region {
                name,
                address: segment.address(),
                len,
                memory: Memory::Host,
                symmetric,
            });
            segments.push(segment);
        }
        let failures = Arc::new(Mutex::new(Vec::new()));
        let sink = failures.clone();
        let sink = Arc::new(move |error| sink.lock().unwrap().push(error));
        let connected = connect(&exchange, regions, 2, sink).inspect_err(|_| exchange.fail())?;
        Ok(Self {
            connected,
            exchange,
            failures,
            segments,
        })
    }

    pub fn me(&self) -> u32 {
        self.exchange.pe()
    }

    pub fn local(&self, region: RegionId, offset: u64) -> Local {
        Local {
            region: Some(region),
            address: self.address(region, offset, 0),
        }
    }

    fn address(&self, region: RegionId, offset: u64, len: usize) -> u64 {
        let segment = &self.segments[usize::from(region)];
        assert!(offset + len as u64 <= segment.len());
        segment.address() + offset
    }

    pub fn set(&self, region: RegionId, offset: u64, bytes: &[u8]) {
        let to = self.address(region, offset, bytes.len());
        // SAFETY: `address` has checked the range.
        unsafe { cpu::copy(to, bytes.as_ptr() as u64, bytes.len()) };
    }

    pub fn get(&self, region: RegionId, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let from = self.address(region, offset, len);
        // SAFETY: `address` has checked the range.
        unsafe { cpu::copy(bytes.as_mut_ptr() as u64, from, len) };
        bytes
    }

    pub fn word(&self, region: RegionId, offset: u64) -> u64 {
        u64::from_le_bytes(self.get(region, offset, 8).try_into().unwrap())
    }

    /// Posts `chain`, whose local ranges must outlive the work.
    pub fn post(&mut self, link: usize, peer: u32, chain: &[WorkRequest]) -> Result<(), Error> {
        // SAFETY: tests name only this PE's segments, and buffers that they keep.
        unsafe { self.connected.links[link].post(peer, chain) }
    }

    /// Polls until `count` requests have completed, and returns their ids.
    pub fn completions(&mut self, link: usize, count: usize) -> Result<Vec<u64>, Error> {
        let mut ids = Vec::new();
        let mut outcome = Ok(());
        wait_for("completions", || {
            let mut batch = [0; 3];
            outcome = self.connected.links[link]
                .poll(&mut batch)
                .map(|polled| ids.extend(&batch[..polled]));
            if outcome.is_ok() && self.exchange.has_failed() {
                outcome = Err(Error::JobFailed);
            }
            outcome.is_err() || ids.len() >= count
        });
        outcome.map(|()| ids)
    }

    /// Does all of `work`, in chains that the link can take, and checks the completions' order.
    pub fn complete(&mut self, link: usize, peer: u32, work: &[WorkRequest]) -> Result<(), Error> {
        let depth = self.connected.links[link].limits().depth as usize;
        for chain in work.chunks(depth) {
            let mut chain = chain.to_vec();
            chain.last_mut().unwrap().completion.get_or_insert(u64::MAX);
            let expected: Vec<_> = chain.iter().filter_map(|r| r.completion).collect();
            self.post(link, peer, &chain)?;
            assert_eq!(self.completions(link, expected.len())?, expected);
        }
        Ok(())
    }

    /// Leaves as the runtime does, after a barrier, and checks that nothing was reported.
    pub fn finish(self) {
        self.exchange.barrier();
        drop(self.connected);
        self.exchange.barrier();
        let failures = self.failures.lock().unwrap();
        assert!(failures.is_empty(), "{failures:?}");
    }
}
