use std::sync::Arc;

use super::{Mapped, Segment, ShmLink};
use crate::testing::{conformance, request};
use crate::{Connected, Endpoint, Link, Operation, cpu};

struct NothingToServe;

impl Endpoint for NothingToServe {
    fn serve(&self) -> bool {
        false
    }

    fn describe(&self) -> String {
        "shm".into()
    }
}

#[test]
fn conforms() {
    conformance::check(4, &|exchange, regions, links, _| {
        let mine: Vec<_> = regions
            .iter()
            .map(|region| region.symmetric.then_some((region.address, region.len)))
            .collect();
        let mapped = |place: Option<_>| place.map(|(address, len)| Mapped { address, len });
        let all = exchange.gather("addresses", &mine)?.into_iter();
        let link = ShmLink::new(all.map(|pe| pe.into_iter().map(mapped).collect()).collect());
        Ok(Connected {
            endpoint: Arc::new(NothingToServe),
            links: (0..links).map(|_| Box::new(link.clone()) as _).collect(),
            nic_atomics: false,
            qp_retries: 0,
        })
    });
}

#[test]
fn an_unmapped_range_is_an_error() {
    let mut word = 0_u64;
    let address = &raw mut word as u64;
    let mut link = ShmLink::new(vec![vec![Some(Mapped { address, len: 8 }), None]]);
    assert!(link.reaches(0, 0));
    assert!(!link.reaches(0, 1) && !link.reaches(0, 2) && !link.reaches(1, 0));
    for (peer, region, offset) in [(0, 0, 1), (0, 0, u64::MAX), (0, 1, 0), (1, 0, 0)] {
        let store = request(Operation::Store { value: !0, len: 8 }, region, offset);
        // SAFETY: no local range is named, and the link checks the target.
        let error = unsafe { link.post(peer, &[store]) }.unwrap_err();
        assert!(error.to_string().contains("not mapped"), "{error}");
    }
    assert_eq!(word, 0);
}

#[test]
fn a_segment_is_aligned_shared_and_untouched() {
    let len = (8 << 30) + 8;
    let segment = Segment::create("test", len, 2 << 20).unwrap();
    assert_eq!(segment.address() % (2 << 20), 0);
    assert_eq!(nix::sys::stat::fstat(segment.fd()).unwrap().st_blocks, 0);
    let view = Segment::open(segment.fd().try_clone_to_owned().unwrap(), len).unwrap();
    let mut seen = 0_u64;
    // SAFETY: both segments hold `len` bytes.
    unsafe {
        cpu::store(segment.address() + len - 8, 42, 8);
        cpu::copy(&raw mut seen as u64, view.address() + len - 8, 8);
    }
    assert_eq!(seen, 42);
}

#[test]
fn an_impossible_segment_is_an_error_with_a_remedy() {
    let small = Segment::create("test", 4096, 1).unwrap();
    let errors = [
        Segment::create("test", u64::MAX, 1).unwrap_err(),
        Segment::create("test", 1 << 60, 1).unwrap_err(),
        Segment::open(small.fd().try_clone_to_owned().unwrap(), 8192).unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("SYMHEAP_HEAP_SIZE"), "{error}");
    }
}
