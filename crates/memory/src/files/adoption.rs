//! Finding the entities of files that the catalog does not know by their path. A wrong match
//! overwrites a memory and a missed one only doubles it, so each kind needs evidence.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde_json::value::to_raw_value;
use sovr_core::{Error, Result};

use super::batch::{Batch, Imported};
use super::catalog::{Catalog, Held};
use super::content::Content;
use super::stamp::{Stamp, fingerprint, is_note};
use super::walk::{Root, Source};
use super::{extension, ids};
use crate::Memory;
use crate::api::EntityInput;
use crate::labels::STAMP;

/// The files that were imported before entities had a stamp.
const UNSTAMPED_KINDS: [&str; 3] = ["txt", "md", "markdown"];

/// Gives a folder the entities that it had under another path: all of them if it was moved, and
/// those that it shares if it is a copy. `named` has the tags of every file in this import.
pub(super) fn follow_folder(catalog: &mut Catalog, root: &Root, named: &HashSet<&str>) {
    let Some(folder) = &root.folder else { return };
    let unknown = root.files.iter().filter(|source| !catalog.files.contains_key(&source.tag));
    let unknown: HashMap<_, _> = unknown.map(|it| (ids::fitted(&it.name), it)).collect();
    let mut others = BTreeMap::<_, Vec<_>>::new();
    for (tag, head) in catalog.heads().filter(|(tag, _)| !named.contains(tag.as_str())) {
        let from = &head.stamp.folder;
        if !from.path.is_empty() && from.path != folder.path {
            let namesake = ids::endings(&head.id).find_map(|ending| unknown.get(ending).copied());
            others.entry(from.path.clone()).or_default().push((tag.clone(), head, namesake));
        }
    }
    let (mut moved, mut copied) = (Vec::new(), Vec::new());
    for files in others.values_mut() {
        // `docs/a.md` has a better claim to its namesake than `docs/old/docs/a.md`.
        files.sort_by_key(|(_, head, _)| head.id.len());
        let shared = files.iter().filter_map(|(tag, head, source)| Some((tag, head, (*source)?)));
        let pairs = shared.clone().map(|(tag, _, source)| (tag.clone(), source.tag.clone()));
        if files.iter().any(|(_, head, _)| head.stamp.folder.inode == folder.inode) {
            moved.extend(pairs);
        } else if 2 * shared.clone().count() > files.len()
            && shared.clone().all(|(_, head, source)| has_content(source, &head.stamp.content))
        {
            copied.extend(pairs);
        }
    }
    for (old, new) in moved.into_iter().chain(copied) {
        if !catalog.files.contains_key(&new)
            && let Some(parts) = catalog.files.remove(&old)
        {
            catalog.files.insert(new, parts);
        }
    }
}

/// Gives files the entities without a stamp that have their ids, where those were imported from
/// them: the text is much the same, or the id is a path within this folder.
pub(super) async fn claim_unstamped(
    memory: &Memory,
    name: &str,
    catalog: &mut Catalog,
    root: &Root,
) -> Result<()> {
    let (mut alike, mut rewritten) = (Vec::new(), Vec::new());
    for source in &root.files {
        if catalog.files.contains_key(&source.tag)
            || catalog.taken.contains(&source.name)
            || !UNSTAMPED_KINDS.contains(&extension(Path::new(&source.name)).as_str())
        {
            continue;
        }
        let Some(entity) = memory.find(name, &source.name).await? else { continue };
        let (Some(old), Some(attributes)) = (&entity.document, &entity.attributes) else {
            continue;
        };
        if is_note(&entity) || attributes.contains_key(STAMP) {
            continue;
        }
        let Ok(new) = Content::read(source).and_then(Content::text) else { continue };
        let content = fingerprint(old.as_bytes());
        let stamp = Stamp { content, part: 1, parts: 1, ..Stamp::default() };
        let claim =
            (source.tag.clone(), Held { id: source.name.clone(), stamp, has_heading: false });
        if is_mostly_in(old, &new.text) {
            alike.push(claim);
        } else if root.folder.is_some() && attributes.is_empty() {
            rewritten.push(claim);
        }
    }
    // Several files of which none is alike are those of another folder with the same name. And a
    // folder that has been imported with stamps has claimed its entities already.
    let is_known = root.files.iter().any(|source| catalog.files.contains_key(&source.tag));
    if !is_known && (!alike.is_empty() || rewritten.len() == 1) {
        record_claims(memory, name, &rewritten).await?;
        alike.append(&mut rewritten);
    }
    alike.into_iter().for_each(|(tag, held)| catalog.add(tag, held));
    Ok(())
}

/// An import that is interrupted would not find the evidence for these again.
async fn record_claims(memory: &Memory, name: &str, claims: &[(String, Held)]) -> Result<()> {
    let mut batch = Batch::new(memory, name, Imported::default());
    for (tag, Held { id, stamp, .. }) in claims {
        let stamp = Stamp { path: tag.clone(), ..stamp.clone() }.to_string();
        let attributes = [(STAMP.into(), to_raw_value(&stamp).map_err(Error::internal)?)].into();
        batch.add(EntityInput { id: id.clone(), attributes, ..EntityInput::default() }).await?;
    }
    batch.write().await
}

fn has_content(source: &Source, fingerprint: &str) -> bool {
    Content::read(source).is_ok_and(|content| content.fingerprint == fingerprint)
}

/// Whether more than half of the old text's pairs of words are in the new one.
fn is_mostly_in(old: &str, new: &str) -> bool {
    let [old_pairs, new_pairs] = [old, new].map(|text| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        HashSet::<_>::from_iter(std::iter::once("").chain(words.clone()).zip(words))
    });
    old == new || 2 * old_pairs.intersection(&new_pairs).count() > old_pairs.len()
}
