//! What a kernel module's file says of itself.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModuleInfo {
    pub version: Option<String>,
    /// The kernel release that it was built for.
    pub built_for: Option<String>,
}

/// Reads the `.modinfo` section, of a file that may be compressed with xz, zstd or gzip.
pub(super) fn parse(file: Vec<u8>) -> Option<ModuleInfo> {
    let image = decompress(file)?;
    let text = String::from_utf8_lossy(section(&image, b".modinfo\0")?);
    let value = |key| {
        text.split('\0')
            .find_map(|entry| entry.strip_prefix(key)?.split_whitespace().next())
            .map(str::to_owned)
    };
    Some(ModuleInfo {
        version: value("version="),
        built_for: value("vermagic="),
    })
}

fn decompress(file: Vec<u8>) -> Option<Vec<u8>> {
    let mut image = Vec::new();
    match file.as_slice() {
        [0xfd, b'7', b'z', ..] => lzma_rs::xz_decompress(&mut file.as_slice(), &mut image).ok()?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            _ = std::io::copy(
                &mut ruzstd::decoding::StreamingDecoder::new(file.as_slice()).ok()?,
                &mut image,
            )
            .ok()?
        }
        [0x1f, 0x8b, 8, flags, _, _, _, _, _, _, rest @ ..] => {
            const HAS_NAME: u8 = 8;
            let start = if flags & HAS_NAME == 0 {
                0
            } else {
                rest.iter().position(|&byte| byte == 0)? + 1
            };
            image = miniz_oxide::inflate::decompress_to_vec(&rest[start..]).ok()?;
        }
        _ => image = file,
    }
    Some(image)
}

/// A section of a 64-bit little-endian ELF image.
fn section<'a>(image: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let number = |at: usize, len: usize| {
        Some(
            image
                .get(at..at.checked_add(len)?)?
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | usize::from(byte)),
        )
    };
    image.strip_prefix(b"\x7fELF\x02\x01")?;
    let (table, entry_size) = (
        number(0x28, 8).filter(|&table| table < image.len())?,
        number(0x3a, 2)?,
    );
    let contents = |index: usize| {
        image
            .get(number(table + index * entry_size + 0x18, 8)?..)?
            .get(..number(table + index * entry_size + 0x20, 8)?)
    };
    let names = contents(number(0x3e, 2)?)?;
    let is_named = |&index: &usize| {
        number(table + index * entry_size, 4)
            .and_then(|at| names.get(at..))
            .is_some_and(|text| text.starts_with(name))
    };
    contents((0..number(0x3c, 2)?).find(is_named)?)
}
