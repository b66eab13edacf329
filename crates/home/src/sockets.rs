//! Unix sockets in the home, whose paths may be longer than a socket's address.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use sovr_core::Result;

use crate::{Home, files};

/// A socket's address holds 104 bytes on macOS and 108 on Linux.
const MAX_SOCKET_PATH: usize = 100;

impl Home {
    /// The private folder for what lasts only as long as some process.
    pub fn run_folder(&self) -> PathBuf {
        self.root().join("run")
    }
}

pub fn listen(path: &Path) -> Result<tokio::net::UnixListener> {
    let listener = via_short_path(path, |path| tokio::net::UnixListener::bind(path));
    listener.map_err(files::failed("listen on", path))
}

/// It blocks only while the listener's queue is full.
pub fn connect(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    via_short_path(path, |path| std::os::unix::net::UnixStream::connect(path))
}

/// On Linux, reaches a socket in a deep folder through a descriptor of that folder.
fn via_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name))
            if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_SOCKET_PATH =>
        {
            let folder = File::open(folder)?;
            act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}
