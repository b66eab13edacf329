//! Which entities of a collection stand for which files.

use std::collections::{HashMap, HashSet};

use sovr_core::Result;

use super::ids;
use super::stamp;
use super::stamp::{FolderTag, Stamp};
use super::walk::Root;
use crate::Memory;
use crate::api::Entity;
use crate::labels::HEADING;
use crate::labels::STAMP;

#[derive(Default)]
pub(super) struct Catalog {
    /// By the tag of the file's path.
    pub files: HashMap<String, Vec<Held>>,
    /// The ids of all these, and of those that this import has given out.
    pub taken: HashSet<String>,
}

/// An entity that holds a file, or a part of one.
#[derive(Clone)]
pub(super) struct Held {
    pub id: String,
    pub stamp: Stamp,
    pub has_heading: bool,
}

impl Catalog {
    pub async fn read(memory: &Memory, name: &str) -> Result<Self> {
        let mut catalog = Self::default();
        let add = |entity: Entity| {
            if let Some(held) = Held::of(entity) {
                catalog.add(held.stamp.path.clone(), held);
            }
        };
        memory.for_each_match(name, &format!("EXISTS({STAMP})"), add).await?;
        Ok(catalog)
    }

    pub fn add(&mut self, path_tag: String, held: Held) {
        self.taken.insert(held.id.clone());
        self.files.entry(path_tag).or_default().push(held);
    }

    /// The first part of each file, and the tag that the file is listed under.
    pub fn heads(&self) -> impl Iterator<Item = (&String, &Held)> {
        self.files.iter().filter_map(|(tag, parts)| Some((tag, head(parts)?)))
    }

    /// The files that came from this folder and are not among those `present`.
    pub fn gone_from(&self, root: &Root, present: &HashSet<&str>) -> Vec<String> {
        let Some(folder) = &root.folder else { return Vec::new() };
        let around = HashSet::<_>::from_iter(root.path.ancestors().map(FolderTag::of_path));
        let came_from_root = |parts: &[Held]| {
            let Some(first) = head(parts).or(parts.first()) else { return false };
            let from = &first.stamp.folder;
            let is_inside = root.listed.contains(&from.path) || from.inode == folder.inode;
            if is_inside && root.unlisted.is_empty() {
                return true;
            }
            // The stamp does not say where in its folder the file was, but the id may.
            let mut paths = ids::endings(&first.id).map(|ending| root.path.join(ending));
            let path = paths.find(|path| stamp::path_tag(path) == first.stamp.path);
            (is_inside || around.contains(&from.path))
                && path.is_some_and(|path| !root.unlisted.iter().any(|it| path.starts_with(it)))
        };
        let absent = self.files.iter().filter(|(tag, _)| !present.contains(tag.as_str()));
        absent.filter(|(_, parts)| came_from_root(parts)).map(|(tag, _)| tag.clone()).collect()
    }
}

impl Held {
    pub fn of(entity: Entity) -> Option<Self> {
        let has_heading = entity.attributes.as_ref()?.contains_key(HEADING);
        Some(Self { stamp: Stamp::of(&entity)?, id: entity.id?, has_heading })
    }
}

pub(super) fn head(parts: &[Held]) -> Option<&Held> {
    parts.iter().find(|held| held.stamp.part == 1)
}

/// Whether these are all the parts of this content and no more, as after a finished import.
pub(super) fn is_complete(parts: &[Held], content: &str) -> bool {
    let fits = |Held { stamp, .. }: &&Held| stamp.content == content && stamp.parts == parts.len();
    let numbers = HashSet::<_>::from_iter(parts.iter().filter(fits).map(|held| held.stamp.part));
    !parts.is_empty() && numbers.len() == parts.len()
}
