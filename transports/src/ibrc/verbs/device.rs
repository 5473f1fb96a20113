//! Devices, their queries and their events.

use std::ffi::c_char;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Handle, Library, created, status, sys};

struct DeviceList(&'static Library, Handle<*mut sys::ibv_device>);

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is live, and devices that were opened stay valid without it.
        unsafe { (self.0.ibv_free_device_list)(self.1.raw()) }
    }
}

/// A device that a provider drives.
pub struct Device {
    list: Arc<DeviceList>,
    handle: Handle<sys::ibv_device>,
    pub name: String,
    /// Its folder in sysfs.
    pub folder: PathBuf,
    /// Its file under /dev/infiniband.
    pub node: String,
    pub transport: sys::ibv_transport_type,
}

fn text(field: &[c_char]) -> String {
    let bytes = field.iter().map(|c| c.to_ne_bytes()[0]);
    String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned()
}

pub fn devices(library: &'static Library) -> Result<Vec<Device>, Errno> {
    let mut count = 0;
    // SAFETY: `count` is writable.
    let first = created(unsafe { (library.ibv_get_device_list)(&mut count) })?;
    let list = Arc::new(DeviceList(library, first));
    (0..usize::try_from(count).unwrap_or(0))
        .map(|index| {
            // SAFETY: the list has `count` entries.
            let handle = created(unsafe { *list.1.raw().add(index) })?;
            // SAFETY: the device lives as long as the list.
            let device = unsafe { &*handle.raw() };
            Ok(Device {
                list: list.clone(),
                handle,
                name: text(&device.name),
                folder: text(&device.ibdev_path).into(),
                node: text(&device.dev_name),
                transport: device.transport_type,
            })
        })
        .collect()
}

impl Device {
    pub fn open(&self) -> Result<Arc<Context>, Errno> {
        let library = self.list.0;
        // SAFETY: the list keeps the device alive.
        let handle = created(unsafe { (library.ibv_open_device)(self.handle.raw()) })?;
        let context = Context {
            library,
            handle,
            folder: self.folder.clone(),
        };
        fcntl(context.event_fd(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Arc::new(context))
    }
}

/// An open device.
pub struct Context {
    pub library: &'static Library,
    pub(super) handle: Handle<sys::ibv_context>,
    folder: PathBuf,
}

/// Something that the device reported of its own accord.
pub struct Event {
    pub kind: sys::ibv_event_type,
    /// For a queue pair's failure, its peer.
    pub peer: Option<u32>,
    /// For a port's change, its number.
    pub port: Option<u8>,
}

impl Context {
    pub(super) fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: the context is live, and this table does not change once it is open.
        unsafe { &(*self.handle.raw()).ops }
    }

    pub fn attributes(&self) -> Result<sys::ibv_device_attr, Errno> {
        let mut found = sys::ibv_device_attr::default();
        // SAFETY: the context is live and `found` is writable.
        status(unsafe { (self.library.ibv_query_device)(self.handle.raw(), &mut found) })?;
        Ok(found)
    }

    pub fn port(&self, port: u8) -> Result<sys::ibv_port_attr, Errno> {
        let mut found = sys::ibv_port_attr::default();
        // SAFETY: the context is live and `found` is writable.
        status(unsafe { (self.library.ibv_query_port)(self.handle.raw(), port, &mut found) })?;
        Ok(found)
    }

    pub fn pkey(&self, port: u8, index: u16) -> Result<u16, Errno> {
        let mut found = 0;
        // SAFETY: the context is live and `found` is writable.
        status(unsafe {
            (self.library.ibv_query_pkey)(self.handle.raw(), port, index.into(), &mut found)
        })?;
        Ok(u16::from_be(found))
    }

    /// The slots of a port's GID table that are in use.
    pub fn gids(&self, port: u8) -> Result<Vec<sys::ibv_gid_entry>, Errno> {
        let ports = usize::from(self.attributes()?.phys_port_cnt);
        let attributes = self.port(port)?;
        let slots = attributes.gid_tbl_len.max(0);
        if let Some(query) = self.library._ibv_query_gid_table {
            let mut table = vec![sys::ibv_gid_entry::default(); ports * slots as usize];
            let size = size_of::<sys::ibv_gid_entry>();
            // SAFETY: the context is live, and the table is as long as the call is told.
            let used =
                unsafe { query(self.handle.raw(), table.as_mut_ptr(), table.len(), 0, size) };
            if let Ok(used) = usize::try_from(used) {
                table.truncate(used);
                table.retain(|entry| entry.port_num == u32::from(port));
                return Ok(table);
            }
        }
        let on_ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let slot = |index| self.gid_from_sysfs(port, index, on_ethernet);
        Ok((0..slots).filter_map(slot).collect())
    }

    /// Before rdma-core 32, only sysfs tells a GID's type and interface.
    fn gid_from_sysfs(&self, port: u8, index: i32, ethernet: bool) -> Option<sys::ibv_gid_entry> {
        let mut gid = sys::ibv_gid::default();
        // SAFETY: the context is live and `gid` is writable. Any bytes are a valid GID.
        let in_use = unsafe {
            (self.library.ibv_query_gid)(self.handle.raw(), port, index, &mut gid) == 0
                && gid.global.interface_id != 0
        };
        if !in_use {
            return None;
        }
        let read = |what| {
            let file = format!("ports/{port}/gid_attrs/{what}/{index}");
            std::fs::read_to_string(self.folder.join(file)).unwrap_or_default()
        };
        Some(sys::ibv_gid_entry {
            gid,
            gid_index: index as u32,
            port_num: port.into(),
            gid_type: match ethernet {
                false => sys::IBV_GID_TYPE_IB,
                true if read("types").contains("v2") => sys::IBV_GID_TYPE_ROCE_V2,
                true => sys::IBV_GID_TYPE_ROCE_V1,
            },
            ndev_ifindex: nix::net::if_::if_nametoindex(read("ndevs").trim()).unwrap_or(0),
        })
    }

    /// Readable when [`Self::next_event`] has something.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context owns the descriptor until it is closed.
        unsafe { BorrowedFd::borrow_raw((*self.handle.raw()).async_fd) }
    }

    /// Never blocks.
    pub fn next_event(&self) -> Option<Event> {
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: the context is live and `raw` is writable. The event's type says which member
        // of the union is set, and a queue pair lives until its event is acknowledged.
        unsafe {
            status((self.library.ibv_get_async_event)(
                self.handle.raw(),
                &mut raw,
            ))
            .ok()?;
            let kind = raw.event_type;
            let (mut peer, mut port) = (None, None);
            match kind {
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR => peer = Some((*raw.element.qp).qp_context as u32),
                sys::IBV_EVENT_PORT_ACTIVE..=sys::IBV_EVENT_SM_CHANGE
                | sys::IBV_EVENT_CLIENT_REREGISTER
                | sys::IBV_EVENT_GID_CHANGE => port = Some(raw.element.port_num as u8),
                _ => {}
            }
            (self.library.ibv_ack_async_event)(&mut raw);
            Some(Event { kind, peer, port })
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context held it, so is gone.
        unsafe { (self.library.ibv_close_device)(self.handle.raw()) };
    }
}

/// Queue pairs may use the memory that was registered in their own domain.
pub struct ProtectionDomain {
    pub context: Arc<Context>,
    pub(super) handle: Handle<sys::ibv_pd>,
}

impl ProtectionDomain {
    pub fn new(context: Arc<Context>) -> Result<Arc<Self>, Errno> {
        // SAFETY: the context is live.
        let handle = created(unsafe { (context.library.ibv_alloc_pd)(context.handle.raw()) })?;
        Ok(Arc::new(Self { context, handle }))
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: whatever was made in the domain held it, so is gone.
        unsafe { (self.context.library.ibv_dealloc_pd)(self.handle.raw()) };
    }
}
