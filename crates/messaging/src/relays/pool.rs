//! Connections to the relays that peers' cards name: few, and only while they are in use.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use nostr::event::Event;
use sovr_keys::Keys;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::address::RelayUrl;
use super::link::Link;
use super::pace::{Pace, Turn, Unsent};
use super::rates::Rates;

const SEATS: usize = 16;
const MAX_PACES: usize = 256;
/// Longer than any publisher waits.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// How long a relay that has failed counts as down.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    keys: Keys,
    seats: [watch::Sender<Option<Guest>>; SEATS],
    /// Keeps two publishers from seating one relay twice.
    seating: Mutex<()>,
    rates: Rates,
    /// Kept past a connection, with the line that waits at each. The newest come last.
    paces: Mutex<Vec<Arc<Pace>>>,
}

#[derive(Clone)]
struct Guest {
    link: Arc<Link>,
    /// Each publisher holds a copy.
    in_use: Arc<()>,
    last_used: Instant,
}

impl Pool {
    pub fn new(keys: Keys, rates: Rates) -> Self {
        let (seats, seating, paces) = Default::default();
        Self { keys, seats, seating, rates, paces }
    }

    pub fn pace(&self, url: &RelayUrl) -> Arc<Pace> {
        let mut paces = self.paces.lock().unwrap_or_else(PoisonError::into_inner);
        let pace = match paces.iter().position(|pace| pace.url == *url) {
            Some(known) => paces.remove(known),
            None => Arc::new(Pace::new(url.clone(), self.rates.clone())),
        };
        if paces.len() == MAX_PACES {
            paces.remove(0);
        }
        paces.push(pace.clone());
        pace
    }

    /// Those that were last used come first.
    pub fn paces(&self) -> Vec<Arc<Pace>> {
        self.paces.lock().unwrap_or_else(PoisonError::into_inner).iter().rev().cloned().collect()
    }

    /// Never returns.
    pub async fn run(&self) {
        join_all(self.seats.iter().map(serve)).await;
    }

    pub async fn publish(&self, url: &RelayUrl, event: &Event, turn: Turn) -> Result<(), Unsent> {
        self.pace(url).check(turn)?;
        let guest = self.seat(url).ok_or_else(|| {
            url.blame(format!("must wait, as {SEATS} other peers' relays are in use"))
        })?;
        guest.link.publish(event, turn).await
    }

    /// The relay's own seat, or an empty one, or the one that has been idle for longest.
    fn seat(&self, url: &RelayUrl) -> Option<Guest> {
        let _seating = self.seating.lock().unwrap_or_else(PoisonError::into_inner);
        let is_ours = |guest: &Guest| guest.link.pace.url == *url;
        let is_idle = |guest: &Guest| Arc::strong_count(&guest.in_use) == 1;
        let own = self.seats.iter().find(|seat| seat.borrow().as_ref().is_some_and(is_ours));
        let seat = own.or_else(|| {
            let free = self.seats.iter().filter(|seat| seat.borrow().as_ref().is_none_or(is_idle));
            free.min_by_key(|seat| seat.borrow().as_ref().map(|guest| guest.last_used))
        })?;
        let mut seated = None;
        seat.send_if_modified(|guest| {
            let is_new = guest.take_if(|guest| !is_ours(guest)).is_some() || guest.is_none();
            let guest = guest.get_or_insert_with(|| Guest {
                link: Arc::new(Link::new(self.pace(url), self.keys.clone())),
                in_use: Arc::default(),
                last_used: Instant::now(),
            });
            guest.last_used = Instant::now();
            seated = Some(guest.clone());
            is_new
        });
        seated
    }
}

async fn serve(seat: &watch::Sender<Option<Guest>>) {
    let mut guests = seat.subscribe();
    loop {
        let link = guests.borrow_and_update().as_ref().map(|guest| guest.link.clone());
        let stay = async {
            let Some(link) = link else { return std::future::pending().await };
            let failed = async {
                link.visit().await;
                sleep(FAILURE_MEMORY).await;
            };
            tokio::select! {
                () = failed => {}
                () = fall_idle(seat) => {}
            }
            seat.send_modify(|guest| _ = guest.take_if(|guest| Arc::ptr_eq(&guest.link, &link)));
        };
        tokio::select! {
            _ = guests.changed() => {}
            () = stay => {}
        }
    }
}

async fn fall_idle(seat: &watch::Sender<Option<Guest>>) {
    let idle_at = || seat.borrow().as_ref().map(|guest| guest.last_used + IDLE_LIMIT);
    while let Some(deadline) = idle_at().filter(|deadline| *deadline > Instant::now()) {
        sleep_until(deadline).await;
    }
}

#[cfg(test)]
mod tests {
    use sovr_keys::Phrase;

    use super::*;

    #[test]
    fn a_full_pool_shares_seats_and_gives_up_only_idle_ones() {
        let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
        let pool = Pool::new(keys, Rates::of("/unused".as_ref()));
        let seat = |n| pool.seat(&RelayUrl::parse(&format!("wss://{n}.example")).unwrap());
        let mut busy: Vec<_> = (0..SEATS).map(|n| seat(n).unwrap()).collect();
        assert!(Arc::ptr_eq(&seat(3).unwrap().link, &busy[3].link));
        assert!(seat(SEATS).is_none());

        let idle = Arc::downgrade(&busy.remove(5).link);
        let newcomer = seat(SEATS);
        assert!(newcomer.is_some() && idle.upgrade().is_none() && seat(5).is_none());
    }
}
