//! Agents, their owners, their nodes and their disks, all misbehaving as a seed says. The seed
//! fixes what is done and what fails; the system's scheduler orders the races.
//!
//! | Variable | Default |
//! |---|---|
//! | `SOVR_TEST_SEEDS`, as `FIRST..END` | `0..192` |
//! | `SOVR_TEST_PROGRAM`, another `sovr`. A release build suffers only real kills and bad nodes | This build |

mod agents;
mod ledger;
mod node;
mod scenario;
mod server;
mod trade;

use std::ops::Range;
use std::sync::Mutex;
use std::{env, thread};

use sovr_core::Asset;
use sovr_testkit::TestHome;

use self::node::Node;
use self::scenario::{Scenario, Tally};

/// A run mostly waits, for processes and for polls.
const RUNS_AT_ONCE: usize = 2;
/// A setup's site remembers every request, so it is replaced now and then.
const RUNS_PER_SETUP: usize = 100;
/// From this many runs of a kind on a chain, what is common must have happened, and what is rare.
const ENOUGH_RUNS: [usize; 2] = [16, 150];

/// The homes that every run of one kind starts from.
trait Setup {
    const NAME: &str;
    /// Of every three seeds of a chain, those that are of this kind.
    const TURNS: Range<u64>;

    fn new<N: Node>() -> Self;
    fn play<N: Node>(&mut self, scenario: &mut Scenario);
    /// The names of what is common, and of what is rare.
    fn expected(chain: Asset) -> [Vec<&'static str>; 2];
}

macro_rules! on_every_chain {
    ($module:ident, $setup:ty) => {
        mod $module {
            on_every_chain!($setup:
                on_bitcoin, sovr_testkit::MockEsplora, 0;
                on_secret_network, sovr_testkit::MockLcd, 1;
                on_monero, crate::support::chains::monero::WalletRpcs<true>, 2;
                on_usdc, sovr_testkit::MockEvm, 3
            );
        }
    };
    ($setup:ty: $($test:ident, $node:ty, $turn:literal);+) => {
        $(#[test]
        fn $test() {
            super::simulate::<$setup, $node>($turn);
        })+
    };
}

on_every_chain!(two_agents, super::agents::TwoAgents);
on_every_chain!(two_homes, super::trade::TwoHomes);

/// Seeds take the four chains in turn.
fn simulate<S: Setup, N: Node>(turn: u64) {
    if S::NAME == trade::TwoHomes::NAME && !has_hooks() {
        return eprintln!("{} needs the clock and the rounds of a debug build", S::NAME);
    }
    let is_ours = |seed: &u64| seed % 4 == turn && S::TURNS.contains(&(seed / 4 % 3));
    let waiting = Mutex::new(seeds().filter(is_ours));
    let next_seed = || waiting.lock().unwrap().next();
    let total = Mutex::new(Tally::new());
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                let mut setup = None;
                for (count, seed) in std::iter::from_fn(next_seed).enumerate() {
                    setup.take_if(|_| count % RUNS_PER_SETUP == 0);
                    let mut scenario = Scenario::new(seed);
                    setup.get_or_insert_with(S::new::<N>).play::<N>(&mut scenario);
                    scenario.add_to(&mut total.lock().unwrap());
                }
            });
        }
    });
    let total = total.into_inner().unwrap();
    eprintln!("{} on {}: {total:?}", S::NAME, N::CHAIN.name);
    for (enough, expected) in ENOUGH_RUNS.iter().zip(S::expected(N::CHAIN)) {
        for what in expected.into_iter().filter(|_| total.get("runs") >= Some(enough)) {
            assert!(total.contains_key(what), "no {what}: {total:?}");
        }
    }
}

fn seeds() -> Range<u64> {
    let given = env::var("SOVR_TEST_SEEDS").unwrap_or("0..192".to_owned());
    let (first, end) = given.split_once("..").expect("SOVR_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn has_hooks() -> bool {
    env::var_os("SOVR_TEST_PROGRAM").is_none()
}

fn new_home() -> TestHome {
    let program = env::var("SOVR_TEST_PROGRAM");
    let mut home = TestHome::new(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_sovr")));
    home.set_env("SOVR_BTC_NETWORK", "regtest");
    home.set_env("SOVR_XMR_NETWORK", "stagenet");
    home.set_env("SOVR_TEST_OWNER_WAIT_MS", "0");
    home.set_env("SOVR_TEST_SCRT_WAIT_MS", "0");
    home
}
