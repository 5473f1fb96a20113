//! OpenSM processes, and the port that each is told to serve.

use serde::{Deserialize, Serialize};

use crate::tree::{Tree, field};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubnetManager {
    pub pid: u32,
    /// `None` means the first port that is up.
    pub port_guid: Option<u64>,
}

pub(super) fn read(tree: &Tree) -> Vec<SubnetManager> {
    let pids = tree.list("proc").into_iter();
    let pids: Vec<u32> = pids.filter_map(|name| name.parse().ok()).collect();
    let read = |pids: Vec<u32>, file: &str| {
        let texts = tree.texts(pids.iter().map(|pid| format!("proc/{pid}/{file}")));
        pids.into_iter().zip(texts)
    };
    // The command line of a wedged process blocks its reader, so ask only those whose name fits.
    let candidates = read(pids, "comm")
        .filter(|(_, name)| {
            name.as_ref()
                .map_or(true, |name| name.starts_with("opensm"))
        })
        .map(|(pid, _)| pid);
    read(candidates.collect(), "cmdline")
        .filter_map(|(pid, command)| manager(tree, pid, &command.ok()?))
        .collect()
}

fn manager(tree: &Tree, pid: u32, command: &str) -> Option<SubnetManager> {
    let words: Vec<&str> = command.split('\0').collect();
    words[0]
        .rsplit('/')
        .next()
        .filter(|&program| program == "opensm")?;
    let configured = || {
        let text = tree
            .text(option(&words, "-F", "-config").unwrap_or("etc/opensm/opensm.conf"))
            .ok()?;
        guid(field(&text, "guid ")?)
    };
    Some(SubnetManager {
        pid,
        port_guid: option(&words, "-g", "-guid")
            .and_then(guid)
            .or_else(configured),
    })
}

/// The value of an option, in any of getopt's spellings. OpenSM takes `long` after one dash or two.
fn option<'a>(words: &[&'a str], short: &str, long: &str) -> Option<&'a str> {
    words.iter().enumerate().find_map(|(index, &word)| {
        let word = word
            .strip_prefix('-')
            .filter(|rest| rest.starts_with(long))
            .unwrap_or(word);
        match word.strip_prefix(long).or(word.strip_prefix(short))? {
            "" => words.get(index + 1).copied(),
            attached if word.starts_with(long) => attached.strip_prefix('='),
            attached => Some(attached),
        }
    })
}

fn guid(text: &str) -> Option<u64> {
    u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16)
        .ok()
        .filter(|&guid| guid != 0)
}
