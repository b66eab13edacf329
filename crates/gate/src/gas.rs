//! The gate for gas. Writing to a chain is spending, so it meets the freeze, a daily budget in the
//! ledger, and the log.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Code, Error, Result, Unit};

use crate::Commit;
use crate::audit::Event;
use crate::ledger::{Ledger, Step};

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

/// Leave to sign one transaction. Only the gate makes one, after the ledger and the log have it,
/// and it cannot be copied.
#[must_use]
pub struct GasPermit(GasUse);

impl Commit<'_> {
    /// Permits all of them, in order, or none.
    pub fn permit_gas(&mut self, wanted: Vec<GasUse>, budget: Amount) -> Result<Vec<GasPermit>> {
        self.ensure_not_frozen()?;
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
            self.audit(Event::new("gas.denied").because(&denial))?;
            return Err(denial);
        }
        let permit = |gas: GasUse| {
            let event = Event::new("gas.permitted").with("chainId", gas.chain_id);
            let event = event.with("from", gas.from.as_str()).with("nonce", gas.nonce);
            self.audit(event.with("fee", GLM.label(gas.fee)))?;
            self.ledger()?.append(now, Step::Gas { gas: gas.clone() })?;
            Ok(GasPermit(gas))
        };
        wanted.into_iter().map(permit).collect()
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
    use crate::Gate;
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
            commit.permit_gas(fees.iter().map(gas).collect(), Amount(10))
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
