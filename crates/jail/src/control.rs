//! What the supervisor and the jail's first process tell each other, a line of JSON at a time.

use std::io;
use std::process::ExitCode;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

pub(crate) const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Signal(i32),
    /// Someone outside has dialled this published port.
    Connect(u16),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Stopped,
    Ended(Exit),
}

/// How the client ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

pub(crate) struct Control(Lines<BufReader<UnixStream>>);

impl Exit {
    /// As a shell reports it.
    pub fn code(self) -> ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(number) => u8::try_from(128 + number).unwrap_or(u8::MAX).into(),
        }
    }

    /// Ends this process in the same way. A shell's loop stops at Ctrl-C only if it sees the signal.
    pub fn imitate(self) -> ExitCode {
        if let Self::Signal(number) = self {
            let _ = signal_hook::low_level::emulate_default_handler(number);
        }
        self.code()
    }
}

impl Control {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream).lines())
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.get_mut().write_all(line.as_bytes()).await
    }

    /// `None` once the other side has gone. It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}
