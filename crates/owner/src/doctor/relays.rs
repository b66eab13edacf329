//! The check of the relays.

use sovr_home::Home;
use sovr_messaging::{Probe, RelaySettings};

use super::{Finding, records};

const CHECK: &str = "relay";

pub async fn examine(home: &Home) -> Vec<Finding> {
    let mut settings = match RelaySettings::load(home) {
        Ok(settings) => settings,
        Err(error) => return vec![Finding::problem(CHECK, error)],
    };
    // A server uses the relays that the owner signed, even where this terminal names none.
    let dirs = home.identities().unwrap_or_default();
    dirs.iter().flat_map(RelaySettings::of).for_each(|signed| settings.include(signed));

    let identities = || dirs.iter().filter_map(|dir| records::custody(dir).1);
    let probes = settings.probe(identities).await.into_iter().map(|probe| match probe {
        Probe::Works(message) => Finding::ok(CHECK, message),
        Probe::Unproven(error) => Finding::warning(CHECK, error.message).advise(error.hint),
        Probe::Broken(error) => Finding::problem(CHECK, error),
    });
    probes.chain(settings.warnings().into_iter().map(|it| Finding::warning(CHECK, it))).collect()
}
