//! Programs and sites that say only a part of a secret back.

use sovr_testkit::echo::EchoServer;

use super::*;

const KEY_LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";

#[test]
fn a_password_or_key_inside_a_value_is_scrubbed_here_and_at_a_broker() {
    let (owner, site) = (home(), EchoServer::start());
    let (agent, _server) = brokered(&owner);
    let key = format!("-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----\n");
    let account = json!({ "type": "service_account", "keys": [{ "private_key": key }] });
    // The programs print a field, as one that has parsed the value would.
    for (label, value, script, part) in [
        (
            "URL",
            "postgres://app:Zx81%hunter-Qp44@db/shop",
            "cut -d: -f3 | cut -d@ -f1",
            "Zx81%hunter-Qp44",
        ),
        ("JSON", &account.to_string(), r"cut -d'\' -f2 | cut -c2-", KEY_LINE),
    ] {
        add(&owner, label, value);
        let path = owner.scratch(label);
        fs::write(&path, format!("printenv {label} | {script}; echo service_account db")).unwrap();
        let (path, url) = (path.to_str().unwrap(), site.url(&format!("/{label}")));
        for (who, home) in [("alice", &owner), ("far", &agent)] {
            grant(&owner, label, &["--to", who, "--run", &format!("/bin/sh {path}")]);
            grant(&owner, label, &["--to", who, "--url", &url]);
            let mut client = home.mcp().start();
            let ran = client.call(USE, with(run("sh", &[path]), "itemId", label)).ok();
            assert_eq!(ran["stdout"], "[REDACTED]\nservice_account db\n");
            let echo = json!({ "url": format!("{url}/mirror"), "method": "POST", "body": part });
            assert_eq!(client.call("sovr_fetch", echo).ok()["body"], "[REDACTED]");
        }
    }
}
