//! A jail as arguments of bubblewrap, for Linux.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use sovr_core::{Error, Result};

use crate::jail::{Folders, INSIDE, Launch};
use crate::tree::{Mount, Tree};

const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-net --unshare-uts \
    --unshare-cgroup-try --cap-drop ALL --die-with-parent --new-session --as-pid-1 \
    --proc /proc --dev /dev";
const INSTALL: &str = "Install the package bubblewrap, as with `sudo apt install bubblewrap`.";

pub(crate) fn find() -> Result<PathBuf> {
    crate::programs::find_trusted("bwrap").ok_or_else(|| {
        Error::not_configured("The jail needs bubblewrap, which is not installed.", INSTALL)
    })
}

/// The launch lacks only the arguments of `sovr`.
pub(crate) fn launch(tree: &Tree, folders: &Folders) -> Result<Launch> {
    let (mut command, mut descriptors) = (Command::new(find()?), Vec::new());
    command.args(ISOLATION.split_whitespace());
    let mut add =
        |words: &[&dyn AsRef<OsStr>]| _ = command.args(words.iter().map(|it| it.as_ref()));
    for (path, mount) in tree.mounts() {
        if let (Some(home), Ok(rest)) = (folders.home, path.strip_prefix(&tree.user_home)) {
            if rest.as_os_str().is_empty() {
                add(&[&"--bind", &home, &path]);
                continue;
            }
            if !path.parent().is_some_and(|parent| tree.shows(parent)) {
                clear_the_way(home, rest, mount);
            }
        }
        let flag = if *mount == Mount::Write { "--bind" } else { "--ro-bind" };
        match mount {
            Mount::Link(text) => add(&[&"--symlink", text, &path]),
            Mount::Empty => add(&[&"--tmpfs", &path]),
            Mount::Masked | Mount::StandIn(_) if !path.exists() => {}
            Mount::StandIn(other) => add(&[&"--ro-bind", other, &path]),
            Mount::Masked => add(&[&"--ro-bind", &"/dev/null", &path]),
            // Another jail could put a link there between our look and bubblewrap's.
            _ if path.parent().is_some_and(|parent| tree.is_writable(parent)) => {
                let Some(opened) = open_without_links(path)? else { continue };
                add(&[&format!("{flag}-fd"), &opened.as_raw_fd().to_string(), &path]);
                descriptors.push(opened);
            }
            Mount::Write if path.starts_with("/dev") => add(&[&"--dev-bind", &path, &path]),
            Mount::Read | Mount::Write => add(&[&format!("{flag}-try"), &path, &path]),
        }
    }
    let inside = Path::new(INSIDE);
    add(&[&"--ro-bind", &folders.sockets, &inside.join("sockets")]);
    add(&[&"--ro-bind", &folders.program, &inside.join("bin/sovr")]);
    if let Some(purchases) = folders.purchases {
        add(&[&"--ro-bind", &purchases, &inside.join("purchases")]);
    }
    add(&[&"--chdir", &folders.directory, &"--remount-ro", &"/", &"--", &inside.join("bin/sovr")]);
    Ok(Launch { command, descriptors })
}

/// What to do about a jail that did not start, judged by this machine's settings.
pub(crate) fn remedy() -> &'static str {
    let is = |name: &str, value| {
        fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|it| it.trim() == value)
    };
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor keeps bubblewrap from making namespaces. Run `sudo apt install apparmor-profiles`, \
         `sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/` and \
         `sudo systemctl reload apparmor`."
    } else if is("user/max_user_namespaces", "0") {
        "User namespaces are off. Run `sudo sysctl user.max_user_namespaces=15000`."
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`."
    } else if Path::new("/.dockerenv").exists() {
        "Docker forbids the namespaces that a jail needs. Use Podman, or run `sovr serve` outside \
         the container."
    } else {
        "A jail needs user namespaces, and bubblewrap 0.10 or a distribution's update of an older \
         one. Without them, use `sovr unlock` and start the client yourself."
    }
}

/// The jail can write to its home, and bubblewrap would follow a link there to make a mount point.
fn clear_the_way(home: &Path, to: &Path, mount: &Mount) {
    let mut path = home.to_owned();
    for part in to {
        path.push(part);
        if path.is_symlink() {
            let _ = fs::remove_file(&path);
        }
    }
    // An earlier run's mount point, where there is a link now.
    if matches!(mount, Mount::Link(_)) {
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
    }
}

/// `None` if it is gone, or has become a link. Bubblewrap inherits the descriptor.
#[cfg(target_os = "linux")]
fn open_without_links(path: &Path) -> Result<Option<OwnedFd>> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    use rustix::io::Errno;

    match openat2(CWD, path, OFlags::PATH, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => Ok(None),
        opened => opened.map(Some).map_err(|it| sovr_home::files::failed("open", path)(it.into())),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_without_links(_: &Path) -> Result<Option<OwnedFd>> {
    Err(Error::internal("bubblewrap is for Linux"))
}
