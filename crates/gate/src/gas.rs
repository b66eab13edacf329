//! Gas as an action. Writing to a chain is spending, so it has a daily budget in the home's ledger.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Amount, Code, Error, Result, Unit};
use sovr_home::Cancellation;
use sovr_keys::{PublicKey, SigningKey};

use crate::approval::Approval;
use crate::audit::Event;
use crate::ledger::{GasUse, Ledger, Step};
use crate::policy::Verdict;
use crate::{
    Action, Broadcast, BroadcastPermit, Commit, Gate, Permit, Principal, Signed, Unconditional,
};

/// What gas may cost in a day, and the unit in which the ledger counts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GasBudget {
    pub daily: Amount,
    pub unit: Unit,
}

/// Who asked for a write. The owner's commands have neither field, nor has a caller without a key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GasCaller {
    pub identity: Option<Address>,
    /// The name of its API key or agent.
    pub key: Option<String>,
}

/// Permission to sign one transaction, given once the ledger and the log have it.
pub type GasPermit = Permit<Gas>;

pub struct Gas(GasUse);

/// The private key that the owner has set for paying gas. Only a [`GasPermit`] signs with it.
pub struct GasKey(SigningKey);

struct SpendGas<'a> {
    caller: &'a GasCaller,
    wanted: Vec<GasUse>,
    budget: GasBudget,
}

impl Gate {
    /// Permits all of them, in order, or none. `sign` runs under the locks of the caller and of this
    /// gate, so a freeze of either comes before the signatures or after they are stored. It blocks.
    pub fn spend_gas<T>(
        &self,
        caller: &GasCaller,
        wanted: Vec<GasUse>,
        budget: GasBudget,
        sign: impl FnOnce(Vec<GasPermit>) -> Result<T>,
    ) -> Result<T> {
        let (who, action) = (self.gas_principal(caller), SpendGas { caller, wanted, budget });
        let spend = || self.commit(|commit| sign(commit.admit(&who, action)?.permit()?.split()));
        match who.identity() {
            Some(identity) if !identity.path().is_dir() => Err(Error::new(
                Code::Frozen,
                format!("{} is no longer in this home.", identity.scope()),
                "Nothing more is signed for it.",
            )),
            Some(identity) => Self::new(identity.clone()).commit(|_| spend()),
            None => spend(),
        }
    }

    /// Fails if this gate or the caller's is frozen, or the call is cancelled.
    pub fn ensure_may_spend_gas(&self, caller: &GasCaller) -> Result<()> {
        self.gas_principal(caller).ensure_not_frozen().and_then(|()| Cancellation::ensure_wanted())
    }

    /// Bytes that were signed under a [`GasPermit`] stay in their outbox while this gate is frozen.
    pub async fn permit_gas_broadcast(&self, signed: Signed) -> Result<BroadcastPermit<GasUse>> {
        let (who, permitted) = (self.principal(), Broadcast::new(signed));
        let action = Unconditional { permitted, event: None, is_cancellable: false };
        self.commit_async(move |commit| commit.admit(&who, action)?.permit()).await
    }

    /// For a transaction that a client has signed, and pays for, with the key of `from`. The log
    /// calls it `action`.
    pub async fn permit_client_broadcast(
        &self,
        action: &'static str,
        caller: GasCaller,
        from: String,
        signed: Signed,
    ) -> Result<BroadcastPermit<GasUse>> {
        let event = Event::new(action).with("txHash", signed.txid.as_str());
        let (who, event) = (self.gas_principal(&caller), Some(event.with("from", from)));
        let action =
            Unconditional { permitted: Broadcast::new(signed), event, is_cancellable: true };
        self.commit_async(move |commit| commit.admit(&who, action)?.permit()).await
    }

    fn gas_principal(&self, caller: &GasCaller) -> Principal {
        Principal::in_home(self.dir().home(), caller.identity.as_ref())
    }
}

impl Action for SpendGas<'_> {
    type Permitted = Vec<Gas>;
    type First = Infallible;

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let now = commit.now;
        Ledger::create_if_never_used(commit.dir(), now)?;
        let spent = commit.ledger()?.gas_spent(now);
        let asked: Amount = self.wanted.iter().map(|gas| gas.fee).sum();
        if spent.plus(asked) <= self.budget.daily {
            return Ok(Verdict::Allow);
        }
        let [asked, spent, budget] =
            [asked, spent, self.budget.daily].map(|it| self.budget.unit.label(it));
        Ok(Verdict::deny(Error::new(
            Code::PolicyDenied,
            format!(
                "This write may cost {asked} in gas, and {spent} of the daily gas budget of {budget} \
                 is used."
            ),
            "Room comes back 24 hours after each write. \
             The owner can raise the setting write.daily_gas_budget.",
        )))
    }

    fn denial_event(&self) -> Option<Event> {
        Some(self.caller.event("gas.denied"))
    }

    fn events(&self) -> Result<Vec<Event>> {
        let event = |gas: &GasUse| {
            let event = self.caller.event("gas.permitted").with("chainId", gas.chain_id);
            let event = event.with("from", gas.from.as_str()).with("nonce", gas.nonce);
            event.with("fee", self.budget.unit.label(gas.fee))
        };
        Ok(self.wanted.iter().map(event).collect())
    }

    fn reserve(self, commit: &mut Commit, _: Option<Approval>) -> Result<Vec<Gas>> {
        let (now, ledger) = (commit.now, commit.ledger()?);
        let reserve =
            |gas: GasUse| ledger.append(now, Step::Gas { gas: gas.clone() }).map(|()| Gas(gas));
        self.wanted.into_iter().map(reserve).collect()
    }
}

impl GasCaller {
    fn event(&self, action: &'static str) -> Event {
        let identity = self.identity.as_ref().map(Address::as_str);
        Event::new(action).with("identity", identity).with("key", self.key.clone())
    }
}

impl GasPermit {
    pub fn covers(&self) -> &GasUse {
        &(**self).0
    }

    /// Signs the hash that it covers, as [`SigningKey::sign_recoverable`] does.
    pub fn sign(self, key: &GasKey) -> Result<[u8; 65]> {
        let hash = hex::FromHex::from_hex(self.covers().signing_hash.trim_start_matches("0x"));
        Ok(key.0.sign_recoverable(hash.map_err(Error::internal)?))
    }
}

impl GasKey {
    pub fn from_hex(text: &str) -> Option<Self> {
        SigningKey::from_hex(text).map(Self)
    }

    pub fn public_key(&self) -> PublicKey {
        self.0.public_key()
    }
}

#[cfg(test)]
mod tests {
    use sovr_core::DAY_MS;
    use sovr_home::Home;

    use super::*;
    use crate::ledger::LEDGER_FILE;

    /// With a gate of its own each time, as another process would have.
    fn ask(home: &Home, fees: &[u128], (wall, mono): (i64, i64)) -> Result<usize, Code> {
        let gas = |fee: &u128| GasUse {
            chain_id: 1,
            from: "0x01".to_owned(),
            nonce: 0,
            signing_hash: "0x02".to_owned(),
            fee: Amount(*fee),
        };
        let budget = GasBudget { daily: Amount(10), unit: Unit::new("GAS", 0) };
        let permits = Gate::new(home.dir()).commit(|commit| {
            (commit.now.wall, commit.now.mono, commit.now.boot) = (wall, mono, 1);
            let (caller, wanted) = (&GasCaller::default(), fees.iter().map(gas).collect());
            let action = SpendGas { caller, wanted, budget };
            commit.admit(&Principal::in_home(home, None), action)?.permit()
        });
        permits.map(|permits| permits.len()).map_err(|error| error.code)
    }

    #[test]
    fn gas_stops_at_the_budget_until_a_day_has_surely_passed() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path());
        assert_eq!(ask(&home, &[3, 4], (0, 0)), Ok(2));
        assert_eq!(ask(&home, &[2, 2], (0, 0)), Err(Code::PolicyDenied));
        assert_eq!(ask(&home, &[3], (9, 9)), Ok(1));
        assert_eq!(ask(&home, &[1], (2 * DAY_MS, 9)), Err(Code::PolicyDenied));
        assert_eq!(ask(&home, &[8], (DAY_MS, DAY_MS)), Err(Code::PolicyDenied));
        assert_eq!(ask(&home, &[7], (DAY_MS, DAY_MS)), Ok(1));
    }

    #[test]
    fn neither_a_lost_ledger_nor_a_freeze_permits_gas() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path());
        assert_eq!(ask(&home, &[1], (0, 0)), Ok(1));
        std::fs::remove_file(home.dir().file(LEDGER_FILE)).unwrap();
        assert_eq!(ask(&home, &[1], (0, 0)), Err(Code::Corrupt));
        Gate::new(home.dir()).freeze("").unwrap();
        assert_eq!(ask(&home, &[1], (0, 0)), Err(Code::Frozen));
    }
}
