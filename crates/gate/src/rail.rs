//! What a chain supplies to the send path.

use async_trait::async_trait;
use sovr_core::{Amount, Error, Network, Result};
use sovr_keys::Signer;

use crate::{BroadcastPermit, Signed, SpendPermit, SpendingKeys, Transfer};

/// A transaction whose fee is known, before the gate has decided on it.
pub enum Draft {
    /// Nothing is signed yet. The permit yields the key.
    Unsigned(Box<dyn Unsigned>),
    /// Another program holds the key, and has signed already.
    Prepared(Box<Prepared>),
}

/// A transaction that an outside wallet has signed to learn its fee, and has not sent. The gate
/// holds its bytes back until there is a permit for just this transfer and fee, and otherwise drops
/// them.
pub struct Prepared {
    pub transfer: Transfer,
    pub fee: Amount,
    pub cancels: bool,
    pub signed: Signed,
}

/// What the chain says of a payment. `is_final` means that no reorganisation can change it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The node lacks its latest version, and none is mined. The gate sends it again.
    Unseen,
    /// The node has its latest version, which is not yet in a block.
    Pending,
    /// An authorization that is unused, and still good. Only its seller can change that.
    Held,
    /// A version is in a block, and did what it was signed for. After a restore, that may be a
    /// version which the ledger lacks.
    Mined { txid: String, is_final: bool },
    /// The chain shows its revert, or the mined transaction that took its place.
    Failed { is_final: bool },
    /// It can no longer be mined, and the node has forgotten whether it was.
    Forgotten { is_final: bool },
    /// Its deadline passed, so that it can never be mined.
    Expired,
}

/// A call for a further version of an open payment.
pub struct Replacement<'a> {
    pub transfer: &'a Transfer,
    /// Oldest first, and never empty. Unlike `transfer` they are sealed, so they decide who is paid.
    pub versions: &'a [Signed],
    /// The other payments, as for [`Rail::draft`].
    pub in_flight: &'a [Signed],
    /// Whether the new version is to pay nobody but this wallet.
    pub cancels: bool,
    pub urgency: Urgency,
    /// The most that the gate will permit. A draft goes past it only if no less would be mined.
    pub fee_limit: Amount,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The node has the latest version, which was signed this many milliseconds ago.
    Waited(i64),
    /// The node lacks the latest version, and does not take it.
    Refused,
    /// The owner wants a new version, whatever others pay.
    Owner,
}

/// A transaction of this wallet's that only the chain remembers.
#[derive(Debug, Clone)]
pub struct Found {
    pub txid: String,
    pub fee: Amount,
    pub is_mined: bool,
}

/// One network of one chain, as the send path drives it.
#[async_trait]
pub trait Rail: Send + Sync {
    fn network(&self) -> &Network;

    /// The derivation path of this network's key, or of the account that holds its keys. A permit
    /// yields no other.
    fn key_path(&self) -> &'static str;

    /// Checks an address against this network, without I/O, and gives its one canonical spelling.
    fn recipient(&self, text: &str) -> Result<String>;

    /// Refuses, without I/O, what this chain cannot carry, such as dust.
    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.recipient(&transfer.to).map(drop)
    }

    /// Builds a transaction while the wallet is locked against other sends. It must not
    /// conflict with `in_flight`: our payments that are not final, oldest first, each in its mined
    /// or else its latest version, which the node may not have. If one of those would keep the new
    /// transaction out of blocks, this is an error.
    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft>;

    /// Hands the permit's bytes to the network, and may be repeated. An error never proves non-payment.
    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()>;

    /// `versions` are those of one payment, oldest first, of which at most one can be mined.
    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome>;

    /// As [`Rail::draft`], for all that can be spent. It also gives what `to` would get, and is
    /// signed under the permit for a plain transfer of that.
    async fn draft_all(&self, _to: &str, _in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        Err(Error::internal("this wallet cannot be emptied"))
    }

    /// Builds, under the wallet's lock, a version that conflicts with every earlier one. `None` if
    /// a higher fee would not help, as when the present one is what others pay. A refusal alone is
    /// no reason, or a node could drive the fee up to its cap.
    async fn redraft(&self, _wanted: Replacement<'_>) -> Result<Option<Draft>> {
        Ok(None)
    }

    /// Whether `later` cannot be mined before `earlier` is.
    fn waits_for(&self, _later: &Signed, _earlier: &Signed) -> bool {
        false
    }

    /// Names the latest block, on a chain where that stays the same for minutes. While it does,
    /// the gate does not ask about mined payments again.
    async fn tip(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Our own transactions that pay the invoice which `transfer` is for, waiting ones included.
    /// The gate asks after a restore. `since` is when the invoice was made, by its issuer's clock,
    /// or else the earliest that it can have been. If the node cannot tell, this is an error.
    async fn paid_before(&self, _transfer: &Transfer, _since: i64) -> Result<Vec<Found>> {
        Err(Error::internal("this wallet cannot tell what it paid before a restore"))
    }
}

/// A transaction that sovr signs itself.
pub trait Unsigned: Send {
    fn fee(&self) -> Amount;

    /// Signs without I/O, after checking that the transaction does just what the permit names.
    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed>;
}

impl Draft {
    pub fn fee(&self) -> Amount {
        match self {
            Self::Unsigned(unsigned) => unsigned.fee(),
            Self::Prepared(prepared) => prepared.fee,
        }
    }

    /// Has an unsigned transaction signed, or releases a prepared one.
    pub(crate) fn complete(self, permit: SpendPermit) -> Result<Signed> {
        match self {
            Self::Unsigned(unsigned) => unsigned.sign(permit),
            Self::Prepared(it) => {
                permit.ensure_covers(&it.transfer, it.fee, it.cancels).map(|()| it.signed)
            }
        }
    }
}

impl<T: Unsigned + 'static> From<T> for Draft {
    fn from(unsigned: T) -> Self {
        Self::Unsigned(Box::new(unsigned))
    }
}

impl Signed {
    /// The error for stored bytes that the wallet of this chain cannot decode.
    pub fn undecodable(&self, chain: &str) -> Error {
        let message = format!("The stored bytes of {} are not a {chain} transaction.", self.txid);
        Error::corrupt(message, "Restore this identity's folder from a copy.")
    }
}

impl SpendingKeys {
    pub(crate) fn signer(&self, rail: &dyn Rail) -> Signer {
        self.0.signer(rail.key_path())
    }
}

#[cfg(test)]
mod tests {
    use sovr_keys::{MONERO_PATH, MasterKey, Phrase};

    use super::*;
    use crate::{Gate, Principal, Spend, Unconditional};

    #[test]
    fn a_prepared_transaction_is_released_only_by_its_own_permit() {
        let master = MasterKey::derive(&Phrase::generate().unwrap()).unwrap();
        let network = Network {
            asset: crate::fixtures::asset("xmr"),
            name: "stagenet".into(),
            mainnet: false,
        };
        let transfer = |to: &str| Transfer::plain(network.clone(), to.to_owned(), Amount(9));
        let folder = tempfile::tempdir().unwrap();
        let gate = Gate::new(sovr_home::Home::at(folder.path()).dir());
        let is_released = |to, fee, cancels| {
            let signed = Signed { txid: "01".to_owned(), bytes: vec![1] };
            let held = Prepared { transfer: transfer("a"), fee: Amount(2), cancels: false, signed };
            let signer = master.signer(MONERO_PATH);
            let permitted = Spend {
                payment: sovr_keys::random_id().unwrap(),
                transfer: transfer(to),
                fee: Amount(fee),
                cancels,
                signer,
            };
            let action = Unconditional { permitted, event: None, is_cancellable: false };
            let permit =
                gate.commit(|commit| commit.admit(&Principal::OWNER, action)?.permit()).unwrap();
            Draft::Prepared(held.into()).complete(permit).is_ok()
        };
        assert!(is_released("a", 2, false));
        assert!(!is_released("b", 2, false));
        assert!(!is_released("a", 1, false));
        assert!(!is_released("a", 2, true));
    }
}
