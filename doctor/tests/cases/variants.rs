//! The same faults in other shapes, and healthy machines that only look ill.

use super::*;

const DUPLICATE: &str = "exports duplicate symbol nvidia_p2p_get_pages (owned by nvidia)";

fn roce_server(change: impl FnOnce(&Host)) -> Findings {
    gpu_hosts(|[host]| {
        (0..2).for_each(|index| host.roce(index, &format!("mlx5_{index}"), "9000", 0));
        change(&host);
    })
}

#[test]
fn a_stub_is_found_in_a_flooded_log_under_any_name() {
    server(|host| {
        host.unload("nvidia_peermem");
        host.remove("lib/modules");
        let flood =
            (0..2000).map(|n| format!("[ 9.5] mlx5_core 0000:18:00.0: command {n} failed\n"));
        let first = format!("Oct  1 09:00:00 nvidia kernel: [ 9.4] p2p_shim: {DUPLICATE}\n");
        host.put("var/log/dmesg", first + &flood.collect::<String>());
    })
    .flag(
        Status::Fail,
        &["modules", "peer-memory"],
        &["mv $(modinfo -n p2p_shim)", "advice under modules"],
    );
    server(|host| host.log(&format!("nv_p2p_dummy: {DUPLICATE}"))).are_clean();
}

#[test]
fn a_stub_that_was_compressed_later_does_not_hide_another_fault() {
    server(|host| {
        host.unload("nvidia_peermem");
        host.install("extra/nv-p2p-dummy.ko", "", b"");
        let file = format!("lib/modules/{RELEASE}/extra/nv-p2p-dummy.ko");
        host.remove(&file);
        host.put(&format!("{file}.zst"), "");
        host.unload("ib_uverbs");
        host.log("ib_uverbs: Unknown symbol ib_get_gid (err -22)");
    })
    .flag(
        Status::Fail,
        &["modules", "peer-memory"],
        &["nv-p2p-dummy.ko.zst /root/", "ib_uverbs did not load"],
    );
}

#[test]
fn an_rdma_driver_that_is_refused_leaves_only_an_ethernet_card() {
    gpu_hosts(|[host]| {
        host.load("mlx5_core");
        host.unload("mlx5_ib");
        host.log("mlx5_ib: disagrees about version of symbol ib_umem_get");
    })
    .flag(Status::Warn, &["modules"], &["mlx5_ib", "one set"]);
}

#[test]
fn absent_evidence_is_no_alarm() {
    let hidden = |host: &Host| ["sys/module", "proc/kallsyms"].map(|path| host.remove(path));
    let findings = server(|host| _ = hidden(host));
    assert_eq!(findings.status("peer-memory"), Status::Unknown);
    findings.are_clean();
    let findings = server(|host| {
        hidden(host);
        host.put("proc/kallsyms", "0 t nv_mem_acquire\t[nvidia_peermem]\n");
    });
    assert_eq!(findings.status("peer-memory"), Status::Ok);
    server(|host| {
        host.unload("nvidia_peermem");
        host.driver("NVIDIA UNIX Open Kernel Module for x86_64");
        host.break_file("proc/sys/kernel/osrelease");
    })
    .are_clean();
    server(|host| host.remove(&format!("{}/state", Host::port(0, "mlx5_0")))).are_clean();
    roce_server(|host| host.remove("sys/class/net")).are_clean();
    roce_server(|host| host.remove(&format!("{}/gid_attrs", Host::port(0, "mlx5_0")))).are_clean();
}

#[test]
fn having_no_time_is_no_alarm() {
    let findings = examine(Duration::ZERO, |[host]| with_adapters(&host.with_gpus()));
    assert!(findings.0.iter().all(|it| it.status == Status::Unknown));
}

#[test]
fn a_read_that_blocks_costs_only_its_own_answer() {
    examine(Machine::TIME_LIMIT, |[host]| {
        let host = host.with_gpus();
        host.infiniband(0, "mlx5_0");
        host.roce(1, "mlx5_1", "9000", 0);
        host.bar1(GPUS[1], 256 << 20);
        host.remove(&format!("{LIB}/libcuda.so.1"));
        [500, 600].into_iter().for_each(|pid| host.opensm(pid, &[]));
        (2..30).for_each(|pid| host.block(&format!("proc/{pid}/cmdline")));
        host.block("proc/1/comm");
        host.block(&format!("{}/class", Host::device_folder(NICS[0])));
        host.block("etc/libibverbs.d/other.driver");
        host.block("sys/class/net/ens1/mtu");
    })
    .flag(
        Status::Fail,
        &["bar1", "fabric", "gpu-driver", "subnet-manager"],
        &["kill 600"],
    );
}

#[test]
fn the_libcuda_that_the_loader_finds_is_the_one_that_counts() {
    server(|host| host.library("libcuda.so.1", "stubs/libcuda.so")).flag(
        Status::Fail,
        &["gpu-driver"],
        &["stub"],
    );
    let with_older_in = |folder: &str| {
        server(|host| {
            host.put(&format!("{folder}/libcuda.so.535.1"), "");
            let [link, file] = ["1", "535.1"].map(|it| format!("{folder}/libcuda.so.{it}"));
            host.link(&link, &file);
            host.put("proc/4242/environ", format!("LD_LIBRARY_PATH=/{folder}\0"));
        })
    };
    with_older_in("opt/lib").flag(Status::Fail, &["gpu-driver"], &["/opt/lib/libcuda.so.1"]);
    with_older_in("usr/local/cuda/compat").are_clean();
}

#[test]
fn providers_in_other_places_and_releases() {
    server(|host| {
        host.remove(&format!("{LIB}/libibverbs"));
        host.put("usr/lib/vendor/plugins/libmlx5-rdmav34.so", "");
        host.put(
            "etc/libibverbs.d/mlx5.driver",
            "\tdriver\tmlx5 # ConnectX\n",
        );
    })
    .are_clean();
    server(|host| host.library("libibverbs.so.1", "libibverbs.so.1.14.57.0")).flag(
        Status::Fail,
        &["provider"],
        &["libmlx5-rdmav57.so"],
    );
    roce_server(|host| host.pci(NICS[1], "ice", "0x8086", "0x020000")).flag(
        Status::Warn,
        &["provider"],
        &["for mlx5_1:", "irdma"],
    );
}

#[test]
fn a_container_is_asked_only_about_devices_that_may_be_its_own() {
    let without_node = |host: &Host| {
        host.contain();
        host.remove("dev/infiniband/uverbs1");
    };
    server(without_node).flag(Status::Warn, &["device-access"], &["uverbs1"]);
    roce_server(|host| {
        without_node(host);
        host.remove("sys/class/net/ens1");
    })
    .are_clean();
}

#[test]
fn a_closed_folder_closes_its_nodes() {
    use std::os::unix::fs::PermissionsExt;
    let mode = std::fs::Permissions::from_mode(0o700);
    server(|host| std::fs::set_permissions(host.root.join("dev/infiniband"), mode).unwrap()).flag(
        Status::Fail,
        &["device-access"],
        &["chmod 755 /dev/infiniband"],
    );
}

#[test]
fn an_adapter_that_has_left_the_bus_gives_no_firmware_version() {
    let adapter = format!("{}/infiniband/mlx5_1", Host::device_folder(NICS[1]));
    for version in ["", "65535.65535.65535"] {
        server(|host| host.set(&adapter, &[("fw_ver", version)])).flag(
            Status::Fail,
            &["adapter"],
            &["SYMHEAP_HCA=^mlx5_1"],
        );
    }
}

#[test]
fn opensm_takes_long_options_after_one_dash() {
    server(|host| {
        host.opensm(1310, &[]);
        host.opensm(1377, &["-guid", &format!("{:#x}", host.guid(1))]);
    })
    .are_clean();
}

#[test]
fn a_limited_member_is_odd_as_it_is_for_start_up() {
    servers(|[_, second]| second.set(&Host::port(1, "mlx5_1"), &[("pkeys/0", "0x7fff")])).flag(
        Status::Warn,
        &["fabric"],
        &["0x7fff for mlx5_1:1 on node-b"],
    );
}

#[test]
fn the_advised_ports_leave_out_a_name_that_is_sound_only_elsewhere() {
    servers(|[_, second]| second.roce(1, "mlx5_1", "9000", 0)).flag(
        Status::Warn,
        &["fabric"],
        &["SYMHEAP_HCA=mlx5_0:1\n"],
    );
}

#[test]
fn hosts_of_one_name_are_told_apart() {
    servers(|[_, second]| {
        second.put("proc/sys/kernel/hostname", "node-a");
        second.process("65536", "65536", 0);
    })
    .flag(Status::Fail, &["memlock"], &["/node-b)"]);
}
