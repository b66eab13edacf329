use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::{Address, Amount, Chain, Code, DAY_MS};
use sovr_home::Home;
use tempfile::TempDir;

use super::*;
use crate::Transfer;

const START: Moment = Moment { wall: 1_000 * DAY_MS, mono: 0, boot: 1 };

struct Fixture {
    dir: IdentityDir,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let address = Address::from_key_hash([1; 20]);
        let dir = Home::at(folder.path()).create_identity(&address, |d| Ledger::create(d, START));
        Self { dir: dir.unwrap(), _folder: folder }
    }

    /// The ledger as a newly started process finds it.
    fn restart(&self, now: Moment) -> Result<Ledger> {
        let mut ledger = Ledger::new(&self.dir);
        ledger.refresh(now).map(|()| ledger)
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(self.dir.file(LEDGER_FILE)).unwrap()
    }

    fn overwrite(&self, bytes: &[u8]) {
        fs::write(self.dir.file(LEDGER_FILE), bytes).unwrap();
    }
}

fn network() -> Network {
    Network { chain: Chain::Btc, name: "regtest".into(), mainnet: false }
}

fn after(ms: i64) -> Moment {
    Moment { wall: START.wall + ms, mono: ms, ..START }
}

fn reserve(ledger: &mut Ledger, at: Moment, amount: u64) -> Id {
    let id = sovr_keys::random_id().unwrap();
    let (to, reference) = (format!("payee {amount}"), Some(format!("invoice {amount}")));
    let transfer = Transfer {
        purchase: None,
        network: network(),
        to,
        amount: Amount(amount),
        memo: None,
        reference,
    };
    let step = Step::Reserved { id, transfer, fee: Amount(1), key: None, approval: None };
    ledger.append(at, step).unwrap();
    id
}

fn sign(ledger: &mut Ledger, at: Moment, amount: u64) -> Id {
    let id = reserve(ledger, at, amount);
    ledger.append(at, Step::Signed { id, txid: "t".into(), sealed: "s".into() }).unwrap();
    id
}

fn confirm(ledger: &mut Ledger, at: Moment, amount: u64) {
    let id = sign(ledger, at, amount);
    ledger.append(at, Step::Confirmed { id }).unwrap();
}

fn spent(ledger: &Ledger, now: Moment) -> u64 {
    ledger.usage(&network(), now).amounts.0
}

#[test]
fn a_crash_at_any_byte_of_a_payment_needs_no_repair() {
    let fixture = Fixture::new();
    let mut ledger = fixture.restart(START).unwrap();
    confirm(&mut ledger, START, 100);
    let mark_path = journal::mark_path(&fixture.dir.file(LEDGER_FILE));
    let (settled, mark) = (fixture.bytes().len(), fs::read(&mark_path).unwrap());
    sign(&mut ledger, START, 20);
    let whole = fixture.bytes();

    for cut in settled..=whole.len() {
        fixture.overwrite(&whole[..cut]);
        fs::write(&mark_path, &mark).unwrap();
        let signed = if cut >= whole.len() - 1 { 20 } else { 0 };
        sign(&mut fixture.restart(START).unwrap(), START, 3);
        assert_eq!(spent(&fixture.restart(START).unwrap(), START), 103 + signed, "cut at {cut}");
    }
}

#[test]
fn damage_of_any_byte_never_adds_room() {
    let fixture = Fixture::new();
    let mut running = fixture.restart(START).unwrap();
    confirm(&mut running, START, 100);
    let whole = fixture.bytes();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped[..], &whole[..at]] {
            fixture.overwrite(damaged);
            match fixture.restart(START) {
                Ok(ledger) => assert_eq!(spent(&ledger, START), 100, "byte {at}"),
                Err(error) => assert!(error.message.contains(LEDGER_FILE), "{error}"),
            }
        }
    }
    fixture.overwrite(String::from_utf8(whole).unwrap().replace("\"100\"", "\"1\"").as_bytes());
    assert_eq!(running.refresh(START).unwrap_err().code, Code::Corrupt);
}

#[test]
fn an_unresolved_payment_counts_past_a_day_and_only_expiry_gives_room_back() {
    let fixture = Fixture::new();
    let mut ledger = fixture.restart(START).unwrap();
    confirm(&mut ledger, START, 1);
    sign(&mut ledger, START, 10);
    let failed = sign(&mut ledger, START, 100);
    ledger.append(START, Step::Failed { id: failed }).unwrap();
    let expired = sign(&mut ledger, START, 1000);
    ledger.append(START, Step::Expired { id: expired }).unwrap();

    assert_eq!(spent(&ledger, after(DAY_MS - 1)), 111);
    assert_eq!(spent(&ledger, after(DAY_MS)), 10);
    assert_eq!(
        ledger.usage(&Network { name: "signet".into(), ..network() }, START),
        Usage::default()
    );
}

#[test]
fn the_archive_spares_old_lines_and_forgets_nothing() {
    let fixture = Fixture::new();
    let mut ledger = fixture.restart(START).unwrap();
    (1..=ARCHIVE_BATCH as u64).for_each(|amount| confirm(&mut ledger, START, amount));
    let now = after(DAY_MS);
    confirm(&mut ledger, now, 5000);

    let index = fixture.dir.file("store/ledger-index.db");
    let as_it_is = || {};
    let deleted = || fs::remove_file(&index).unwrap();
    let garbled = || fs::write(&index, [7; 9000]).unwrap();
    for change in [&as_it_is as &dyn Fn(), &as_it_is, &deleted, &garbled] {
        change();
        let ledger = fixture.restart(now).unwrap();
        assert_eq!((ledger.payments().count(), spent(&ledger, now)), (1, 5000));
        assert!(ledger.has_paid(&network(), "payee 7").unwrap());
        assert!(!ledger.has_paid(&network(), "stranger").unwrap());
        assert_eq!(ledger.payment_for("invoice 7").unwrap().unwrap().transfer.amount, Amount(7));
    }
    let recent = String::from_utf8(fixture.bytes()).unwrap().replace("\"5000\"", "\"0005\"");
    fixture.overwrite(recent.as_bytes());
    assert_eq!(fixture.restart(now).err().unwrap().code, Code::Corrupt);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Two processes pay, crash after reserving and wait, against a plain list of what was signed.
    #[test]
    fn processes_agree_with_a_plain_sum(
        steps in prop::collection::vec((0..2usize, 0..8u8, 1..1000u64, 0..DAY_MS / 8), 100..140),
    ) {
        let fixture = Fixture::new();
        let mut ledgers = [Ledger::new(&fixture.dir), Ledger::new(&fixture.dir)];
        let (mut elapsed, mut paid) = (0, Vec::new());
        for (process, action, amount, wait) in steps {
            elapsed += wait;
            let (now, ledger) = (after(elapsed), &mut ledgers[process]);
            ledger.refresh(now).unwrap();
            let recent = paid.iter().filter(|(at, _)| elapsed - at < DAY_MS);
            prop_assert_eq!(spent(ledger, now), recent.map(|(_, amount)| amount).sum::<u64>());
            if action == 0 {
                reserve(ledger, now, amount);
                *ledger = Ledger::new(&fixture.dir);
            } else {
                confirm(ledger, now, amount);
                paid.push((elapsed, amount));
            }
        }
    }
}
