//! The kernel's log.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use crate::tree::{Tree, Unread};

/// A line is kept if it has one of these.
const WORDS: [&str; 16] = [
    "symbol",
    "version magic",
    "module format",
    "unsigned",
    "key was rejected",
    "signature",
    "nvrm",
    "ib_query_port",
    "already in use",
    "mlx5",
    "mlx4",
    "infiniband",
    "peermem",
    "peer_mem",
    "p2p",
    "hfi1",
];
const MOST_LINES: usize = 500;

pub(super) fn read(tree: &Tree) -> Result<Vec<String>, Unread> {
    // On a running machine, the file is from its boot and would miss what came later.
    let live = tree
        .is_this_machine()
        .then(|| tree.guard(|_| ring_buffer()).ok())
        .flatten();
    let text = live.map_or_else(|| tree.text("var/log/dmesg"), Ok)?;
    let is_kept = |line: &&str| WORDS.iter().any(|word| line.to_lowercase().contains(word));
    let without_time = |line: &str| {
        line.strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .map_or(line, |(_, rest)| rest)
            .trim()
            .to_owned()
    };
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines().rev().filter(is_kept).map(without_time) {
        if lines.len() < MOST_LINES && !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.reverse();
    Ok(lines)
}

/// Each read of `/dev/kmsg` gives one record, `fields;text`, and consumes nothing.
fn ring_buffer() -> io::Result<String> {
    let mut file = OpenOptions::new()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open("/dev/kmsg")?;
    let (mut text, mut record) = (String::new(), [0; 8192]);
    loop {
        match file.read(&mut record) {
            Ok(0) => return Ok(text),
            Ok(len) => {
                text += String::from_utf8_lossy(&record[..len])
                    .split_once(';')
                    .map_or("", |(_, line)| line)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(text),
            // Records were overwritten while we read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
    }
}
