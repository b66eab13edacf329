use serde::{Deserialize, Serialize};

/// How far ahead the clock of another replica may be.
const SKEW_MS: i64 = 5_000;
pub const MINUTE_MS: i64 = 60_000;
pub const DAY_MS: i64 = 24 * 60 * MINUTE_MS;

/// A reading of two clocks. Anyone can set the wall clock; the monotonic one cannot be set, but
/// compares only within one boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// Milliseconds since 1970.
    pub wall: i64,
    /// Milliseconds since boot, sleep included.
    pub mono: i64,
    /// Tells one boot from another; zero where the system cannot.
    pub boot: u32,
}

impl Moment {
    /// Whether every clock agrees that `span_ms` has passed. Spending leaves a budget by this rule.
    pub fn surely_passed(self, span_ms: i64, now: Self) -> bool {
        now.wall.saturating_sub(self.wall) >= span_ms
            && self.mono_elapsed(now).is_none_or(|elapsed| elapsed >= span_ms)
    }

    /// Whether any clock says that `span_ms` has passed. Permissions expire by this rule.
    pub fn possibly_passed(self, span_ms: i64, now: Self) -> bool {
        let wall = now.wall.saturating_sub(self.wall);
        match self.mono_elapsed(now) {
            Some(mono) => wall.max(mono) >= span_ms,
            // Beyond the skew, the wall clock went back, and nothing says by how much.
            None => !(-SKEW_MS..span_ms).contains(&wall),
        }
    }

    fn mono_elapsed(self, now: Self) -> Option<i64> {
        (self.boot != 0 && self.boot == now.boot).then(|| now.mono.saturating_sub(self.mono))
    }
}

/// Milliseconds since 1970 as UTC, for people: `2026-01-31T09:30:00Z`.
pub fn format_time(ms: i64) -> String {
    jiff::Timestamp::from_second(ms.div_euclid(1000))
        .map_or_else(|_| format!("{ms} ms"), |time| time.to_string())
}

/// The milliseconds in a span such as `90s`, `30m`, `12h`, `7d` or `2w`.
pub fn parse_span(text: &str) -> Option<i64> {
    [('s', 1000), ('m', MINUTE_MS), ('h', 60 * MINUTE_MS), ('d', DAY_MS), ('w', 7 * DAY_MS)]
        .into_iter()
        .find_map(|(unit, each)| {
            Some(i64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * each)
        })
}

/// An RFC 3339 time as milliseconds since 1970.
pub fn parse_time(text: &str) -> Option<i64> {
    text.trim().parse().ok().map(jiff::Timestamp::as_millisecond)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEN: Moment = Moment { wall: 10 * DAY_MS, mono: 0, boot: 1 };

    fn later(wall_days: i64, mono_days: i64, boot: u32) -> Moment {
        Moment { wall: THEN.wall + wall_days * DAY_MS, mono: mono_days * DAY_MS, boot }
    }

    #[test]
    fn a_clock_change_neither_frees_a_budget_nor_revives_a_permission() {
        for (now, surely, possibly) in [
            (later(0, 0, 1), false, false),
            (later(1, 1, 1), true, true),
            (later(2, 0, 1), false, true),
            (later(-2, 1, 1), false, true),
            (later(-2, 0, 2), false, true),
            (later(1, 0, 2), true, true),
            (Moment { wall: THEN.wall - SKEW_MS, ..later(0, 0, 2) }, false, false),
            (Moment { wall: THEN.wall - SKEW_MS - 1, ..later(0, 0, 2) }, false, true),
        ] {
            assert_eq!(THEN.surely_passed(DAY_MS, now), surely, "{now:?}");
            assert_eq!(THEN.possibly_passed(DAY_MS, now), possibly, "{now:?}");
        }
    }
}
