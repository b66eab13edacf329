//! The saved lists of each collection's index. They are only a cache, so errors are just logged.

use std::path::PathBuf;
use std::{fs, io};

use sha2::{Digest, Sha256};
use sovr_home::files;
use sovr_index::Layout;

use super::{Store, seal, unseal};

impl Store {
    pub fn layout(&self, collection: i64) -> Option<Layout> {
        let path = self.layout_path(collection);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            read => read.ok(),
        };
        let opened =
            bytes.and_then(|bytes| unseal(self.keys.as_ref(), place(collection), bytes).ok());
        let layout = opened.and_then(|bytes| {
            let (body, sum) = bytes.split_last_chunk::<32>()?;
            (Sha256::digest(body)[..] == *sum).then(|| Layout::read(body))?
        });
        if layout.is_none() {
            let path = path.display();
            tracing::warn!("{path} is damaged or unreadable, so the index is being rebuilt");
        }
        layout
    }

    pub fn save_layout(&self, collection: i64, mut bytes: Vec<u8>) {
        bytes.extend(Sha256::digest(&bytes));
        let sealed = seal(self.keys.as_ref(), place(collection), bytes);
        let saved = sealed.and_then(|bytes| files::replace(&self.layout_path(collection), &bytes));
        saved.unwrap_or_else(|error| tracing::warn!("the index was not saved: {error}"));
    }

    pub fn remove_layout(&self, collection: i64) {
        if let Err(error) = files::remove(&self.layout_path(collection)) {
            tracing::warn!("a deleted collection's index remains: {error}");
        }
    }

    fn layout_path(&self, collection: i64) -> PathBuf {
        self.path.with_file_name(format!("memory-{collection}.index"))
    }
}

fn place(collection: i64) -> impl FnOnce() -> String {
    move || format!("index/{collection}")
}

#[cfg(test)]
mod tests {
    use sovr_keys::{Keys, Phrase};

    use super::*;

    #[test]
    fn a_private_index_is_sealed_to_its_keys_and_its_collection() {
        let folder = tempfile::TempDir::new().unwrap();
        let [ours, theirs] = [(); 2].map(|()| {
            let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
            Store::new(folder.path().join("memory.db"), Some(keys))
        });
        let layout =
            Vec::from_iter([1, 1, 1].into_iter().chain([0; 65]).flat_map(u32::to_le_bytes));
        ours.save_layout(1, layout);
        assert!(!fs::read(ours.layout_path(1)).unwrap().windows(8).any(|bytes| bytes == [0; 8]));
        fs::copy(ours.layout_path(1), ours.layout_path(2)).unwrap();
        assert!(ours.layout(1).is_some() && ours.layout(2).is_none() && theirs.layout(1).is_none());
    }
}
