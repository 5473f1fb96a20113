//! One step's way up the tree, and the result's way down.

use std::collections::BTreeMap;

use super::blob::{Blob, pack, take_part};
use super::message::{Pattern, Step};
use super::shape::Place;

/// What has arrived at one PE for the current step, from itself and from its children.
pub(super) struct Gather {
    pub step: Step,
    /// The PE that arrived first, and so set `step`.
    pub first: u32,
    parts: BTreeMap<u32, Vec<Blob>>,
}

impl Gather {
    pub fn new(step: Step, first: u32) -> Self {
        Self {
            step,
            first,
            parts: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, from: u32, parts: Vec<Blob>) {
        self.parts.insert(from, parts);
    }

    pub fn has(&self, rank: u32) -> bool {
        self.parts.contains_key(&rank)
    }

    /// The subtree's parts in rank order, once all are here.
    pub fn take_if_complete(&mut self, place: Place) -> Option<Vec<Blob>> {
        let complete = self.parts.len() == 1 + place.children().count();
        complete.then(|| self.parts.values_mut().flat_map(std::mem::take).collect())
    }
}

impl Pattern {
    /// At the root: makes the whole tree's result from everyone's parts.
    pub(super) fn combine(self, parts: &[Blob]) -> Option<Vec<Blob>> {
        match self {
            Self::Barrier | Self::Leave => Some(vec![Blob::default()]),
            Self::AllGather => Some(vec![pack(parts.iter().map(|part| &**part))]),
            Self::AllToAll => {
                let mut rows: Vec<&[u8]> = parts.iter().map(|part| &**part).collect();
                let column = |_| {
                    rows.iter_mut()
                        .map(take_part)
                        .collect::<Option<Vec<_>>>()
                        .map(pack)
                };
                (0..parts.len()).map(column).collect()
            }
        }
    }

    /// The share of the result for `place`'s subtree that goes to the subtree of `child`.
    pub(super) fn share(self, result: &[Blob], place: Place, child: u32) -> Vec<Blob> {
        let start = if self == Self::AllToAll {
            (child - place.rank) as usize
        } else {
            0
        };
        result[start..][..self.result_len(place.of(child))].to_vec()
    }

    /// The number of parts in the result for a subtree. The first is for the PE at its top.
    pub(super) fn result_len(self, place: Place) -> usize {
        if self == Self::AllToAll {
            place.subtree().len()
        } else {
            1
        }
    }
}
