//! Reads a mailbox on a Nostr relay: what arrives now, and page by page what waited there.

use std::sync::OnceLock;
use std::time::Duration;

use nostr::prelude::{Event, Timestamp};
use sovr_core::Result;
use tokio::time::sleep;

use super::connection::{Exchange, Reply};
use super::inbound::Inbound;
use super::session::Session;

const PAGE: usize = 200;
/// Long enough for what was read to be stored and deleted.
const PAUSE_BEFORE_REREADING: Duration = Duration::from_secs(3);

/// Returns `Ok` when it must start again: the relay has sent a challenge, or events came faster
/// than they were taken. Those are still on the relay, and paging finds them.
pub(super) async fn listen(
    session: &Session,
    inbound: &Inbound,
    on_subscribed: impl Fn(),
) -> Result<()> {
    let mut challenges = session.connection.challenge.subscribe();
    let challenged = challenges.borrow_and_update().is_some();
    let refused_login = OnceLock::new();
    let reading = async {
        // Some relays hide wraps from a stranger without saying so. The filter names us anyway.
        if challenged && let Err(error) = session.log_in().await {
            tracing::warn!("{}", error.message);
            refused_login.get_or_init(|| error);
        }
        // Wraps are dated up to two days back, so `since` would hide new ones.
        let (newest, live) = session.subscribe(&inbound.mailbox.clone().limit(1)).await?;
        on_subscribed();
        let backlog = async {
            while !newest.is_empty() && read_backlog(session, inbound).await? {
                sleep(PAUSE_BEFORE_REREADING).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            ended = follow(live, session, inbound) => ended,
            failed = backlog => failed,
        }
    };
    tokio::select! {
        biased;
        // Some relays follow each refused login with a new challenge, which must not be a race.
        _ = challenges.changed() => refused_login.get().cloned().map_or(Ok(()), Err),
        ended = reading => ended,
    }
}

async fn follow(mut live: Exchange<'_>, session: &Session, inbound: &Inbound) -> Result<()> {
    loop {
        match live.next().await? {
            Reply::Event(wrap) => _ = inbound.take(*wrap, &session.connection.url).await,
            Reply::Done => {}
            Reply::Overflow => return Ok(()),
        }
    }
}

/// Says whether another pass may find more. Nostr pages by whole seconds, so if more wraps share a
/// second than fit in a page, the rest can be read only once that page has been deleted.
async fn read_backlog(session: &Session, inbound: &Inbound) -> Result<bool> {
    let (mut until, mut found, mut crowded) = (None, false, false);
    loop {
        let mut filter = inbound.mailbox.clone().limit(PAGE);
        filter.until = until.map(Timestamp::from_secs);
        let (page, _) = session.subscribe(&filter).await?;
        let dates: Vec<_> = page.iter().map(|wrap: &Event| wrap.created_at.as_secs()).collect();
        crowded |= dates.len() > 1 && dates.first() == dates.last();
        for wrap in page {
            found |= inbound.take(wrap, &session.connection.url).await;
        }
        until = next_until(until, &dates);
        if until.is_none() {
            return Ok(found && crowded);
        }
    }
}

/// Asks for the page's oldest second again, whether a relay reads `until` as inclusive or not, and
/// always moves back. A short page proves nothing, so only an empty one is the end.
fn next_until(until: Option<u64>, dates: &[u64]) -> Option<u64> {
    let until = until.unwrap_or(u64::MAX);
    let oldest = dates.iter().filter(|date| **date <= until).min()?;
    Some(oldest.saturating_add(1).min(until.checked_sub(1)?))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn paging_ends_and_misses_only_seconds_that_overfill_a_page() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (limit, inclusive, deletes) = (rng.usize(1..8), rng.bool(), rng.bool());
            let mut dates: Vec<u64> = (0..rng.usize(..60)).map(|_| rng.u64(..25)).collect();
            dates.sort_by(|a, b| b.cmp(a));
            let (mut seen, mut until) = (HashSet::new(), None);
            loop {
                let page: Vec<_> = (0..dates.len())
                    .filter(|n| until.is_none_or(|until| dates[*n] < until + u64::from(inclusive)))
                    .filter(|n| !(deletes && n % 2 == 0 && seen.contains(n)))
                    .take(limit)
                    .collect();
                until = next_until(until, &page.iter().map(|n| dates[*n]).collect::<Vec<_>>());
                seen.extend(page);
                if until.is_none() {
                    break;
                }
            }
            for (n, date) in dates.iter().enumerate() {
                let fits = dates.iter().filter(|other| *other == date).count() <= limit;
                assert!(seen.contains(&n) || !fits, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_relay_that_ignores_until_is_not_asked_forever() {
        let untils = std::iter::successors(Some(100), |until| next_until(Some(*until), &[9, 7]));
        assert_eq!(untils.collect::<Vec<_>>(), [100, 8, 7, 6]);
    }
}
