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
    // The command line of a wedged process blocks its reader, so ask only those whose name fits.
    let candidates = tree.guard(|files| {
        let fits = |pid: &u32| {
            files
                .text(&format!("proc/{pid}/comm"))
                .map_or(true, |name| name.starts_with("opensm"))
        };
        Ok(files
            .list("proc")
            .iter()
            .filter_map(|name| name.parse().ok())
            .filter(fits)
            .collect::<Vec<u32>>())
    });
    candidates
        .unwrap_or_default()
        .into_iter()
        .filter_map(|pid| manager(tree, pid))
        .collect()
}

fn manager(tree: &Tree, pid: u32) -> Option<SubnetManager> {
    let command = tree.text(format!("proc/{pid}/cmdline")).ok()?;
    let words: Vec<&str> = command.split('\0').collect();
    words[0]
        .rsplit('/')
        .next()
        .filter(|&program| program == "opensm")?;
    let configured = || {
        let text = tree
            .text(option(&words, "-F", "--config").unwrap_or("etc/opensm/opensm.conf"))
            .ok()?;
        guid(field(&text, "guid ")?)
    };
    Some(SubnetManager {
        pid,
        port_guid: option(&words, "-g", "--guid")
            .and_then(guid)
            .or_else(configured),
    })
}

/// The value of an option, in any of getopt's four spellings.
fn option<'a>(words: &[&'a str], short: &str, long: &str) -> Option<&'a str> {
    words.iter().enumerate().find_map(|(index, &word)| {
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
