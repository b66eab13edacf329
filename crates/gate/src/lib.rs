//! Freeze, policy, approval, ledger, audit and the send path.

pub mod approval;
pub mod audit;
mod denials;
mod freeze;
mod gas;
mod gate;
pub mod ledger;
mod messaging;
mod notice;
pub mod policy;
mod rail;
mod sealed;
mod secrets;
mod send;

pub use freeze::{FREEZE_FILE, Freeze, FrozenBy, LEAVE_FILE};
pub use gas::{GLM, GasCaller, GasPermit, GasUse};
pub use gate::{Commit, Gate};
pub use messaging::{MessagePermit, Standing};
pub use notice::{CONSOLE_ADDRESS, finish_notices};
pub use policy::Policy;
pub use rail::{
    Draft, Found, Outcome, Purchase, Rail, Replacement, Signed, SpendPermit, Transfer, Urgency,
};
pub use sealed::{Sealed, without_query};
pub use secrets::{Enclosed, SecretPermit, SecretUse};
pub use send::{Amendment, Assent, Order, Quote, Quoted, SellerPermit, Sent, Withdrawal};
