//! GPUs, their driver, and what lies between a device and the CPU on the PCI bus.

use serde::{Deserialize, Serialize};

use crate::tree::{Tree, Unread, field, in_parallel, number};

const NVIDIA: u64 = 0x10de;
const DISPLAY_CLASS: u64 = 0x03;
const INFINIBAND_CLASSES: [u64; 2] = [0x0207, 0x0c06];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PciDevice {
    /// Such as `0000:17:00.0`.
    pub address: String,
    /// Such as `/sys/devices/pci0000:10/0000:10:07.0/0000:17:00.0`.
    pub path: String,
    pub numa_node: Option<u32>,
    pub driver: Option<String>,
    /// The type of its IOMMU group, such as `DMA` or `identity`. Absent with no IOMMU.
    pub iommu: Result<String, Unread>,
    /// The switch ports above it. Its root port is left out: traffic that gets there goes
    /// through the CPU anyway.
    pub switch_ports: Vec<Bridge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bridge {
    pub address: String,
    /// Whether ACS sends peer-to-peer traffic up to the CPU. Only root can read that.
    pub redirects: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub pci: PciDevice,
    pub model: Option<String>,
    /// The `N` of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// The driver did not answer a question about it.
    pub has_stalled: bool,
    pub bar1_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NvidiaDriver {
    pub version: String,
    /// `None` if the banner cannot be read.
    pub is_open: Option<bool>,
}

pub(super) struct Bus {
    pub gpus: Vec<Gpu>,
    /// InfiniBand controllers that have no RDMA device.
    pub idle_controllers: Vec<PciDevice>,
    pub silent: Vec<String>,
}

pub(super) fn read(tree: &Tree) -> Bus {
    let addresses = tree.list("sys/bus/pci/devices");
    let folder = |address: &String| format!("sys/bus/pci/devices/{address}");
    let files = |address| ["class", "vendor"].map(|name| format!("{}/{name}", folder(address)));
    let texts = tree.texts(addresses.iter().flat_map(files));
    let (mut gpus, mut idle, mut silent) = (Vec::new(), Vec::new(), Vec::new());
    for (address, texts) in addresses.iter().zip(texts.chunks(2)) {
        let value = |index: usize| texts[index].as_deref().ok().and_then(number).unwrap_or(0);
        let (class, vendor, folder) = (value(0), value(1), folder(address));
        if texts.contains(&Err(Unread::Stalled)) {
            silent.push(address.clone());
        } else if class >> 16 == DISPLAY_CLASS && vendor == NVIDIA {
            gpus.push(folder);
        } else if INFINIBAND_CLASSES.contains(&(class >> 8))
            && tree.list(format!("{folder}/infiniband")).is_empty()
            // A virtual function is idle until it is handed out.
            && !tree.exists(format!("{folder}/physfn"))
        {
            idle.push(folder);
        }
    }
    let gpus = in_parallel(&gpus, |folder| gpu(tree, folder));
    Bus {
        gpus: gpus.into_iter().flatten().collect(),
        idle_controllers: idle.iter().filter_map(|it| device(tree, it)).collect(),
        silent,
    }
}

fn gpu(tree: &Tree, directory: &str) -> Option<Gpu> {
    let pci = device(tree, directory)?;
    let texts = tree.texts([
        format!("{directory}/resource"),
        format!("proc/driver/nvidia/gpus/{}/information", pci.address),
    ]);
    let bar1_bytes = texts[0].as_deref().ok().and_then(bar1);
    let information = texts[1].as_deref().unwrap_or("");
    let minor = field(information, "Device Minor").and_then(|minor| minor.parse().ok());
    Some(Gpu {
        pci,
        model: field(information, "Model").map(str::to_owned),
        minor,
        has_stalled: texts[1] == Err(Unread::Stalled),
        bar1_bytes,
    })
}

/// The second region in use: a 64-bit region takes two slots.
fn bar1(resource: &str) -> Option<u64> {
    let size = |line: &str| {
        let mut fields = line.split_whitespace().map(number);
        let (start, end) = fields.next()?.zip(fields.next()?)?;
        end.checked_sub(start)
            .filter(|&span| span > 0)?
            .checked_add(1)
    };
    resource.lines().take(6).filter_map(size).nth(1)
}

fn is_address(name: &str) -> bool {
    name.matches(':').count() == 2
        && name.contains('.')
        && name.starts_with(|c: char| c.is_ascii_hexdigit())
}

/// The PCI function that `link` leads to, or that holds what it leads to.
pub(super) fn device(tree: &Tree, link: &str) -> Option<PciDevice> {
    let link = link.to_owned();
    let real = tree.look(move |files| files.resolve(link).ok())?;
    let functions: Vec<String> = real
        .ancestors()
        .filter(|path| {
            path.file_name()
                .is_some_and(|name| is_address(&name.to_string_lossy()))
        })
        .map(|path| path.to_string_lossy().into_owned())
        .collect();
    let (own, above) = functions.split_first()?;
    let address_of = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
    let bridge = |path: &String| {
        let config = format!("{path}/config");
        Bridge {
            address: address_of(path),
            redirects: tree
                .guard(move |files| files.bytes(&config, 4096))
                .ok()
                .and_then(|config| acs_redirects(&config)),
        }
    };
    let [iommu, numa_node] = tree.attributes(own, ["iommu_group/type", "numa_node"]);
    let iommu = match iommu {
        Err(Unread::Absent) if tree.exists(format!("{own}/iommu_group")) => {
            Err(Unread::Failed("this kernel does not show it".into()))
        }
        other => other,
    };
    Some(PciDevice {
        address: address_of(own),
        path: format!("/{own}"),
        numa_node: numa_node.ok().and_then(|node| node.parse().ok()),
        driver: tree.link_name(format!("{own}/driver")),
        iommu,
        switch_ports: above.iter().rev().skip(1).map(bridge).collect(),
    })
}

/// Walks the extended capabilities, which start at byte 256, to that of ACS.
fn acs_redirects(config: &[u8]) -> Option<bool> {
    const ACS: u32 = 0x000d;
    const REQUEST_OR_COMPLETION_REDIRECT: u32 = 0b1100;
    let word = |offset: usize| {
        Some(u32::from_le_bytes(
            config.get(offset..offset + 4)?.try_into().ok()?,
        ))
    };
    if config.len() == 256 {
        return Some(false);
    }
    let mut offset = 256;
    // The list can loop on a faulty device.
    for _ in 0..512 {
        let header = word(offset)?;
        if header & 0xffff == ACS {
            return Some(word(offset + 4)? >> 16 & REQUEST_OR_COMPLETION_REDIRECT != 0);
        }
        offset = (header >> 20) as usize & !3;
        if offset < 256 {
            return Some(false);
        }
    }
    None
}

pub(super) fn nvidia_driver(tree: &Tree) -> Result<NvidiaDriver, Unread> {
    let [text, of_module] = tree.attributes(
        ".",
        ["proc/driver/nvidia/version", "sys/module/nvidia/version"],
    );
    let banner = text.as_deref().ok().and_then(|text| text.lines().next());
    let is_version =
        |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    let version = banner
        .and_then(|line| line.split_whitespace().find(is_version))
        .map(str::to_owned);
    let Some(version) = version.or(of_module.ok()) else {
        let no_version = Unread::Failed("it shows no version".into());
        return Err(text.err().unwrap_or(no_version));
    };
    Ok(NvidiaDriver {
        version,
        is_open: banner.map(|line| line.contains("Open Kernel Module")),
    })
}
