//! What counts for a note beside its text: its neighbours in a thread, its date, and its age.

use std::collections::{HashMap, HashSet};

use roaring::{MultiOps, RoaringBitmap};
use sovr_core::DAY_MS;
use sovr_home::store::StoreResult;
use sovr_index::cosine;

use crate::dates::Period;
use crate::labels;
use crate::view::{Hybrid, Snapshot, View};
use crate::words::query_terms;

/// What a note gives to the two before it and the two after it, nearest first.
const TO_EARLIER: [f32; 2] = [0.15, 0.3];
const TO_LATER: [f32; 2] = [0.3, 0.3];
/// An answer often lacks the words of the question that it follows.
const TO_LATER_IF_ASKING: [f32; 2] = [0.65, 0.3];
/// What a thread's best note gives to every candidate in it.
const TO_THREAD: f32 = 0.2;
/// A note gives only of what it has above this share of the best relevance.
const GIVING_FLOOR: f32 = 0.4;

const NEWEST_DATED: usize = 100;
const DATE_BONUS: f32 = 0.3;
/// The share of it for a note just outside the period, which halves with distance. Things are more
/// often noted after they happen than before.
const JUST_OUTSIDE: f32 = 0.6;
const HALF_LIFE_BEFORE: i64 = 2 * DAY_MS;
const HALF_LIFE_AFTER: i64 = 5 * DAY_MS;

/// Any two notes are near-equal if the lower has this share of the higher score.
const TIED: f32 = 0.99;
/// The same, for two that say nearly the same, by the cosine of their vectors or else their words.
/// The newer must also have the query's words: "staging" is not replaced by "production".
const CLOSE: f32 = 0.88;
const ALIKE_BY_VECTOR: f32 = 0.8;
/// Two short notes that stand alone are facts, where one changed word moves the vector far.
const ALIKE_AS_FACTS: f32 = 0.6;
const ALIKE_BY_WORDS: f32 = 0.6;
/// How far down a newer note is looked for.
const LOOK_AHEAD: usize = 10;
const COMPARED_BYTES: usize = 1000;

/// Makes candidates of the best notes in and around the periods, which may not be the best of all.
pub(super) fn gather_dated(
    view: &View,
    hybrid: &mut Hybrid,
    periods: &[Period],
    among: Option<&RoaringBitmap>,
) {
    if periods.is_empty() {
        return;
    }
    let around = |period: &Period| Period {
        start: period.start.saturating_sub(HALF_LIFE_BEFORE),
        end: period.end.saturating_add(HALF_LIFE_AFTER),
    };
    let mut dated =
        periods.iter().map(|period| view.timeline().entries_within(around(period))).union();
    among.into_iter().for_each(|among| dated &= among);
    hybrid.gather(Some(&dated));
    // The question may have nothing but the date to go by.
    let newest = periods.iter().flat_map(|period| view.timeline().within(*period, None).rev());
    for (_, at) in newest.filter(|(_, at)| dated.contains(*at)).take(NEWEST_DATED) {
        hybrid.score(at);
    }
}

pub(super) fn favour_dated(view: &View, hybrid: &mut Hybrid, periods: &[Period]) {
    for note in &mut hybrid.scored {
        let (time, _) = view.timeline().times(note.at);
        let fading =
            |gap: i64, half_life: i64| JUST_OUTSIDE * 0.5_f32.powf(gap as f32 / half_life as f32);
        let closeness = |period: &Period| match time {
            _ if time < period.start => fading(period.start.saturating_sub(time), HALF_LIFE_BEFORE),
            _ if time >= period.end => fading(time.saturating_sub(period.end), HALF_LIFE_AFTER),
            _ => 1.0,
        };
        note.bonus += DATE_BONUS * periods.iter().map(closeness).fold(0.0, f32::max);
    }
}

pub(super) fn favour_neighbours(view: &View, hybrid: &mut Hybrid, among: Option<&RoaringBitmap>) {
    let floor = GIVING_FLOOR * hybrid.scored.iter().map(|note| note.relevance).fold(0.0, f32::max);
    let mut best_of_thread = HashMap::<&str, f32>::new();
    for giver in hybrid.scored.clone().into_iter().filter(|note| note.relevance > floor) {
        let Some(thread) = view.record(giver.at).and_then(labels::thread) else { continue };
        let (surplus, best) = (giver.relevance - floor, best_of_thread.entry(thread).or_default());
        *best = best.max(surplus);
        let Some((earlier, later)) = view.timeline().neighbours(giver.at, thread) else { continue };
        let to_later = if view.is_asking(giver.at) { TO_LATER_IF_ASKING } else { TO_LATER };
        for (at, share) in earlier.zip(TO_EARLIER).chain(later.zip(to_later)) {
            if among.is_none_or(|among| among.contains(at)) {
                hybrid.score(at).bonus += share * surplus;
            }
        }
    }
    for note in &mut hybrid.scored {
        let thread = view.record(note.at).and_then(labels::thread);
        note.bonus += TO_THREAD * thread.and_then(|name| best_of_thread.get(name)).unwrap_or(&0.0);
    }
}

/// Reorders the first `count` notes, so that of two near-equal ones the newer comes first. The
/// scores stay in their places, so they still fall. `by_likeness` is false if the question names a
/// time, for then the older may be the one that is meant.
pub(super) fn newer_first(
    snapshot: &Snapshot,
    hybrid: &Hybrid,
    ranked: &mut [(u32, f32)],
    count: usize,
    by_likeness: bool,
) -> StoreResult<()> {
    let mut likeness =
        Likeness { snapshot, by_vector: hybrid.query.trust() > 0.5, words: HashMap::new() };
    let (timeline, mut order) = (snapshot.view.timeline(), ranked.to_vec());
    for place in 0..count.min(order.len()) {
        let ((best, best_score), mut newest) = (order[place], place);
        for (other, &(at, score)) in order.iter().enumerate().skip(place + 1).take(LOOK_AHEAD) {
            let is_newer = timeline.times(at) > timeline.times(order[newest].0);
            if is_newer
                && (score >= TIED * best_score
                    || (by_likeness
                        && score >= CLOSE * best_score
                        && hybrid.matched(at) >= hybrid.matched(best)
                        && likeness.holds(best, at)?))
            {
                newest = other;
            }
        }
        order[place..=newest].rotate_right(1);
        ranked[place].0 = order[place].0;
    }
    Ok(())
}

struct Likeness<'a> {
    snapshot: &'a Snapshot<'a>,
    by_vector: bool,
    words: HashMap<u32, HashSet<String>>,
}

impl Likeness<'_> {
    fn holds(&mut self, first: u32, second: u32) -> StoreResult<bool> {
        let vector = |at| self.by_vector.then(|| self.snapshot.view.document_vector(at)).flatten();
        if let (Some(one), Some(other)) = (vector(first), vector(second)) {
            let view = self.snapshot.view;
            let is_fact = |at| {
                view.record(at)
                    .is_some_and(|it| labels::thread(it).is_none() && !view.has_several_rows(it))
            };
            let least =
                if is_fact(first) && is_fact(second) { ALIKE_AS_FACTS } else { ALIKE_BY_VECTOR };
            return Ok(cosine(&one, &other) >= least);
        }
        for at in [first, second] {
            if !self.words.contains_key(&at) {
                let text = self.snapshot.stored(at)?.document.unwrap_or_default();
                let terms = query_terms(&text[..text.floor_char_boundary(COMPARED_BYTES)], &[]);
                self.words.insert(at, terms.into_iter().map(|term| term.text).collect());
            }
        }
        let (first, second) = (&self.words[&first], &self.words[&second]);
        let shared = 2 * first.intersection(second).count();
        Ok(shared as f32 >= ALIKE_BY_WORDS * (first.len() + second.len()) as f32)
    }
}
