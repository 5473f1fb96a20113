//! The `SYMHEAP_HCA` setting.

use crate::Error;

/// Which ports the user allows. The default allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortFilter {
    /// A device's whole name, and perhaps one of its ports.
    listed: Vec<(String, Option<u8>)>,
    only_listed: bool,
}

impl PortFilter {
    /// Reads `mlx5_0:1,mlx5_1`, or `^mlx5_2` to exclude.
    pub fn parse(setting: &str) -> Result<Self, Error> {
        let setting = setting.trim();
        if setting.is_empty() {
            return Ok(Self::default());
        }
        let list = setting.strip_prefix('^');
        let entry = |entry: &str| {
            parse_entry(entry.trim()).ok_or_else(|| Error::Failed {
                operation: format!("reading SYMHEAP_HCA={setting}"),
                cause: format!("\"{entry}\" is neither DEVICE nor DEVICE:PORT"),
                remedy: "Write a list such as mlx5_0:1,mlx5_1; ports count from 1, and one \
                         leading ^ excludes the whole list"
                    .into(),
            })
        };
        let entries = list.unwrap_or(setting).split(',');
        Ok(Self {
            listed: entries.map(entry).collect::<Result<_, _>>()?,
            only_listed: list.is_none(),
        })
    }

    pub fn allows(&self, device: &str, port: u8) -> bool {
        let mut entries = self.listed.iter();
        self.only_listed == entries.any(|(name, n)| name == device && n.is_none_or(|n| n == port))
    }

    /// A device that is ruled out is not even opened, since it may be one that hangs.
    pub(super) fn allows_device(&self, device: &str) -> bool {
        (1..=u8::MAX).any(|port| self.allows(device, port))
    }

    pub(in crate::ibrc) fn names_its_ports(&self) -> bool {
        self.only_listed
    }
}

fn parse_entry(entry: &str) -> Option<(String, Option<u8>)> {
    let (device, port) = match entry.split_once(':') {
        Some((device, port)) => (device, Some(port.parse().ok().filter(|&port| port > 0)?)),
        None => (entry, None),
    };
    let is_name = !device.is_empty() && !device.contains(['^', '=', ' ']);
    is_name.then(|| (device.to_owned(), port))
}
