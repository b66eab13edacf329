//! Gives the jail a terminal of its own, and relays the owner's to it. With the owner's terminal in
//! hand, a jailed process could change its modes, or read what is typed there later.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use pty_process::blocking::Pty;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};
use sovr_core::lock;

const CTRL_C: u8 = 3;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The last output, unless a process that outlived the client holds the terminal open.
const LAST_OUTPUT: Duration = Duration::from_secs(5);

/// Puts the owner's terminal back as it was when dropped.
pub(crate) struct Terminal {
    shared: Arc<Shared>,
    drained: mpsc::Receiver<()>,
}

struct Shared {
    outer: File,
    inner: Pty,
    mode: Mutex<Mode>,
    saw_interrupt: AtomicBool,
}

enum Mode {
    /// In the background, or stopped.
    Untouched,
    /// With the settings to go back to.
    Raw(Termios),
    Ended,
}

impl Terminal {
    /// Sets the command's streams. `None` if none of this process's is a terminal.
    pub fn attach(command: &mut Command) -> io::Result<Option<Self>> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        // Through `/proc`, a file that is open for reading can be opened again for writing.
        if File::from(input.as_fd().try_clone_to_owned()?).metadata()?.is_file() {
            let (reader, mut writer) = io::pipe()?;
            thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut writer))?;
            command.stdin(reader);
        }
        let streams = [output.as_fd(), errors.as_fd(), input.as_fd()];
        let Some(outer) = streams.into_iter().find(IsTerminal::is_terminal) else {
            return Ok(None);
        };
        let (inner, pts) = pty_process::blocking::open().map_err(io::Error::other)?;
        let mut settings = termios::tcgetattr(outer)?;
        if !is_interactive() {
            // The owner's terminal goes on translating line ends.
            settings.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(&pts, OptionalActions::Now, &settings)?;
        let stream = |own: BorrowedFd| {
            own.is_terminal().then(|| pts.as_fd().try_clone_to_owned().map(Stdio::from)).transpose()
        };
        stream(input.as_fd())?.map(|stream| command.stdin(stream));
        stream(output.as_fd())?.map(|stream| command.stdout(stream));
        stream(errors.as_fd())?.map(|stream| command.stderr(stream));

        let outer = File::from(outer.try_clone_to_owned()?);
        let shared = Arc::new(Shared {
            outer,
            inner,
            mode: Mutex::new(Mode::Untouched),
            saw_interrupt: false.into(),
        });
        let (typing, showing, (done, drained)) = (shared.clone(), shared.clone(), mpsc::channel());
        let terminal = Self { shared, drained };
        terminal.resize();
        if input.is_terminal() {
            terminal.shared.take_keyboard();
            thread::Builder::new().spawn(move || typing.relay_input())?;
        }
        thread::Builder::new().spawn(move || {
            // If the owner's terminal has gone, the client must not block on its own.
            let _ = io::copy(&mut &showing.inner, &mut &showing.outer);
            let _ = io::copy(&mut &showing.inner, &mut io::sink());
            done.send(())
        })?;
        Ok(Some(terminal))
    }

    /// Whether the last key was Ctrl-C.
    pub fn saw_interrupt(&self) -> bool {
        self.shared.saw_interrupt.load(Ordering::SeqCst)
    }

    pub fn resize(&self) {
        let Shared { outer, inner, .. } = &*self.shared;
        let _ = termios::tcgetwinsize(outer).and_then(|size| termios::tcsetwinsize(inner, size));
    }

    /// Hands the terminal back to the owner's shell for as long as `wait` takes.
    pub fn released_during(&self, wait: impl FnOnce()) {
        let mut mode = lock(&self.shared.mode);
        mode.leave(Mode::Untouched);
        wait();
        drop(mode);
        if io::stdin().is_terminal() {
            self.shared.take_keyboard();
        }
        self.resize();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.drained.recv_timeout(LAST_OUTPUT);
        lock(&self.shared.mode).leave(Mode::Ended);
    }
}

impl Shared {
    /// Says whether this process has it. A job in the background that touched it would be stopped.
    fn take_keyboard(&self) -> bool {
        let mut mode = lock(&self.mode);
        let in_front = termios::tcgetpgrp(io::stdin());
        if matches!(*mode, Mode::Untouched)
            && !in_front.is_ok_and(|group| group != rustix::process::getpgrp())
            && let Ok(usual) = termios::tcgetattr(io::stdin())
        {
            let mut raw = usual.clone();
            raw.make_raw();
            if !is_interactive() {
                raw.output_modes = usual.output_modes;
            }
            if termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).is_ok() {
                *mode = Mode::Raw(usual);
            }
        }
        matches!(*mode, Mode::Raw(_))
    }

    fn relay_input(&self) -> io::Result<()> {
        let (input, mut typed) = (io::stdin(), [0; 4096]);
        let limit = Timespec::try_from(LOOK_EVERY).map_err(io::Error::other)?;
        while !matches!(*lock(&self.mode), Mode::Ended) {
            if !self.take_keyboard() {
                thread::sleep(LOOK_EVERY);
            } else if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&limit)) == Ok(1)
                && self.take_keyboard()
            {
                match rustix::io::retry_on_intr(|| rustix::io::read(&input, &mut typed))? {
                    0 => break,
                    length => {
                        self.saw_interrupt.store(typed[length - 1] == CTRL_C, Ordering::SeqCst);
                        (&self.inner).write_all(&typed[..length])?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Mode {
    fn leave(&mut self, next: Self) {
        if let Self::Raw(usual) = std::mem::replace(self, next) {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &usual);
        }
    }
}

/// Otherwise other programs of a pipeline may write to the same terminal.
fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}
