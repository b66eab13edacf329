//! Finding programs by name.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/bin", "/usr/local/bin", "/bin", "/run/current-system/sw/bin"];

/// The absolute folders of this process's `PATH`.
pub fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

/// As a shell in `directory` would. Links stay as they are, since some programs go by the name
/// that they were called by.
pub fn find(program: &OsStr, directory: &Path) -> Option<PathBuf> {
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let folders = if is_path { vec![directory.to_owned()] } else { search_path() };
    folders.iter().map(|folder| folder.join(program)).find(|path| is_executable(path))
}

/// For what sovr itself runs. The system's copy comes first, and none is taken from a folder on
/// `PATH` that lies in a project, where an agent could have put it.
pub fn find_trusted(name: &str) -> Option<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let here = std::env::current_dir().unwrap_or_default();
    let is_in_project = |folder: &PathBuf| {
        let mut below_home = folder.ancestors().take_while(|it| !home.starts_with(it));
        below_home.any(|it| it == here || it.join(".git").exists())
    };
    let others = search_path().into_iter().filter(|folder| !is_in_project(folder));
    let folders = SYSTEM_FOLDERS.map(PathBuf::from).into_iter().chain(others);
    folders.map(|folder| folder.join(name)).find(|path| is_executable(path))
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
