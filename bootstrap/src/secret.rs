//! The job's random token, and proofs of holding it that do not give it away.

use std::hash::Hasher;
use std::{fmt, io};

use nix::errno::Errno;
use nix::libc;
use serde::{Deserialize, Serialize};

pub(crate) type Tag = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(pub [u8; 32]);

impl Secret {
    pub fn generate() -> io::Result<Self> {
        random().map(Self)
    }

    /// Authenticates `data`: SipHash-2-4 under each half of the secret.
    // Deprecated as a hasher for maps, but the only one in std that promises its algorithm.
    #[allow(deprecated)]
    pub fn tag(&self, purpose: &str, data: &[u8]) -> Tag {
        let keys: [[u8; 8]; 4] = bytes_as_words(self.0);
        let mut tag = Tag::default();
        for (half, key) in tag.chunks_mut(8).zip(keys.chunks(2)) {
            let (k0, k1) = (u64::from_le_bytes(key[0]), u64::from_le_bytes(key[1]));
            let mut hasher = std::hash::SipHasher::new_with_keys(k0, k1);
            hasher.write(purpose.as_bytes());
            hasher.write(&[0]);
            hasher.write(data);
            half.copy_from_slice(&hasher.finish().to_le_bytes());
        }
        tag
    }

    /// Compares without an early exit, so that timing tells nothing about the right tag.
    pub fn verifies(&self, purpose: &str, data: &[u8], tag: &[u8]) -> bool {
        let right = self.tag(purpose, data);
        let difference = right.iter().zip(tag).fold(0, |sum, (a, b)| sum | (a ^ b));
        tag.len() == right.len() && difference == 0
    }

    /// A name for an abstract socket that no stranger can guess, and so none can bind first.
    pub fn socket_name(&self, purpose: &str, rank: u32) -> String {
        format!("symheap-{}", hex(&self.tag(purpose, &rank.to_le_bytes())))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

fn bytes_as_words(bytes: [u8; 32]) -> [[u8; 8]; 4] {
    std::array::from_fn(|word| std::array::from_fn(|byte| bytes[word * 8 + byte]))
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        let rest = &mut bytes[filled..];
        // SAFETY: `rest` is writable for its whole length.
        match Errno::result(unsafe { libc::getrandom(rest.as_mut_ptr().cast(), rest.len(), 0) }) {
            Ok(count) => filled += count as usize,
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(bytes)
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
