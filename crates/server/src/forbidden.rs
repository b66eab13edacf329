//! What code in this crate cannot do. Each case is two examples that differ in one line: the first
//! compiles, and the second fails with the given error.

macro_rules! cases {
    ($($name:ident($given:literal): $allowed:literal, $code:ident $forbidden:literal;)*) => {$(
        #[doc = concat!("```no_run\n", cases!(@ $given, $allowed), "```")]
        #[doc = concat!("```compile_fail,", stringify!($code), "\n", cases!(@ $given, $forbidden), "```")]
        mod $name {}
    )*};
    (@ $given:literal, $line:literal) => {
        concat!("async fn route(", $given, ") -> sovr_core::Result<()> {\n", $line, "\nOk(())\n}\n")
    };
}

cases! {
    // The vault is inside the broker, and stays there.
    reaching_the_vault("broker: sovr_agent::broker::Broker"):
        "broker.resume(\"abs_token\").await?;",
        E0616 "broker.vault.open().await?;";

    // Even a route that was handed the vault would lack the owner's authority.
    revealing("vault: sovr_agent::VaultHandle"):
        "vault.open().await?.item(\"key\")?;",
        E0599 "vault.open().await?.reveal(&[\"key\"])?;";
    granting("vault: sovr_agent::VaultHandle"):
        "vault.open().await?.grants()?;",
        E0599 "vault.open().await?.grant(&[])?;";

    approving("session: sovr_agent::Session, pending: sovr_agent::Pending"):
        "session.forms().open(pending).await?;",
        E0616 "session.forms().0.commit(|commit| commit.grant_approval(commit.approvals()?.remove(0), \"form\"))?;";
    opening_the_form_of_another_request("mut pending: sovr_agent::Pending, other: sovr_core::Id"):
        "pending.required();",
        E0616 "pending.id = other;";

    unfreezing("session: sovr_agent::Session"):
        "session.profile().await?;",
        E0624 "session.dir().remove(\"FREEZE.json\")?;";
    writing_a_policy("store: sovr_agent::api_key_store::ApiKeyStore"):
        "store.identity(None)?;",
        E0616 "store.0.find(None)?.write_text(\"sovr-policy.yaml\", \"\")?;";

    getting_keys("session: sovr_agent::Session"):
        "session.profile().await?;",
        E0616 "session.keys.clone();";
    getting_a_passphrase("custody: sovr_agent::Custody"):
        "custody.to_string();",
        E0599 "custody.passphrase(&sovr_core::Scope::Home)?;";

    naming_the_home(""): "use sovr_agent::Agent;", E0432 "use sovr_home::Home;";
    naming_the_gate(""): "use sovr_agent::Agent;", E0432 "use sovr_gate::Gate;";
    naming_the_vault(""): "use sovr_agent::Agent;", E0432 "use sovr_secrets::OwnerVault;";
}
