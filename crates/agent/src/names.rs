//! `.sovr` names: looking one up, registering one, and paying one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, MINUTE_MS, Moment, Result};
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_gate::ledger::{Payment, Receipt};
use sovr_gate::{Commit, Order, Rail, Transfer};
use sovr_home::files;
use sovr_wallet::{Name, SCRT};

use crate::Session;
use crate::payments::given;

const FILE: &str = "paid-names.json";
/// Longer than any call takes to reach the ledger.
const SETTLING_MS: i64 = 10 * MINUTE_MS;

#[derive(Debug, Serialize)]
pub struct Resolved {
    pub name: String,
    pub address: Address,
    pub network: String,
}

/// Where names pointed when they were paid. The gate knows a repeat by its address, so without
/// this a retry would pay again after a name had moved.
#[derive(Default, Serialize, Deserialize)]
struct PaidNames {
    uses: Vec<Use>,
}

#[derive(Serialize, Deserialize)]
struct Use {
    /// A keyed digest.
    name: String,
    address: String,
    at: Moment,
}

impl Session {
    pub async fn resolve_name(&self, name: &str) -> Result<Resolved> {
        let name: Name = name.parse()?;
        self.gate.audit(Event::routine("name.resolved")).await?;
        let network = self.wallets.scrt()?.network().name.clone();
        Ok(Resolved { address: self.holder_of(&name).await?, name: name.to_string(), network })
    }

    /// A registration is a payment of the contract's price, and takes the same path as any other.
    pub async fn register_name(
        &self,
        name: &str,
        approval_id: Option<String>,
    ) -> Result<Gated<Receipt>> {
        let sent = async {
            let (name, wallet) = (name.parse()?, self.wallets.scrt()?);
            let approval_id = given(approval_id).map(|id| id.parse()).transpose()?;
            let reference = wallet.registration_reference(&name)?;
            let first = self.gate.commit_async(move |commit| {
                commit.ensure_not_frozen()?;
                commit.ledger()?.payment_for(&reference)
            });
            // To a retry, the name would look taken.
            let transfer = match first.await? {
                Some(first) => first.transfer,
                None => wallet.registration(&name).await?,
            };
            self.send(wallet, Order::new(transfer, None, approval_id)).await
        };
        self.logging_refusal(sent.await).await
    }

    /// Pays an order whose recipient is still a name. The gate and the owner see only its address.
    pub(crate) async fn pay_name(
        &self,
        rail: Arc<dyn Rail>,
        mut order: Order,
    ) -> Result<Gated<Receipt>> {
        let (name, chain) = (order.transfer.to.parse::<Name>()?, rail.network().asset);
        if chain != SCRT {
            return Err(Error::invalid(
                format!("{name} stands for a Secret Network address, which cannot take {chain}."),
                format!("Pay it on scrt, or ask for a {chain} address or an invoice."),
            ));
        }
        self.gate.ensure_not_frozen()?;
        let holder = self.holder_of(&name).await.map(String::from);
        let digest = self.keys.digest(name.to_string().as_bytes())?;
        let key = order.idempotency_key.as_ref().map(|key| self.keys.digest(key.as_bytes()));
        let (key, asked, found) = (key.transpose()?, order.clone(), holder.clone().ok());
        let check = move |commit: &mut Commit| earlier_payment(commit, digest, &asked, key, found);
        if let Some(first) = self.gate.commit_async(check).await? {
            return Ok(Gated::Done(first));
        }
        order.transfer.to = holder?;
        self.send(rail, order).await
    }

    async fn holder_of(&self, name: &Name) -> Result<Address> {
        self.wallets.scrt()?.resolve(name).await?.ok_or_else(|| {
            let hint = "Check its spelling, or ask for a plain address.";
            Error::not_found(format!("Nobody has registered {name}."), hint)
        })
    }
}

/// A payment that `by_name` repeats and that the gate would not recognise, because the name has
/// moved or did not resolve. If there is none, this notes where the name points now.
fn earlier_payment(
    commit: &mut Commit,
    digest: String,
    Order { transfer: by_name, approval_id, .. }: &Order,
    key: Option<String>,
    holder: Option<String>,
) -> Result<Option<Receipt>> {
    let (path, now) = (commit.dir().file(FILE), commit.now());
    let repair = "Check the last day's payments to names, then delete the file.";
    let PaidNames { mut uses } = files::read_json(&path, repair)?.unwrap_or_default();
    let ledger = &*commit.ledger()?;
    let is_fresh = |used: &Use| !used.at.surely_passed(SETTLING_MS, now);
    uses.retain(|used| is_fresh(used) || ledger.payments().any(|p| p.transfer.to == used.address));

    let is_former = |used: &&Use| used.name == digest && Some(&used.address) != holder.as_ref();
    let former: Vec<_> = uses.iter().filter(is_former).collect();
    let alike = |payment: &Payment| {
        let paid_to = |used: &&Use| Transfer { to: used.address.clone(), ..by_name.clone() };
        former.iter().any(|used| payment.transfer == paid_to(used))
    };
    let repeated = commit.repeat_at_former_address(key, *approval_id, holder.is_some(), alike)?;
    if let Some(first) = repeated.as_ref().and_then(Payment::receipt) {
        let moved = holder.map(|holder| {
            format!(
                "This payment went where the name pointed then. It now points to {holder}, which \
                 was not paid. To pay that too, give it as `to`."
            )
        });
        return Ok(Some(Receipt { duplicate: true, note: moved.or(first.note.clone()), ..first }));
    }
    let Some(address) = holder else { return Ok(None) };
    if let Some(used) = former.into_iter().find(|used| is_fresh(used)) {
        return Err(Error::unavailable(
            format!("{} has just moved from {} to {address}.", by_name.to, used.address),
            "This call paid nothing. Check sovr_payment_history and ask the payee, then give \
             the right address as `to`, or wait 10 minutes.",
        ));
    }
    uses.retain(|used| (&used.name, &used.address) != (&digest, &address));
    uses.push(Use { name: digest, address, at: now });
    files::write_json(&path, &PaidNames { uses }).map(|()| None)
}
