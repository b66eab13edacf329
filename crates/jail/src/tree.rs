//! The files that a jail shows. Each has the path that it has outside; what is not listed is absent.

mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_home::files;

pub(crate) use self::route::Route;

const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    "/var/lib/ca-certificates",
    "/sys/devices/system/cpu",
    "/System/Library",
    "/Library/Developer",
    "/Library/Frameworks",
    "/Applications/Xcode.app",
];
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// In this order, a folder comes before what is in it.
    mounts: BTreeMap<PathBuf, Mount>,
    pub user_home: PathBuf,
    /// sovr's own folders, which nothing may overlap.
    private: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mount {
    Read,
    Write,
    Link(PathBuf),
    /// A fresh folder, in place of whatever is there.
    Empty,
    /// A socket that must not be dialled.
    Masked,
    /// This other file, read-only.
    StandIn(PathBuf),
}

impl Tree {
    /// The system's folders, and an empty home.
    pub fn new(user_home: &Path, private: &[PathBuf]) -> Result<Self> {
        let home = Route::of(user_home).map_err(files::failed("find", user_home))?;
        let private = private.iter().map(|path| real_path(path)).collect();
        let mut tree = Self { mounts: BTreeMap::new(), user_home: home.end.clone(), private };
        for route in SYSTEM.iter().filter_map(|path| Route::of(Path::new(path)).ok()) {
            tree.insert(route, Mount::Read);
        }
        let mut covered = tree.private.clone();
        covered.retain(|path| path.exists() && tree.shows(path) && !path.starts_with(&home.end));
        let empty = SCRATCH.map(PathBuf::from).into_iter().chain(covered);
        tree.mounts.extend(empty.map(|path| (path, Mount::Empty)));
        tree.insert(home, Mount::Empty);
        Ok(tree)
    }

    /// Adds what the owner named. Name the writable paths first.
    pub fn open(&mut self, path: &Path, mount: Mount) -> Result<()> {
        let shown = printable(&path.to_string_lossy(), 500);
        let refuse = |why: &str| {
            let hint = "Run this in a project's own folder, and allow only what that needs.";
            Error::invalid(format!("A jail cannot have {shown}: {why}."), hint)
        };
        let route = Route::of(path).map_err(|cause| refuse(&cause.to_string()))?;
        if let Some(why) = self.objection(&route) {
            return Err(refuse(why));
        }
        self.insert(route, mount);
        Ok(())
    }

    /// Adds something read-only that is useful to have, if it exists and is safe to show.
    pub fn offer(&mut self, path: &Path) {
        if let Ok(route) = Route::of(path)
            && self.objection(&route).is_none()
            && !self.is_writable(&route.end)
        {
            self.insert(route, Mount::Read);
        }
    }

    /// Makes a path in a writable folder read-only. The folders on the way become mounts too, which
    /// cannot be renamed.
    pub fn protect(&mut self, path: &Path) {
        let Ok(Route { end, .. }) = Route::of(path) else { return };
        // A link may lead anywhere, even to the project's own top.
        if !self.is_writable(&end) || self.mounts.contains_key(&end) {
            return;
        }
        let on_the_way = end.ancestors().skip(1).take_while(|it| !self.mounts.contains_key(*it));
        let pinned = Vec::from_iter(on_the_way.map(|folder| (folder.to_owned(), Mount::Write)));
        self.mounts.extend(pinned);
        self.mounts.insert(end, Mount::Read);
    }

    /// A socket can be dialled even through a read-only mount. One that the owner named stays.
    pub fn mask_socket(&mut self, path: &Path) {
        if let Ok(Route { end, .. }) = Route::of(path)
            && self.shows(&end)
            && end.metadata().is_ok_and(|file| file.file_type().is_socket())
        {
            self.mounts.entry(end).or_insert(Mount::Masked);
        }
    }

    /// Adds a folder of sovr's own, or an empty one.
    pub fn force(&mut self, path: &Path, mount: Mount) {
        match Route::of(path) {
            Ok(route) => self.insert(route, mount),
            Err(cause) => tracing::debug!(%cause, "a folder for the jail is gone"),
        }
    }

    /// Whether the jail could change what this path leads to.
    pub fn can_replace(&self, path: &Path) -> bool {
        let is_in_writable = |place: &Path| {
            place.ancestors().any(|folder| self.mounts.get(folder) == Some(&Mount::Write))
        };
        Route::of(path).is_ok_and(|route| route.places().any(is_in_writable))
    }

    pub fn shows(&self, path: &Path) -> bool {
        matches!(self.mount_over(path), Some(Mount::Read | Mount::Write))
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.mount_over(path) == Some(&Mount::Write)
    }

    /// Those that change anything, in the order in which to make them.
    pub fn mounts(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        let all = self.mounts.iter().map(|(path, mount)| (path.as_path(), mount));
        all.filter(|(path, mount)| {
            !matches!(
                (mount, path.parent().and_then(|parent| self.mount_over(parent))),
                (Mount::Link(_), Some(Mount::Read | Mount::Write))
                    | (Mount::Read, Some(Mount::Read))
            )
        })
    }

    fn mount_over(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|folder| self.mounts.get(folder))
    }

    fn objection(&self, route: &Route) -> Option<&'static str> {
        let end = &route.end;
        let leaves_by_link = route.links.iter().any(|(link, _)| self.is_writable(link));
        if self.user_home.starts_with(end) {
            Some("it holds your whole home")
        } else if self.private.iter().any(|own| own.starts_with(end) || end.starts_with(own)) {
            Some("it overlaps sovr's own files")
        } else if end.starts_with("/proc") || end == Path::new("/dev") {
            Some("the jail has its own")
        } else {
            (leaves_by_link && !self.is_writable(end))
                .then_some("the way there is a link that the agent can change")
        }
    }

    fn insert(&mut self, route: Route, mount: Mount) {
        self.mounts.extend(route.links.into_iter().map(|(place, text)| (place, Mount::Link(text))));
        self.mounts.insert(route.end, mount);
    }
}

/// Without links, for a path whose end may not exist yet.
fn real_path(path: &Path) -> PathBuf {
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned()).components().collect()
}
