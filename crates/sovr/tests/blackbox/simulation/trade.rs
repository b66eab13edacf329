//! A buyer and a seller in homes of their own, who share a chain and no relay. The chain evicts,
//! prunes, reorganises and gets dearer, and either home may be lost and restored.

mod buyer;
mod checks;
mod ending;
mod order;
mod outside;
mod owner;
mod run;
mod seller;
mod setup;

pub use self::setup::TwoHomes;
