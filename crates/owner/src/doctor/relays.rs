//! The check of the relays.

use sovr_home::Home;
use sovr_messaging::RelaySettings;

use super::Finding;

pub async fn examine(home: &Home) -> Vec<Finding> {
    const CHECK: &str = "relay";
    let settings = match RelaySettings::load(home) {
        Ok(settings) => settings,
        Err(error) => return vec![Finding::problem(CHECK, error)],
    };
    let probes = settings.probe().await.into_iter().map(|(relay, outcome)| match outcome {
        Ok(()) => Finding::ok(CHECK, format!("{relay} can be reached.")),
        Err(error) => {
            Finding::problem(CHECK, error).advise("Check SOVR_RELAY_URL, and that the relay runs.")
        }
    });
    probes.chain(settings.warnings().into_iter().map(|it| Finding::warning(CHECK, it))).collect()
}
