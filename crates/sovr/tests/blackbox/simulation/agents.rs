//! Two agents with two servers each in one home, who pay, write, fetch and remember under rules
//! that their owner keeps changing.

mod checks;
mod intent;
mod owner;
mod run;
mod setup;

pub use self::setup::TwoAgents;
