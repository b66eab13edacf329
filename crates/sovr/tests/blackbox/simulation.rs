//! Two agents with two servers each, their owner, their nodes and their disk, all misbehaving as
//! a seed says. The seed fixes what is done and what fails; the system's scheduler orders the races.
//!
//! | Variable | Default |
//! |---|---|
//! | `SOVR_TEST_SEEDS`, as `FIRST..END` | `0..200` |
//! | `SOVR_TEST_PROGRAM`, another `sovr`. A release build suffers only real kills and bad nodes | This build |

mod checks;
mod intent;
mod owner;
mod run;
mod stage;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::{env, thread};

use sovr_testkit::{MockEsplora, MockEvm, MockLcd};

use self::run::Run;
use self::stage::Stage;
use crate::chains::monero::WalletRpcs;
use crate::chains::stand_in::StandIn;

const CHAINS: u64 = 4;
/// A run mostly waits, for processes and for polls.
const RUNS_AT_ONCE: usize = 3;
/// A stage's site remembers every request, so it is replaced now and then.
const RUNS_A_STAGE: usize = 100;

/// How often each thing happened, which shows that the runs were not idle.
type Tally = BTreeMap<&'static str, usize>;

#[test]
fn on_bitcoin() {
    simulate::<MockEsplora>(0);
}

#[test]
fn on_secret_network() {
    simulate::<MockLcd>(1);
}

#[test]
fn on_monero() {
    simulate::<WalletRpcs>(2);
}

#[test]
fn on_usdc() {
    simulate::<MockEvm>(3);
}

/// Seeds take the chains in turn.
fn simulate<N: StandIn>(turn: u64) {
    let waiting = Mutex::new(seeds().filter(|seed| seed % CHAINS == turn));
    let next_seed = || waiting.lock().unwrap().next();
    let total = Mutex::new(Tally::new());
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                let mut stage = None;
                for (count, seed) in std::iter::from_fn(next_seed).enumerate() {
                    stage.take_if(|_| count % RUNS_A_STAGE == 0);
                    let tally = Run::<N>::play(stage.get_or_insert_with(Stage::new::<N>), seed);
                    let mut total = total.lock().unwrap();
                    tally.into_iter().for_each(|(what, n)| *total.entry(what).or_default() += n);
                    if total["runs"].is_multiple_of(1000) {
                        eprintln!("{}: {} runs", N::CHAIN.name(), total["runs"]);
                    }
                }
            });
        }
    });
    let total = total.into_inner().unwrap();
    eprintln!("{}: {total:?}", N::CHAIN.name());
    if total.get("runs") >= Some(&40) {
        let ends = if env::var_os("SOVR_TEST_PROGRAM").is_some() { "kill -9" } else { "deaths" };
        for what in ["payments", "messages", "fetches", "memories", ends, "repeats"] {
            assert!(total.get(what) > Some(&0), "no {what}: {total:?}");
        }
    }
}

fn seeds() -> Range<u64> {
    let given = env::var("SOVR_TEST_SEEDS").unwrap_or("0..200".to_owned());
    let (first, end) = given.split_once("..").expect("SOVR_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}
