//! The attribute that ties an entity to its file. It holds digests and no path, since a collection
//! may be public, and every hit shows it.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::Scalar;
use crate::api::Entity;
use crate::labels::{SAVED_AT, STAMP};

/// As text, its fields with dots between them. The last two are left out of a whole file's.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Stamp {
    /// Empty if the file came in by its own name.
    pub folder: FolderTag,
    pub path: String,
    pub content: String,
    /// From 1.
    pub part: usize,
    pub parts: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct FolderTag {
    pub path: String,
    /// Stays the same when the folder is moved.
    pub inode: String,
}

impl Stamp {
    /// A note saved over a file's entity keeps the attribute, and is the file's no more.
    pub fn of(entity: &Entity) -> Option<Self> {
        let attributes = entity.attributes.as_ref().filter(|_| !is_note(entity))?;
        let Scalar::Str(text) = attributes.get(STAMP)? else { return None };
        let mut fields = text.split('.').map(String::from);
        let folder = FolderTag { path: fields.next()?, inode: fields.next()? };
        let (path, content) = (fields.next()?, fields.next()?);
        let mut number = || fields.next().map_or(Some(1), |text| text.parse().ok());
        Some(Self { folder, path, content, part: number()?, parts: number()? })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { folder, path, content, part, parts } = self;
        write!(f, "{}.{}.{path}.{content}", folder.path, folder.inode)?;
        if *parts > 1 { write!(f, ".{part}.{parts}") } else { Ok(()) }
    }
}

impl FolderTag {
    pub fn of(path: &Path, metadata: &Metadata) -> Self {
        // An inode's number is used again, so it says nothing without the time of its making.
        let made = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let inode = made.filter(|made| !made.is_zero()).map_or_else(
            || Self::of_path(path),
            |made| digest(format!("{} {}", metadata.ino(), made.as_nanos()).as_bytes(), 6),
        );
        Self { path: Self::of_path(path), inode }
    }

    pub fn of_path(path: &Path) -> String {
        digest(path.as_os_str().as_encoded_bytes(), 8)
    }
}

pub(super) fn is_note(entity: &Entity) -> bool {
    entity.attributes.as_ref().is_some_and(|attributes| attributes.contains_key(SAVED_AT))
}

pub(super) fn path_tag(path: &Path) -> String {
    digest(path.as_os_str().as_encoded_bytes(), 10)
}

pub(super) fn fingerprint(content: &[u8]) -> String {
    digest(content, 10)
}

fn digest(bytes: &[u8], chars: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes)).chars().take(chars).collect()
}
