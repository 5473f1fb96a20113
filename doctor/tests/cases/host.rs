//! Writes the tree of an imaginary host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

pub const RELEASE: &str = "6.8.0-45-generic";
pub const DRIVER: &str = "550.90.07";
pub const LIB: &str = "usr/lib/x86_64-linux-gnu";
pub const GPUS: [&str; 2] = ["0000:17:00.0", "0000:97:00.0"];
pub const NICS: [&str; 3] = ["0000:18:00.0", "0000:98:00.0", "0000:99:00.0"];

pub struct Host {
    pub root: PathBuf,
    number: u8,
}

impl Host {
    /// A host with no GPU and no RDMA.
    pub fn bare(parent: &Path, number: u8) -> Self {
        let name = format!("node-{}", char::from(b'a' + number));
        let host = Self {
            root: parent.join(&name),
            number,
        };
        host.set(
            "proc/sys/kernel",
            &[("osrelease", RELEASE), ("hostname", &name)],
        );
        host.put("proc/4242/uid_map", "         0          0 4294967295\n");
        host.link("proc/self", "proc/4242");
        host.process("unlimited", "unlimited", 0);
        host.log("Linux version 6.8.0");
        host
    }

    /// Two GPUs with every driver and library, and no adapter. The closed driver has no dma-buf.
    pub fn with_gpus(self) -> Self {
        for (file, needs) in [
            ("kernel/ib_core.ko", ""),
            ("kernel/ib_uverbs.ko", "kernel/ib_core.ko"),
            ("kernel/mlx5_ib.ko", "kernel/ib_core.ko"),
            ("updates/nvidia.ko", ""),
            ("updates/nvidia-uvm.ko", "updates/nvidia.ko"),
            ("updates/nvidia-peermem.ko", "updates/nvidia.ko"),
        ] {
            self.install(file, needs, &module_image(DRIVER, RELEASE));
            self.load(&file[file.find('/').unwrap() + 1..file.len() - 3].replace('-', "_"));
        }
        self.put(
            &format!("lib/modules/{RELEASE}/modules.symbols"),
            "alias symbol:nvidia_p2p_get_pages nvidia\n",
        );
        self.put(
            "proc/kallsyms",
            "0 T ib_register_peer_memory_client\t[ib_uverbs]\n",
        );
        self.driver("NVIDIA UNIX x86_64 Kernel Module");
        self.library("libcuda.so.1", &format!("libcuda.so.{DRIVER}"));
        self.library("libibverbs.so.1", "libibverbs.so.1.14.50.0");
        self.library("libibverbs/libmlx5-rdmav34.so", "libmlx5.so.1.24.50.0");
        self.put("etc/libibverbs.d/mlx5.driver", "driver mlx5\n");
        for node in [
            "dev/nvidiactl",
            "dev/nvidia-uvm",
            "dev/nvidia0",
            "dev/nvidia1",
        ] {
            self.node(node, 0o666);
        }
        for (minor, gpu) in GPUS.into_iter().enumerate() {
            self.pci(gpu, "nvidia", "0x10de", "0x030200");
            self.bar1(gpu, 64 << 30);
            self.put(
                &format!("proc/driver/nvidia/gpus/{gpu}/information"),
                format!("Model: \t\t NVIDIA A100\nDevice Minor: \t {minor}\n"),
            );
        }
        self
    }

    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.make_room(path), contents).unwrap();
    }

    pub fn append(&self, path: &str, line: &str) {
        self.put(
            path,
            fs::read_to_string(self.root.join(path)).unwrap_or_default() + line + "\n",
        );
    }

    pub fn set(&self, folder: &str, values: &[(&str, &str)]) {
        values
            .iter()
            .for_each(|(name, value)| self.put(&format!("{folder}/{name}"), format!("{value}\n")));
    }

    /// An absolute link, which must be followed within the tree.
    pub fn link(&self, path: &str, target: &str) {
        symlink(format!("/{target}"), self.make_room(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.root.join(path);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    /// Reading it fails.
    pub fn break_file(&self, path: &str) {
        fs::create_dir(self.make_room(path)).unwrap();
    }

    /// Reading it never returns.
    pub fn block(&self, path: &str) {
        nix::unistd::mkfifo(&self.make_room(path), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }

    fn make_room(&self, path: &str) -> PathBuf {
        self.remove(path);
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn node(&self, path: &str, mode: u32) {
        self.put(path, "");
        fs::set_permissions(self.root.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn log(&self, line: &str) {
        self.append("var/log/dmesg", &format!("[    9.400000] {line}"));
    }

    pub fn process(&self, soft: &str, hard: &str, capabilities: u64) {
        self.put(
            "proc/4242/limits",
            format!(
                "Limit  Soft Limit  Hard Limit  Units\nMax locked memory  {soft}  {hard}  bytes\n"
            ),
        );
        self.put("proc/4242/status", format!("Uid:\t4321\t4321\t4321\t4321\nGid:\t4321\t4321\t4321\t4321\nGroups:\t4321\nCapEff:\t{capabilities:016x}\n"));
    }

    pub fn driver(&self, flavour: &str) {
        self.put("proc/driver/nvidia/version", format!("NVRM version: {flavour}  {DRIVER}  Fri May 31 2024\nGCC version:  gcc version 13.2.0\n"));
    }

    pub fn library(&self, name: &str, file: &str) {
        self.put(&format!("{LIB}/{file}"), "");
        self.link(&format!("{LIB}/{name}"), &format!("{LIB}/{file}"));
    }

    pub fn install(&self, file: &str, needs: &str, image: &[u8]) {
        self.put(&format!("lib/modules/{RELEASE}/{file}"), image);
        self.append(
            &format!("lib/modules/{RELEASE}/modules.dep"),
            &format!("{file}: {needs}"),
        );
    }

    pub fn load(&self, name: &str) {
        self.put(&format!("sys/module/{name}/initstate"), "live\n");
    }

    pub fn unload(&self, name: &str) {
        self.remove(&format!("sys/module/{name}"));
    }

    /// A container sees neither the module files nor the kernel's log.
    pub fn contain(&self) {
        ["lib/modules", "var"]
            .into_iter()
            .for_each(|path| self.remove(path));
        self.put(".dockerenv", "");
    }

    /// Each device sits behind a switch port of its own.
    pub fn device_folder(address: &str) -> String {
        format!("{}/{address}", Self::switch_port(address))
    }

    pub fn switch_port(address: &str) -> String {
        let (socket, slot) = (&address[5..6], &address[6..7]);
        format!(
            "sys/devices/pci0000:{socket}0/0000:{socket}0:01.0/0000:{socket}1:00.0/0000:{socket}2:0{slot}.0"
        )
    }

    pub fn pci(&self, address: &str, driver: &str, vendor: &str, class: &str) {
        let folder = Self::device_folder(address);
        self.set(&folder, &[("vendor", vendor), ("class", class)]);
        self.link(&format!("sys/bus/pci/devices/{address}"), &folder);
        self.link(
            &format!("{folder}/driver"),
            &format!("sys/bus/pci/drivers/{driver}"),
        );
    }

    pub fn bar1(&self, gpu: &str, bytes: u64) {
        let line = |start: u64, size: u64| {
            format!(
                "{start:#018x} {:#018x} 0x0\n",
                (start + size).saturating_sub(1)
            )
        };
        self.put(
            &format!("{}/resource", Self::device_folder(gpu)),
            [
                line(1 << 30, 16 << 20),
                line(0, 0),
                line(1 << 40, bytes),
                line(1 << 41, 32 << 20),
            ]
            .concat(),
        );
    }

    pub fn guid(&self, index: usize) -> u64 {
        0x0200_00ff_fe00_0000 | u64::from(self.number) << 8 | index as u64
    }

    pub fn port(index: usize, name: &str) -> String {
        format!(
            "{}/infiniband/{name}/ports/1",
            Self::device_folder(NICS[index])
        )
    }

    pub fn infiniband(&self, index: usize, name: &str) {
        let pci = Self::device_folder(NICS[index]);
        let (device, port) = (format!("{pci}/infiniband/{name}"), Self::port(index, name));
        self.pci(NICS[index], "mlx5_core", "0x15b3", "0x020700");
        self.set(&device, &[("node_type", "1: CA"), ("fw_ver", "20.39.1002")]);
        self.link(&format!("{device}/device"), &pci);
        self.link(&format!("sys/class/infiniband/{name}"), &device);
        self.set(
            &format!("sys/class/infiniband_verbs/uverbs{index}"),
            &[("ibdev", name)],
        );
        self.node(&format!("dev/infiniband/uverbs{index}"), 0o666);
        self.set(
            &port,
            &[
                ("state", "4: ACTIVE"),
                ("phys_state", "5: LinkUp"),
                ("rate", "200 Gb/sec (4X HDR)"),
                ("link_layer", "InfiniBand"),
                ("sm_lid", "0x1"),
                ("pkeys/0", "0xffff"),
            ],
        );
        self.gid(&port, 0, 0xfe80 << 112 | u128::from(self.guid(index)), "");
        self.gid(&port, 1, 0xfe80 << 112, "");
    }

    /// Its GIDs are at `first_gid` and the next slot, after holes.
    pub fn roce(&self, index: usize, name: &str, mtu: &str, first_gid: u32) {
        self.infiniband(index, name);
        let (port, interface) = (Self::port(index, name), format!("ens{index}"));
        self.set(&port, &[("link_layer", "Ethernet")]);
        self.set(&format!("sys/class/net/{interface}"), &[("mtu", mtu)]);
        (0..8).for_each(|slot| self.gid(&port, slot, 0, ""));
        self.gid(
            &port,
            first_gid,
            0xfe80 << 112 | u128::from(self.guid(index)),
            &interface,
        );
        self.gid(
            &port,
            first_gid + 1,
            0xffff_c000_0201 + u128::from(self.number) * 8 + index as u128,
            &interface,
        );
    }

    pub fn gid(&self, port: &str, slot: u32, value: u128, interface: &str) {
        let groups: Vec<String> = (0..8)
            .rev()
            .map(|group| format!("{:04x}", value >> (16 * group) & 0xffff))
            .collect();
        self.put(&format!("{port}/gids/{slot}"), groups.join(":"));
        for (attribute, text) in [("types", "RoCE v2"), ("ndevs", interface)] {
            let path = format!("{port}/gid_attrs/{attribute}/{slot}");
            if interface.is_empty() {
                self.break_file(&path)
            } else {
                self.put(&path, text)
            }
        }
    }

    pub fn opensm(&self, pid: u32, arguments: &[&str]) {
        self.put(&format!("proc/{pid}/comm"), "opensm\n");
        self.put(
            &format!("proc/{pid}/cmdline"),
            format!("/usr/sbin/opensm\0{}\0", arguments.join("\0")),
        );
    }
}

/// An ELF image with nothing but a `.modinfo` section.
pub fn module_image(version: &str, built_for: &str) -> Vec<u8> {
    let (names, info) = (
        "\0.shstrtab\0.modinfo\0",
        format!("version={version}\0depends=nv-p2p-dummy\0vermagic={built_for} SMP modversions \0"),
    );
    let mut image = [&[0; 256], names.as_bytes(), info.as_bytes()].concat();
    image[..6].copy_from_slice(b"\x7fELF\x02\x01");
    let header = [(0x28, 64), (0x3a, 64), (0x3c, 3), (0x3e, 1)];
    let sections = [
        (128, 1),
        (128 + 0x18, 256),
        (128 + 0x20, names.len()),
        (192, 11),
        (192 + 0x18, 256 + names.len()),
        (192 + 0x20, info.len()),
    ];
    for (at, value) in header.into_iter().chain(sections) {
        image[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }
    image
}
