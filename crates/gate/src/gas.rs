//! The gate for gas. Writing to a chain is spending, so it meets the freeze, a daily budget in the
//! ledger, and the log.

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Amount, Code, Error, Result, Unit};
use sovr_home::Cancellation;

use crate::audit::Event;
use crate::ledger::{Ledger, Step};
use crate::{Commit, Gate};

/// Gas is counted in gwei.
pub const GLM: Unit = Unit { ticker: "GLM", decimals: 9 };

/// One exact transaction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GasUse {
    pub chain_id: u64,
    pub from: String,
    pub nonce: u64,
    pub signing_hash: String,
    /// The most that it can cost. All of it counts, since only a node could say that it cost less.
    pub fee: Amount,
}

/// Who asked for a write. The owner's commands have neither field, nor has a caller without a key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GasCaller {
    pub identity: Option<Address>,
    /// The name of its API key or agent.
    pub key: Option<String>,
}

/// Permission to sign one transaction. Only the gate makes one, after the ledger and the log have
/// it, and it cannot be copied.
#[must_use]
pub struct GasPermit(GasUse);

impl Gate {
    /// Permits all of them, in order, or none. `sign` runs under the locks of the caller and of this
    /// gate, so a freeze of either comes before the signatures or after they are stored. It blocks.
    pub fn spend_gas<T>(
        &self,
        caller: &GasCaller,
        wanted: Vec<GasUse>,
        budget: Amount,
        sign: impl FnOnce(Vec<GasPermit>) -> Result<T>,
    ) -> Result<T> {
        let spend = || self.commit(|commit| sign(commit.permit_gas(caller, wanted, budget)?));
        match self.gate_of(caller) {
            Some(theirs) if !theirs.dir().path().is_dir() => Err(Error::new(
                Code::Frozen,
                format!("{} is no longer in this home.", theirs.dir().address()),
                "Nothing more is signed for it.",
            )),
            Some(theirs) => theirs.commit(|_| spend()),
            None => spend(),
        }
    }

    /// Fails if this gate or the caller's is frozen, or the call is cancelled.
    pub fn ensure_may_spend_gas(&self, caller: &GasCaller) -> Result<()> {
        self.ensure_not_frozen()?;
        self.gate_of(caller).map_or(Ok(()), |theirs| theirs.ensure_not_frozen())?;
        Cancellation::ensure_wanted()
    }

    fn gate_of(&self, caller: &GasCaller) -> Option<Self> {
        caller.identity.as_ref().map(|address| Self::new(self.dir().home().identity(address)))
    }
}

impl Commit<'_> {
    fn permit_gas(
        &mut self,
        caller: &GasCaller,
        wanted: Vec<GasUse>,
        budget: Amount,
    ) -> Result<Vec<GasPermit>> {
        Gate::new(self.dir().clone()).ensure_may_spend_gas(caller)?;
        let now = self.now;
        Ledger::create_if_never_used(self.dir(), now)?;
        let spent = self.ledger()?.gas_spent(now);
        let asked: Amount = wanted.iter().map(|gas| gas.fee).sum();
        if spent.plus(asked) > budget {
            let denial = Error::new(
                Code::PolicyDenied,
                format!(
                    "This write may cost {} in gas, and {} of the daily gas budget of {} is used.",
                    GLM.label(asked),
                    GLM.label(spent),
                    GLM.label(budget)
                ),
                "Room comes back 24 hours after each write. \
                 The owner can raise the setting write.daily_gas_budget.",
            );
            self.audit(caller.event("gas.denied").because(&denial))?;
            return Err(denial);
        }
        let permit = |gas: GasUse| {
            let event = caller.event("gas.permitted").with("chainId", gas.chain_id);
            let event = event.with("from", gas.from.as_str()).with("nonce", gas.nonce);
            self.audit(event.with("fee", GLM.label(gas.fee)))?;
            self.ledger()?.append(now, Step::Gas { gas: gas.clone() })?;
            Ok(GasPermit(gas))
        };
        wanted.into_iter().map(permit).collect()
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
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use sovr_core::DAY_MS;
    use sovr_home::Home;

    use super::*;
    use crate::ledger::LEDGER_FILE;

    /// With a gate of its own each time, as another process would have.
    fn ask(home: &Home, fees: &[u64], (wall, mono): (i64, i64)) -> Result<usize, Code> {
        let gas = |fee: &u64| GasUse {
            chain_id: 1,
            from: "0x01".to_owned(),
            nonce: 0,
            signing_hash: "0x02".to_owned(),
            fee: Amount(*fee),
        };
        let permits = Gate::new(home.commons()).commit(|commit| {
            (commit.now.wall, commit.now.mono, commit.now.boot) = (wall, mono, 1);
            commit.permit_gas(&GasCaller::default(), fees.iter().map(gas).collect(), Amount(10))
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
        std::fs::remove_file(home.commons().file(LEDGER_FILE)).unwrap();
        assert_eq!(ask(&home, &[1], (0, 0)), Err(Code::Corrupt));
        Gate::new(home.commons()).freeze("").unwrap();
        assert_eq!(ask(&home, &[1], (0, 0)), Err(Code::Frozen));
    }
}
