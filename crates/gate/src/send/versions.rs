//! A payment's signed bytes, which the ledger keeps sealed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::{Error, Id, Network, Result};
use sovr_keys::Keys;

use crate::ledger::{Ledger, Payment, Version};
use crate::{Gate, Signed};

impl Gate {
    /// This network's payments that are not final, oldest first, each in its mined or else its
    /// latest version.
    pub async fn in_flight(&self, network: &Network, keys: &Keys) -> Result<Vec<Signed>> {
        self.others_in_flight(None, network, keys).await
    }

    pub(super) async fn others_in_flight(
        &self,
        except: Option<Id>,
        network: &Network,
        keys: &Keys,
    ) -> Result<Vec<Signed>> {
        let (network, keys) = (network.clone(), keys.clone());
        self.commit_async(move |commit| {
            let others = in_flight(commit.ledger()?, &network).filter(|it| Some(it.id) != except);
            others.map(|payment| unseal(payment, &keys)).collect()
        })
        .await
    }
}

/// Those that may yet take coins. A seller that has delivered has been paid, or soon will be.
pub(super) fn in_flight<'a>(
    ledger: &'a Ledger,
    network: &'a Network,
) -> impl Iterator<Item = &'a Payment> {
    let is_bought =
        |it: &Payment| it.transfer.purchase.is_some() && (it.delivered || !it.is_unresolved());
    let open = ledger.payments().filter(|it| !it.is_final() && it.transfer.network == *network);
    open.filter(move |payment| !is_bought(payment) && !payment.is_forgotten())
}

pub(super) fn seal(id: Id, signed: &Signed, keys: &Keys) -> Result<String> {
    Ok(BASE64_STANDARD.encode(keys.seal(&place(id), &signed.bytes)?))
}

/// Its mined version, or else its latest.
pub(super) fn unseal(payment: &Payment, keys: &Keys) -> Result<Signed> {
    let shown = payment.txid.as_ref().and_then(|txid| payment.version(txid));
    let version = shown.or(payment.open.versions.last());
    open(payment.id, version.ok_or_else(|| Error::internal("a payment has no transaction"))?, keys)
}

pub(super) fn unseal_all(payment: &Payment, keys: &Keys) -> Result<Vec<Signed>> {
    payment.open.versions.iter().map(|version| open(payment.id, version, keys)).collect()
}

fn open(id: Id, version: &Version, keys: &Keys) -> Result<Signed> {
    let sealed = BASE64_STANDARD.decode(&version.sealed).map_err(Error::internal)?;
    Ok(Signed { txid: version.txid.clone(), bytes: keys.open(&place(id), &sealed)?.to_vec() })
}

fn place(id: Id) -> String {
    format!("ledger/{id}")
}
