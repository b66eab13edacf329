//! Standard input and output as async streams.
//!
//! Tokio's `stdin` and `stdout` pass each read and write to another thread, which takes longer
//! than a simple tool call. Pipes and sockets are polled directly instead. rmcp does that for
//! Linux pipes only, and clients built on Node give us sockets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Undoes non-blocking mode when dropped, since other programs may share the pipe.
pub struct SavedMode {
    fd: OwnedFd,
    flags: OFlags,
}

pub fn open() -> sovr_core::Result<(Input, Output, [SavedMode; 2])> {
    try_open().map_err(super::broken)
}

fn try_open() -> io::Result<(Input, Output, [SavedMode; 2])> {
    let modes = [SavedMode::of(io::stdin().as_fd())?, SavedMode::of(io::stdout().as_fd())?];
    let (stdin, stdout) = (modes[0].fd.try_clone()?, modes[1].fd.try_clone()?);
    let input: Input = match file_type(&stdin)? {
        FileType::Fifo => Box::new(pipe::Receiver::from_owned_fd(stdin)?),
        FileType::Socket => Box::new(socket(stdin)?),
        _ => Box::new(tokio::io::stdin()),
    };
    let output: Output = match file_type(&stdout)? {
        FileType::Fifo => Box::new(pipe::Sender::from_owned_fd(stdout)?),
        FileType::Socket => Box::new(socket(stdout)?),
        _ => Box::new(tokio::io::stdout()),
    };
    Ok((input, output, modes))
}

impl SavedMode {
    fn of(fd: BorrowedFd) -> io::Result<Self> {
        Ok(Self { fd: fd.try_clone_to_owned()?, flags: fcntl_getfl(fd)? })
    }
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        if let Err(cause) = fcntl_setfl(&self.fd, self.flags) {
            tracing::debug!(%cause, "cannot restore the mode of a standard stream");
        }
    }
}

fn file_type(fd: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode))
}

fn socket(fd: OwnedFd) -> io::Result<UnixStream> {
    let stream = std::os::unix::net::UnixStream::from(fd);
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}
