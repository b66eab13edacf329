//! Where this home's consoles listen, so that other processes can link to one.
//!
//! Each is a file in `run/consoles/` that is named after its address, and that it keeps locked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use sovr_core::Result;

use crate::{FileLock, Home, files};

/// Where a console listens unless it is told otherwise, or the port is taken.
pub const USUAL_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8484);

/// Lists a console until it is dropped.
pub struct Listing {
    path: PathBuf,
    _lock: FileLock,
}

impl Home {
    pub fn list_console(&self, address: SocketAddr) -> Result<Listing> {
        files::create_dir(&self.consoles())?;
        let path = self.consoles().join(address.to_string());
        // Whoever had this address before has gone.
        files::remove(&path)?;
        Ok(Listing { _lock: FileLock::acquire(&path)?, path })
    }

    /// Of several, the one that started last.
    pub fn console_address(&self) -> Option<SocketAddr> {
        let mut running = files::list(&self.consoles()).ok()?;
        running.retain(|path| FileLock::is_held(path));
        let latest =
            running.iter().max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())?;
        let address: SocketAddr = latest.file_name()?.to_str()?.parse().ok()?;
        address.ip().is_loopback().then_some(address)
    }

    fn consoles(&self) -> PathBuf {
        self.run_folder().join("consoles")
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // One that stays is unlocked, and so counts for nothing.
        let _ = std::fs::remove_file(&self.path);
    }
}
