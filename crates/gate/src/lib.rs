//! Freeze, policy, approval, ledger, audit and the send path.

mod admit;
pub mod approval;
pub mod audit;
mod denials;
#[cfg(test)]
mod fixtures;
mod freeze;
mod freezing;
mod gas;
mod gate;
pub mod idempotency;
pub mod ledger;
mod messaging;
mod notice;
mod permits;
pub mod policy;
mod principal;
mod rail;
mod sealed;
mod secret_use;
mod send;
mod send_times;
mod transfer;

pub use admit::{Action, Admitted, Permit, Unconditional};
pub use denials::DenialKind;
pub use freeze::{FREEZE_FILE, Freeze, FrozenBy, RUN_TOKEN_FILE};
pub use gas::{Gas, GasBudget, GasCaller, GasKey, GasPermit};
pub use gate::{Commit, Gate};
pub use ledger::GasUse;
pub use messaging::Standing;
pub use permits::{Broadcast, BroadcastPermit, Spend, SpendPermit, SpendingKeys};
pub use policy::Policy;
pub use principal::Principal;
pub use rail::{Draft, Found, Outcome, Prepared, Rail, Replacement, Unsigned, Urgency};
pub use sealed::{Sealed, without_query};
pub use secret_use::{Enclosed, SecretUse};
pub use send::{Amendment, Assent, Order, Quote, Quoted, SellerRequest, Withdrawal};
pub use transfer::{Purchase, Signed, Transfer};
