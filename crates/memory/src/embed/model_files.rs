//! The built-in model's files. Only bytes with the pinned hash are ever installed or loaded.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_home::{Home, files};

use super::{BUILT_IN_NAME, Progress};

pub const TOKENIZER: Pinned = Pinned {
    name: "tokenizer.json",
    published_at: "tokenizer.json",
    bytes: 711_661,
    sha256: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
};
pub const WEIGHTS: Pinned = Pinned {
    name: "model.onnx",
    published_at: "onnx/model.onnx",
    bytes: 90_387_606,
    sha256: "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
};
pub const ALL: [Pinned; 2] = [TOKENIZER, WEIGHTS];
pub const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
/// This commit has the pinned files, even if the main branch changes.
pub const COMMIT: &str = "751bff37182d3f1213fa05d7196b954e230abad9";

#[derive(Clone, Copy)]
pub struct Pinned {
    pub name: &'static str,
    pub published_at: &'static str,
    pub bytes: u64,
    pub sha256: &'static str,
}

pub fn folder(home: &Home) -> PathBuf {
    home.root().join("models").join(BUILT_IN_NAME)
}

/// Read from the disk, so it counts another process's download too.
pub fn progress(folder: &Path) -> Progress {
    let done = |file: &Pinned| size(&file.draft(folder)).or(size(&folder.join(file.name)));
    Progress { done: ALL.iter().filter_map(done).sum(), total: TOKENIZER.bytes + WEIGHTS.bytes }
}

pub fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

impl Pinned {
    pub fn read(&self, folder: &Path) -> Result<Vec<u8>> {
        let path = folder.join(self.name);
        self.read_verified(&path)?.ok_or_else(|| {
            let message = format!("{} is damaged.", path.display());
            Error::corrupt(message, "The owner can replace it with `sovr memory setup`.")
        })
    }

    /// Installs the file from a copy of the repository, or from a folder with just the files.
    pub fn copy(&self, source: &Path, folder: &Path) -> Result<()> {
        let hint = format!("Give a folder with tokenizer.json and model.onnx from {REPOSITORY}.");
        let places = [self.published_at, self.name].map(|name| source.join(name));
        let path = places.iter().find(|path| path.is_file()).ok_or_else(|| {
            Error::invalid(format!("There is no {} in {}.", self.name, source.display()), &hint)
        })?;
        let contents = self.read_verified(path)?.ok_or_else(|| {
            let message = format!("{} does not have the SHA-256 {}.", path.display(), self.sha256);
            Error::invalid(message, &hint)
        })?;
        files::replace(&folder.join(self.name), &contents)?;
        files::remove(&self.draft(folder)).map(drop)
    }

    /// Where a download collects.
    pub fn draft(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.part", self.name))
    }

    /// The contents of `path`, if they are the pinned ones.
    pub fn read_verified(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut contents = Vec::with_capacity(self.bytes as usize);
        File::open(path)
            .and_then(|file| file.take(self.bytes + 1).read_to_end(&mut contents))
            .map_err(files::failed("read", path))?;
        Ok((hex::encode(Sha256::digest(&contents)) == self.sha256).then_some(contents))
    }
}
