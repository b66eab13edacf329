use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::{Address, Amount, Code, DAY_MS};
use sovr_home::{Home, IdentityDir};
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
    Network { asset: crate::fixtures::asset("btc"), name: "regtest".into(), mainnet: false }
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
        amount: Amount::from(amount),
        memo: None,
        reference,
    };
    let step = Step::Reserved {
        id,
        transfer: transfer.into(),
        fee: Amount(1),
        key: None,
        approval: None,
        ceiling: None,
        by: Payer::Agent,
    };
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
    ledger.append(at, Step::Confirmed { id, txid: None }).unwrap();
}

fn spent(ledger: &Ledger, now: Moment) -> u64 {
    ledger.usage(&network(), now).amounts.to_u64().unwrap()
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

#[test]
fn an_open_payment_stops_no_archiving_and_is_carried_whole() {
    let fixture = Fixture::new();
    let mut ledger = fixture.restart(START).unwrap();
    let open = sign(&mut ledger, START, 9000);
    let (txid, sealed) = ("raised".to_owned(), "again".to_owned());
    let raised =
        Step::Replaced { id: open, txid, sealed, fee: Amount(5), cancels: false, by_owner: false };
    ledger.append(START, raised).unwrap();
    let batch = ARCHIVE_BATCH as u64;
    for day in 0..2_i64 {
        (1..=batch).for_each(|n| {
            confirm(&mut ledger, after(day * DAY_MS), day.unsigned_abs() * batch + n)
        });
        let now = after((day + 1) * DAY_MS);
        ledger = fixture.restart(now).unwrap();
        for ledger in [&ledger, &fixture.restart(now).unwrap()] {
            assert_eq!(Vec::from_iter(ledger.payments().map(|it| it.id)), [open]);
            assert_eq!(ledger.get(open).unwrap().open.versions[1].sealed, "again");
            let usage = Usage { amounts: Amount(9000), fees: Amount(5) };
            assert_eq!(ledger.usage(&network(), now), usage);
        }
    }
    let amounts = |ledger: &Ledger, limit| {
        Vec::from_iter(
            ledger.latest(limit).unwrap().iter().map(|it| it.transfer.amount.to_u64().unwrap()),
        )
    };
    let all = Vec::from_iter((1..=2 * batch).rev().chain([9000]));
    assert_eq!((amounts(&ledger, 1), amounts(&ledger, usize::MAX)), (vec![2 * batch], all.clone()));

    let whole = fixture.bytes();
    fixture.overwrite(String::from_utf8_lossy(&whole).replace("\"9000\"", "\"0009\"").as_bytes());
    assert_eq!(fixture.restart(after(2 * DAY_MS)).err().unwrap().code, Code::Corrupt);
    fixture.overwrite(&whole);

    let mut ledger = fixture.restart(after(2 * DAY_MS)).unwrap();
    ledger.append(after(2 * DAY_MS), Step::Confirmed { id: open, txid: None }).unwrap();
    (1..batch).for_each(|_| confirm(&mut ledger, after(2 * DAY_MS), 1));
    let ledger = fixture.restart(after(3 * DAY_MS)).unwrap();
    assert_eq!(ledger.payments().count(), 0);
    assert!(amounts(&ledger, usize::MAX).ends_with(&all));
}

#[test]
fn a_raised_fee_counts_once_and_for_a_day_of_its_own() {
    let fixture = Fixture::new();
    let mut ledger = fixture.restart(START).unwrap();
    let (id, late) = (sign(&mut ledger, START, 10), after(2 * DAY_MS));
    for (fee, by_owner) in [(3, false), (7, false), (900, true)] {
        let (txid, sealed, fee) = (format!("t{fee}"), "s".into(), Amount(fee));
        ledger
            .append(late, Step::Replaced { id, txid, sealed, fee, cancels: false, by_owner })
            .unwrap();
    }
    assert_eq!(ledger.usage(&network(), late), Usage { amounts: Amount(10), fees: Amount(7) });
    ledger.append(late, Step::Confirmed { id, txid: Some("t3".into()) }).unwrap();
    assert_eq!(ledger.get(id).unwrap().fee, Amount(3));
    assert_eq!(ledger.usage(&network(), late), Usage { amounts: Amount(0), fees: Amount(7) });
    assert_eq!(ledger.usage(&network(), after(3 * DAY_MS)), Usage::default());
}

#[test]
fn an_index_of_the_first_format_is_built_again_and_two_processes_count_a_day_once() {
    let fixture = Fixture::new();
    let mut ledgers = [(); 2].map(|()| fixture.restart(START).unwrap());
    (0..ARCHIVE_BATCH).for_each(|_| confirm(&mut ledgers[0], START, 7));
    ledgers[1].refresh(START).unwrap();
    let path = fixture.dir.file("store/ledger-index.db");
    let mut index = sovr_home::store::Database::open(&path, &archive::MIGRATIONS[..1]).unwrap();
    let end = serde_json::to_string(&ledgers[0].window.end).unwrap();
    index.write(|tx| Ok(tx.execute("INSERT INTO checkpoint VALUES (1, ?)", [end])?)).unwrap();
    drop(index);
    assert_eq!(fixture.restart(START).unwrap().payments().count(), ARCHIVE_BATCH);

    for ledger in &mut ledgers {
        ledger.refresh(after(DAY_MS)).unwrap();
        let spent = ledger.spent_by_day(&network(), 1000..1001).unwrap();
        assert_eq!(
            (ledger.payments().count(), spent),
            (0, vec![Amount(7 * ARCHIVE_BATCH as u128)])
        );
    }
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
