//! A link that reaches mapped peers through shared memory, and the rest through a network.

use symheap_transports::shm::ShmLink;
use symheap_transports::{Error, Limits, Link, WorkRequest};

use crate::engine::ProxyMemory;

/// Each peer has one path, so the order of its requests is that path's.
pub(crate) struct Split {
    pub near: ShmLink,
    pub far: Box<dyn Link>,
}

impl Link for Split {
    fn limits(&self) -> Limits {
        let (near, far) = (self.near.limits(), self.far.limits());
        Limits {
            depth: near.depth.min(far.depth),
            max_message: near.max_message.min(far.max_message),
            max_inline: near.max_inline.min(far.max_inline),
            reaches_unregistered: near.reaches_unregistered && far.reaches_unregistered,
        }
    }

    unsafe fn post(&mut self, peer: u32, chain: &[WorkRequest]) -> Result<(), Error> {
        let link: &mut dyn Link = if self.near.reaches(peer, ProxyMemory::HEAP) {
            &mut self.near
        } else {
            &mut *self.far
        };
        // SAFETY: our limits are within that link's, and the caller vouches for the rest.
        unsafe { link.post(peer, chain) }
    }

    fn poll(&mut self, completions: &mut [u64]) -> Result<usize, Error> {
        match self.near.poll(completions)? {
            0 => self.far.poll(completions),
            count => Ok(count),
        }
    }
}
