//! The kernel's log.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use crate::tree::{Tree, Unread};

/// A line is kept if it has one of these.
const WORDS: [&str; 9] = [
    "duplicate symbol",
    "symbol",
    "version magic",
    "module format",
    "unsigned module",
    "key was rejected",
    "nvrm",
    "already in use",
    "ib_query_port",
];
/// These are so common that they count only beside one of [`DEVICES`].
const TROUBLE: [&str; 3] = ["fail", "timeout", "health"];
const DEVICES: [&str; 5] = ["mlx", "infiniband", "hfi1", "bnxt", "irdma"];
/// For each word, so that a flood of one message does not push the others out.
const MOST_LINES: usize = 50;

pub(super) fn read(tree: &Tree) -> Result<Vec<String>, Unread> {
    let is_this_machine = tree.is_this_machine();
    tree.guard(move |files| {
        // On a running machine, the file is from its boot and would miss what came later.
        let live = is_this_machine.then(ring_buffer).and_then(Result::ok);
        let text = live.map_or_else(|| files.text("var/log/dmesg"), Ok)?;
        Ok(lines_of_interest(&text))
    })
}

fn lines_of_interest(text: &str) -> Vec<String> {
    let mut counts = [0; WORDS.len() + TROUBLE.len()];
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines().rev().map(message) {
        let lower = line.to_lowercase();
        let kind = (WORDS.iter().chain(&TROUBLE))
            .position(|word| lower.contains(word))
            .filter(|&kind| kind < WORDS.len() || DEVICES.iter().any(|it| lower.contains(it)));
        if let Some(kind) = kind
            && counts[kind] < MOST_LINES
            && !lines.iter().any(|kept| kept == line)
        {
            counts[kind] += 1;
            lines.push(line.to_owned());
        }
    }
    lines.reverse();
    lines
}

/// Without what syslog, `dmesg -r` and the clock put in front.
fn message(line: &str) -> &str {
    let line = line.split_once(" kernel: ").map_or(line, |(_, rest)| rest);
    let brackets = [('<', '>'), ('[', ']')].into_iter();
    brackets.fold(line, |line, (open, close)| {
        let inside = line.strip_prefix(open);
        let split = inside.and_then(|inside| inside.split_once(close));
        split.map_or(line, |(_, rest)| rest).trim()
    })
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
