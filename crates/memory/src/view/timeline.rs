//! Entries by time, thread and tag. It is made when a search first needs it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};

use alloy_primitives::B256;
use roaring::{MultiOps, RoaringBitmap};

use super::View;
use crate::dates::Period;
use crate::labels;
use crate::store::Record;

/// An entity's place in time. No two are equal, and every process gives the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub at: i64,
    pub saved_at: i64,
    pub key: B256,
}

/// An entry's time, and when it was saved. A newer entry compares greater.
type Times = (i64, i64);

#[derive(Default)]
pub(crate) struct Timeline {
    block_zero: i64,
    times: Vec<Times>,
    by_time: BTreeMap<Moment, u32>,
    threads: HashMap<String, BTreeSet<(Times, u32)>>,
    /// In small letters.
    tags: HashMap<String, RoaringBitmap>,
    pub last_saved_at: i64,
}

impl View {
    pub fn timeline(&self) -> &Timeline {
        self.timeline.get_or_init(|| {
            let mut made = Timeline { block_zero: self.block_zero, ..Timeline::default() };
            for at in &self.live {
                self.record(at).into_iter().for_each(|record| made.add(at, record));
            }
            made
        })
    }
}

impl Timeline {
    pub fn times(&self, at: u32) -> Times {
        self.times.get(at as usize).copied().unwrap_or_default()
    }

    /// The times of the oldest and the newest entry.
    pub fn extent(&self) -> (i64, i64) {
        let time = |entry: Option<(&Moment, &u32)>| entry.map_or(0, |(moment, _)| moment.at);
        (time(self.by_time.first_key_value()), time(self.by_time.last_key_value()))
    }

    /// Oldest first, and only those that come before `before`.
    pub fn within(
        &self,
        period: Period,
        before: Option<Moment>,
    ) -> impl DoubleEndedIterator<Item = (Moment, u32)> {
        let first = |at| Moment { at, saved_at: i64::MIN, key: B256::ZERO };
        let end = before.map_or(first(period.end), |before| before.min(first(period.end)));
        let range = (Included(first(period.start).min(end)), Excluded(end));
        self.by_time.range(range).map(|(moment, at)| (*moment, *at))
    }

    pub fn entries_within(&self, period: Period) -> RoaringBitmap {
        let mut entries = Vec::from_iter(self.within(period, None).map(|(_, at)| at));
        entries.sort_unstable();
        entries.into_iter().collect()
    }

    /// Those that have every one of the tags, in any letter case.
    pub fn tagged(&self, tags: &[String]) -> RoaringBitmap {
        let having = |tag: &String| self.tags.get(&tag.to_lowercase()).cloned().unwrap_or_default();
        tags.iter().map(having).intersection()
    }

    /// The entries before this one in its thread, and those after it, each nearest first.
    pub fn neighbours(
        &self,
        at: u32,
        thread: &str,
    ) -> Option<(impl Iterator<Item = u32>, impl Iterator<Item = u32>)> {
        let (thread, place) = (self.threads.get(thread)?, (self.times(at), at));
        let after = thread.range((Excluded(place), Unbounded));
        Some((thread.range(..place).rev().map(|(_, at)| *at), after.map(|(_, at)| *at)))
    }

    pub(super) fn add(&mut self, at: u32, record: &Record) {
        let times =
            (labels::time(record, self.block_zero), labels::saved_at(record, self.block_zero));
        self.times.resize(at as usize, (0, 0));
        self.times.push(times);
        self.by_time.insert(Moment { at: times.0, saved_at: times.1, key: record.key }, at);
        self.last_saved_at = self.last_saved_at.max(times.1);
        if let Some(thread) = labels::thread(record) {
            self.threads.entry(thread.to_owned()).or_default().insert((times, at));
        }
        for tag in labels::tags(record) {
            self.tags.entry(tag.to_lowercase()).or_default().insert(at);
        }
    }

    pub(super) fn remove(&mut self, at: u32, record: &Record) {
        let times = self.times(at);
        self.by_time.remove(&Moment { at: times.0, saved_at: times.1, key: record.key });
        if let Some(thread) = labels::thread(record).and_then(|name| self.threads.get_mut(name)) {
            thread.remove(&(times, at));
        }
        for tag in labels::tags(record) {
            self.tags.entry(tag.to_lowercase()).or_default().remove(at);
        }
    }
}
