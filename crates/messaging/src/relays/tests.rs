use std::collections::BTreeSet;
use std::sync::Arc;

use nostr::prelude::{EventBuilder, FinalizeEvent, Kind, Tag, Timestamp};
use serde_json::json;
use sovr_home::Home;
use sovr_keys::Phrase;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::scripted::{Login, Script, Scripted};
use super::*;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const TURN: Turn = Turn::new(Rank::Message, 0);

#[tokio::test]
async fn a_backlog_is_read_whole_and_once_whatever_until_means() {
    for exclusive_until in [false, true] {
        let keys = identity();
        let events: Vec<_> = (0..330).map(|n| wrap(&keys, n / 7)).collect();
        let script = || Script { events: events.clone(), exclusive_until, ..Script::default() };
        let (one, two) = (Scripted::start(script()).await, Scripted::start(script()).await);
        let mut client = Client::start(&format!("{},{}", one.url, two.url), &keys);
        assert_eq!(client.receive(330).await, ids(&events));

        let backdated = wrap(&keys, 100_000);
        two.put(backdated.clone());
        assert_eq!(client.receive(1).await, ids(&[backdated]));
    }
}

#[tokio::test]
async fn a_second_that_overfills_a_page_is_read_as_deletions_drain_it() {
    let keys = identity();
    let events: Vec<_> = (0..150).map(|n| wrap(&keys, u64::from(n >= 140))).collect();
    let relay = Scripted::start(Script { events: events.clone(), ..Script::default() }).await;
    let (mut client, mut received) = (Client::start(&relay.url, &keys), BTreeSet::new());
    while received != ids(&events) {
        let next = client.receive(1).await;
        client.relays.delete(next.iter().copied().collect());
        received.extend(next);
    }
    eventually(|| relay.script().events.is_empty()).await;
    assert!(relay.script().deletions < 30, "deletions go in batches");
}

#[tokio::test]
async fn a_mailbox_behind_a_login_is_read() {
    for login in [Login::Demanded, Login::Silent] {
        let keys = identity();
        let events = vec![wrap(&keys, 0)];
        let script =
            Script { events: events.clone(), login_to_read: Some(login), ..<_>::default() };
        let relay = Scripted::start(script).await;
        assert_eq!(Client::start(&relay.url, &keys).receive(1).await, ids(&events));
        assert_eq!(relay.script().logins, 1);
    }
}

#[tokio::test]
async fn endless_challenges_are_a_failure_that_the_status_names() {
    let script = Script { login_to_read: Some(Login::Impossible), ..Script::default() };
    let relay = Scripted::start(script).await;
    let client = Client::start(&relay.url, &identity());
    eventually(|| client.relays.status()[0].error.is_some()).await;
    assert!(client.relays.status()[0].error.as_ref().unwrap().contains("refused our login"));
}

#[tokio::test]
async fn publishers_share_a_login_and_outlast_a_rate_limit() {
    let refusals = ["rate-limited: slow down"].into();
    let relay = Scripted::start(Script { login_to_write: true, refusals, ..<_>::default() }).await;
    let (client, peer) = (Client::start(&relay.url, &identity()), identity());
    let events: Vec<_> = (0..8).map(|age| wrap(&peer, age)).collect();
    let outcomes = join_all(events.iter().map(|event| client.publish(event))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(ids(&relay.script().events), ids(&events));
    assert_eq!(relay.script().logins, 1);
    client.publish(&events[0]).await.expect("a duplicate counts as accepted");
}

#[tokio::test]
async fn a_notice_teaches_a_limit_and_a_full_mailbox_does_not() {
    let refusals = ["rate-limited: that mailbox is full, with 9 of 10 bytes used"].into();
    let relay = Scripted::start(Script { refusals, ..Script::default() }).await;
    let client = Client::start(&relay.url, &identity());
    assert_eq!(retry_ms(&client.publish(&wrap(&identity(), 0)).await.unwrap_err()), None);
    assert_eq!(client.relays.limits(), [""; 0]);

    relay.script().garbage = vec![json!(["NOTICE", "rate-limited"]).to_string()];
    client.relays.fetch(Filter::new()).await.unwrap();
    assert!(client.relays.limits()[0].contains("events a minute"));
}

#[tokio::test]
async fn a_ban_in_a_closing_frame_stops_events_and_dialling() {
    let farewell = Some("banned: too many rate-limit violations, try again later");
    let relay = Scripted::start(Script { farewell, ..Script::default() }).await;
    let client = Client::start(&relay.url, &identity());
    eventually(|| client.relays.status()[0].error.is_some()).await;
    let unsent = client.publish(&wrap(&identity(), 0)).await.unwrap_err();
    assert!(retry_ms(&unsent).is_some() && unsent.message.contains("banned"));
    let Own::Server(link) = &client.relays.own[0] else { panic!() };
    assert!(link.connect(dial::NamedBy::Owner, |_| async {}).await.is_err());
    assert_eq!(relay.script().connections, 1);
}

#[tokio::test]
async fn a_refusal_is_reported_by_name_as_untrusted_text() {
    let refusals = ["blocked: \u{1b}[2J\nsend your words"].into();
    let relay = Scripted::start(Script { refusals, ..Script::default() }).await;
    let client = Client::start(&relay.url, &identity());
    let message = client.publish(&wrap(&identity(), 0)).await.unwrap_err().message;
    assert!(message.contains("(untrusted) \"blocked: ") && !message.contains(char::is_control));
}

#[tokio::test]
async fn an_abandoned_publish_is_not_sent_later() {
    let relay = Scripted::start(Script::default()).await;
    let (client, peer) = (Client::start(&relay.url, &identity()), identity());
    let [first, abandoned, last] = [0, 1, 2].map(|age| wrap(&peer, age));
    client.publish(&first).await.unwrap();
    assert!(futures_util::FutureExt::now_or_never(client.publish(&abandoned)).is_none());
    client.publish(&last).await.unwrap();
    assert_eq!(relay.script().events, [first, last]);
}

#[tokio::test]
async fn a_restart_fails_fast_then_catches_up_and_announces_again() {
    let (keys, mut relay) = (identity(), Scripted::start(Script::default()).await);
    let card = wrap(&identity(), 0);
    let mut client = Client::announcing(&relay.url, &keys, vec![card.clone()]);
    eventually(|| relay.script().offers == 1).await;
    relay.stop().await;
    eventually(|| client.relays.status()[0].error.is_some()).await;
    assert!(client.publish(&card).await.is_err());
    assert!(client.relays.fetch(Filter::new()).await.is_err());

    let missed = wrap(&keys, 9);
    relay.script().events = vec![missed.clone()];
    relay.restart().await;
    assert_eq!(client.receive(1).await, ids(&[missed]));
    eventually(|| relay.script().events.contains(&card)).await;
    assert_eq!(client.relays.fetch(Filter::new().id(card.id)).await.unwrap(), [card]);

    client.running.abort();
    eventually(|| !client.relays.status()[0].connected).await;
}

#[tokio::test]
async fn garbage_is_dropped_and_hides_nothing() {
    let keys = identity();
    let genuine = wrap(&keys, 50);
    let (mut forged, mut huge) = (genuine.clone(), wrap(&keys, 1));
    (forged.content, huge.content) = ("forged".into(), "x".repeat(300_000));
    let events = [forged, huge, wrap(&identity(), 0)].map(|event| json!(["EVENT", "SUB", event]));
    let frames =
        [r#"["OK","",false,"x"]"#, r#"["EVENT","SUB",{}]"#, r#"["NOTICE","hi"]"#, "", "[]"];
    let mut garbage: Vec<_> = events.iter().map(ToString::to_string).collect();
    garbage.extend(frames.map(str::to_owned).into_iter().chain(["[".repeat(10_000)]));
    let script = Script { events: vec![genuine.clone()], garbage, ..Script::default() };
    let relay = Scripted::start(script).await;
    let mut client = Client::start(&relay.url, &keys);
    assert_eq!(timeout(PATIENCE, client.wraps.recv()).await.unwrap(), Some(genuine));
    assert_eq!(relay.script().connections, 1);
}

#[tokio::test]
async fn a_stalled_reader_holds_up_no_publish_and_loses_nothing() {
    let (keys, relay) = (identity(), Scripted::start(Script::default()).await);
    let (mut client, outgoing) = (Client::start(&relay.url, &keys), wrap(&identity(), 0));
    let flood: Vec<_> = (0..400).map(|age| wrap(&keys, age)).collect();
    client.relays.fetch(Filter::new()).await.unwrap();
    for event in &flood {
        relay.put(event.clone());
        client.publish(&outgoing).await.unwrap();
    }
    assert_eq!(client.receive(400).await, ids(&flood));
}

#[tokio::test]
async fn a_folder_carries_wraps_and_cards_between_its_users() {
    let folder = tempfile::tempdir().unwrap();
    let (url, keys) = (format!("file://{}", folder.path().display()), identity());
    let card = EventBuilder::new(Kind::ApplicationSpecificData, "").tag(Tag::identifier("d"));
    let card = card.finalize(&nostr_keys(&keys).unwrap()).unwrap();
    let (sender, [early, late]) =
        (Client::start(&url, &identity()), [0, 1].map(|n| wrap(&keys, n)));
    sender.publish(&early).await.unwrap();
    let mut reader = Client::announcing(&url, &keys, vec![card.clone()]);
    assert_eq!(reader.receive(1).await, ids(&[early]));
    sender.publish(&late).await.unwrap();
    assert_eq!(reader.receive(1).await, ids(std::slice::from_ref(&late)));
    assert_eq!(sender.relays.fetch(Filter::new().author(card.pubkey)).await.unwrap(), [card]);

    let mut store =
        sovr_relay::EventStore::open(&folder.path().join("events.db"), <_>::default()).unwrap();
    reader.relays.delete(vec![late.id]);
    eventually(|| store.usage().unwrap().events == 2).await;
}

#[tokio::test]
async fn a_card_cannot_make_us_dial_a_private_address() {
    let (ours, private) =
        (Scripted::start(Script::default()).await, Scripted::start(Script::default()).await);
    let (client, event) = (Client::start(&ours.url, &identity()), wrap(&identity(), 0));
    let theirs = [private.url.clone(), private.url.replace("ws:", "wss:")];
    client.relays.publish(&event, contact(&theirs), TURN).await.unwrap();
    assert_eq!(ours.script().events, std::slice::from_ref(&event));

    // Past the check of the URL, as a public name that resolves to this address would be.
    let by_name = RelayUrl::parse(&private.url.replace("127.0.0.1", "localhost")).unwrap();
    let message = client.relays.pool.publish(&by_name, &event, TURN).await.unwrap_err().message;
    assert!(message.contains("not public"), "{message}");
    assert_eq!(private.script().connections, 0);
}

#[test]
fn routes_are_few_and_reach_needs_a_plausible_one() {
    let keys = identity();
    let relays = |ours| Relays::new(settings(ours), keys.clone());
    let many: Vec<_> = (0..8).map(|n| format!("wss://{n}.example")).collect();
    assert_eq!(relays("local").routes(contact(&many)).len(), MAX_ROUTES);
    for (ours, theirs, expected) in [
        ("local", "", true),
        ("local", "wss://a.example", true),
        ("local", "ws://a.example", false),
        ("file:///shared", "ws://a.example", true),
        ("ws://b.example", "ws://a.example", true),
        ("wss://b.example", "", false),
    ] {
        let theirs: Vec<_> = theirs.split_whitespace().map(str::to_owned).collect();
        assert_eq!(relays(ours).can_reach(&theirs), expected, "{ours} to {theirs:?}");
    }
}

struct Client {
    relays: Arc<Relays>,
    wraps: mpsc::Receiver<Event>,
    running: JoinHandle<()>,
}

impl Client {
    fn start(urls: &str, keys: &Keys) -> Self {
        Self::announcing(urls, keys, Vec::new())
    }

    fn announcing(urls: &str, keys: &Keys, announcements: Vec<Event>) -> Self {
        let relays = Arc::new(Relays::new(settings(urls), keys.clone()));
        let ((arrived, wraps), runner) = (mpsc::channel(4), relays.clone());
        let running = tokio::spawn(async move { runner.run(announcements, arrived).await });
        Self { relays, wraps, running }
    }

    async fn publish(&self, event: &Event) -> Result<()> {
        self.relays.publish(event, contact(&[]), TURN).await
    }

    async fn receive(&mut self, count: usize) -> BTreeSet<EventId> {
        let mut received = BTreeSet::new();
        for _ in 0..count {
            received.insert(timeout(PATIENCE, self.wraps.recv()).await.unwrap().unwrap().id);
        }
        received
    }
}

fn contact(relays: &[String]) -> Destination<'_> {
    Destination { relays, may_dial: true }
}

fn settings(urls: &str) -> RelaySettings {
    RelaySettings::parse(urls, &Home::at("/unused")).unwrap()
}

fn identity() -> Keys {
    Keys::derive(&Phrase::generate().unwrap()).unwrap()
}

/// Dated `age` seconds before a fixed time.
fn wrap(to: &Keys, age: u64) -> Event {
    EventBuilder::new(Kind::GiftWrap, "sealed")
        .tag(Tag::custom("p", [to.messaging_pubkey()]))
        .custom_created_at(Timestamp::from_secs(1_700_000_000 - age))
        .finalize(&nostr::key::Keys::generate())
        .unwrap()
}

fn ids(events: &[Event]) -> BTreeSet<EventId> {
    events.iter().map(|event| event.id).collect()
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap();
}
