//! One seed's choices, and the record of what came of them.

use std::collections::BTreeMap;
use std::thread;

use fastrand::Rng;
use sovr_testkit::{Ran, TestHome};

const FATES: [&str; 6] = ["kill-before", "tear", "kill-after", "fail", "doubt", "full"];

/// How often each thing happened, which shows that the runs were not idle.
pub type Tally = BTreeMap<&'static str, usize>;

/// It is printed if its run fails.
pub struct Scenario {
    pub seed: u64,
    pub rng: Rng,
    tally: Tally,
    events: Vec<String>,
}

/// What strikes one of a process's writes to disk, and the number of that write.
#[derive(Debug, Clone, Copy)]
pub struct DiskFault(&'static str, u32);

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let tally = Tally::from([("runs", 1)]);
        Self { seed, rng: Rng::with_seed(seed), tally, events: Vec::new() }
    }

    pub fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }

    /// Two times in three, it strikes one of the first writes.
    pub fn disk_fault(&mut self, writes: u32) -> Option<DiskFault> {
        (!self.one_in(3))
            .then(|| DiskFault(self.rng.choice(FATES).unwrap(), self.rng.u32(..writes)))
    }

    pub fn note(&mut self, event: String) {
        self.events.push(event);
    }

    pub fn count(&mut self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&mut self, what: &'static str, times: usize) {
        if times > 0 {
            *self.tally.entry(what).or_default() += times;
        }
    }

    pub fn has_had(&self, what: &str) -> bool {
        self.tally.contains_key(what)
    }

    pub fn add_to(&self, total: &mut Tally) {
        self.tally.iter().for_each(|(what, times)| *total.entry(what).or_default() += times);
    }

    /// Runs one of the owner's commands, on a disk that is no better than the agents'.
    pub fn command(
        &mut self,
        home: &TestHome,
        args: &[&str],
        disk_fault: Option<DiskFault>,
    ) -> Ran {
        let ran = Ran::of(home.command("sovr").args(args).envs(variables(disk_fault)), "");
        assert!(!ran.stderr.contains("panicked"), "{ran:?}");
        self.count("owner's commands");
        self.note(format!("sovr {args:?} with {disk_fault:?}: {ran:?}"));
        ran
    }

    /// Of what was never synced, a file keeps nothing or a part. No process may be left.
    pub fn cut_power(&mut self, home: &TestHome) {
        let rng = &mut self.rng;
        let shortened =
            home.cut_power(|unsynced| if rng.bool() { 0 } else { rng.u64(..=unsynced) });
        self.count("power cuts");
        for file in &shortened {
            let is_journal = file.extension().is_some_and(|it| it == "jsonl");
            self.count(if is_journal { "journals cut short" } else { "databases cut short" });
        }
        self.note(format!("the power fails, and shortens {shortened:?}"));
    }
}

impl DiskFault {
    /// Whether the process lives on without what it tried to write.
    pub fn is_error(self) -> bool {
        FATES[3..].contains(&self.0)
    }
}

/// What a process of the simulation is started with.
pub fn variables(disk_fault: Option<DiskFault>) -> impl Iterator<Item = (&'static str, String)> {
    let disk =
        disk_fault.map(|DiskFault(name, write)| ("SOVR_TEST_DISK", format!("{name}:{write}")));
    disk.into_iter().chain([("SOVR_TEST_POWER_CUTS", "1".to_owned())])
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("Seed {} failed, after:\n{}", self.seed, self.events.join("\n"));
        }
    }
}
