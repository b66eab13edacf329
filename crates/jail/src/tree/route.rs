//! Following a path's links one at a time, so that each can be judged and made again in the jail.

use std::io;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Where a path leads, and by which links.
pub(crate) struct Route {
    pub end: PathBuf,
    /// Each link's own place, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Route {
    /// `path` is absolute, and must exist.
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut route = Self { end: PathBuf::new(), links: Vec::new() };
        route.follow(path).map(|()| route)
    }

    /// Every link, and the end.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|(place, _)| place.as_path()).chain([self.end.as_path()])
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => drop(self.end.pop()),
                _ => self.end.push(component),
            }
            if self.end.symlink_metadata()?.is_symlink() {
                if self.links.len() == MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                let text = self.end.read_link()?;
                self.links.push((self.end.clone(), text.clone()));
                self.end.pop();
                self.follow(&text)?;
            }
        }
        Ok(())
    }
}
