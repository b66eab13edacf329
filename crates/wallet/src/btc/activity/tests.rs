use bitcoin::hashes::Hash;
use bitcoin::{ScriptBuf, TxIn, absolute, transaction};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PAGE: usize = 3;

#[derive(Debug, Clone)]
enum Step {
    Arrive(usize),
    Mine,
    Evict,
    /// Undoes this many blocks, whose transactions return to the mempool.
    Undo(u32),
    /// Stops after this many pages.
    Read(usize),
}

/// One address's history, oldest first.
#[derive(Default)]
struct Model {
    history: Vec<(u32, Status)>,
    height: u32,
    serial: u32,
}

impl Model {
    fn take(&mut self, step: &Step) {
        match *step {
            Step::Arrive(count) => (0..count).for_each(|_| {
                self.serial += 1;
                self.history.push((self.serial, Status::InMempool));
            }),
            Step::Mine => {
                (self.height, self.serial) = (self.height + 1, self.serial + 1);
                let block = BlockHash::hash(&self.serial.to_le_bytes());
                let waiting = self.history.iter_mut().filter(|it| it.1 == Status::InMempool);
                waiting
                    .for_each(|it| it.1 = Status::Mined { height: self.height, block, time: None });
            }
            Step::Evict => self.history.retain(|it| it.1 != Status::InMempool),
            Step::Undo(blocks) => {
                self.height = self.height.saturating_sub(blocks);
                let undone = self.history.iter_mut().filter(|it| it.1.height() > Some(self.height));
                undone.for_each(|it| it.1 = Status::InMempool);
            }
            Step::Read(_) => {}
        }
    }

    fn page(&self, after: Option<Txid>) -> Page {
        let mut all: Vec<_> = self.history.iter().rev().map(summary).collect();
        let start = all.iter().position(|it| Some(it.txid) == after);
        all.drain(..start.map_or(if after.is_some() { all.len() } else { 0 }, |at| at + 1));
        let size = PAGE + all.iter().filter(|it| it.status == Status::InMempool).count();
        let is_last = all.len() < size;
        all.truncate(size);
        Page { summaries: all, is_last }
    }

    /// How many pages it took.
    fn read(&self, activity: &mut Activity, limit: usize) -> usize {
        let mut after = None;
        for pages in 1..=limit {
            for record in activity.changes(Slot::RECEIVE, Script::new(), after, self.page(after)) {
                activity.apply(record);
            }
            after = activity.unread_after(Slot::RECEIVE);
            if after.is_none() {
                return pages;
            }
        }
        limit
    }
}

fn summary(&(number, status): &(u32, Status)) -> ListedTx {
    let previous_output = OutPoint::new(Txid::all_zeros(), number);
    let tx = Transaction {
        version: transaction::Version::TWO,
        lock_time: absolute::LockTime::ZERO,
        input: vec![TxIn { previous_output, ..TxIn::default() }],
        output: vec![TxOut::minimal_non_dust(ScriptBuf::new())],
    };
    ListedTx { txid: tx.compute_txid(), tx, spent: vec![None], status }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (1..5usize).prop_map(Step::Arrive),
        3 => Just(Step::Mine),
        1 => Just(Step::Evict),
        1 => (1..4u32).prop_map(Step::Undo),
        2 => (1..4usize).prop_map(Step::Read),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(25), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn interrupted_reads_of_a_changing_chain_end_at_its_history(
        steps in prop::collection::vec(step(), 0..30),
    ) {
        let (mut model, mut activity) = (Model::default(), Activity::default());
        for step in &steps {
            model.take(step);
            if let Step::Read(pages) = step {
                model.read(&mut activity, *pages);
            }
        }
        prop_assert!(model.read(&mut activity, 100) < 100);
        let known: HashMap<_, _> =
            activity.oldest_first().iter().map(|(it, status)| (it.txid, *status)).collect();
        let real = model.history.iter().map(summary).map(|it| (it.txid, it.status)).collect();
        prop_assert_eq!(known, real);
        prop_assert_eq!(model.read(&mut activity, 100), 1);
    }
}
