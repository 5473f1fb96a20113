//! Messages on a byte stream: a 32-bit little-endian length, then the message in postcard form.

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 4;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("a frame of {length} bytes, over the limit of {limit}")]
    Oversized { length: usize, limit: usize },
    #[error("a frame that is no message")]
    Malformed,
}

pub(crate) fn serialize(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our types have known lengths, and a Vec has room")
}

pub(crate) fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FrameError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(FrameError::Malformed),
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER])
        .expect("our types have known lengths, and a Vec has room");
    // A length that does not fit is over every limit, and the receiver says so.
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Collects bytes until they make a message. It holds only what has arrived, whatever length a
/// header announces.
pub(crate) struct Decoder {
    pending: Vec<u8>,
    limit: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            pending: Vec::new(),
            limit,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        let Some((header, rest)) = self.pending.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*header) as usize;
        if length > self.limit {
            return Err(FrameError::Oversized {
                length,
                limit: self.limit,
            });
        }
        let Some((body, later)) = rest.split_at_checked(length) else {
            return Ok(None);
        };
        let message = deserialize(body)?;
        self.pending = later.to_vec();
        Ok(Some(message))
    }
}
