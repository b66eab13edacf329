//! Long output and long lists come in pages that a client passes on whole.

use super::*;
use crate::support::secrets::{assert_nowhere, remote_agent, remote_client};

const RESULT_BYTES: usize = 12_000;

/// Follows `nextCursor` to the end.
fn pages(client: &mut Client, tool: &str, call: &Value) -> Vec<Value> {
    let mut all = vec![client.call(tool, call.clone()).ok()];
    while let Some(cursor) = all.last().unwrap().get("nextCursor").cloned() {
        all.push(client.call(tool, with(call.clone(), "cursor", cursor)).ok());
    }
    for page in &all {
        assert!(page.to_string().len() <= RESULT_BYTES, "{} bytes", page.to_string().len());
    }
    all
}

fn rows(pages: &[Value], name: &str) -> Vec<Value> {
    pages.iter().flat_map(|page| page[name].as_array().unwrap().clone()).collect()
}

#[test]
fn long_output_comes_in_pages_from_one_run() {
    let owner = home();
    let (agent, _server) = brokered(&owner);
    revoke(&owner);
    agent.init("near");
    let script = r#"echo >> "$0.runs"; seq -f '"é%g' 12000; echo "$TOKEN"; seq 3000 >&2"#;
    let stdout = String::from_iter((1..=12_000).map(|n| format!("\"é{n}\n"))) + "[REDACTED]\n";
    let stderr = String::from_iter((1..=3000).map(|n| format!("{n}\n")));
    for (who, home) in [("alice", &owner), ("far", &agent)] {
        let (call, mut client) = (grant_script(&owner, script, &["--to", who]), home.mcp().start());
        let all = pages(&mut client, USE, &call);
        for (name, whole) in [("stdout", &stdout), ("stderr", &stderr)] {
            assert!(*whole == String::from_iter(all.iter().map(|page| text(&page[name]))));
            assert!(text(&all[0][name]).len() > 3000 && all[0]["outputBytes"][name] == whole.len());
        }
        assert!(all[0]["truncated"] == true && all.last().unwrap()["truncated"] == false);
        let at_once = client.call(USE, with(call.clone(), "maxBytes", 1 << 20)).ok();
        assert!(at_once["stdout"] == stdout && at_once["truncated"] == false);
        client.call(USE, with(call.clone(), "cursor", "0.0.0")).refused("NOT_FOUND");
        client.call(USE, with(call.clone(), "maxBytes", 2 << 20)).refused("VALIDATION_ERROR");

        home.ok(&["freeze", "@home"]);
        client.call(USE, with(call, "cursor", all[0]["nextCursor"].clone())).refused("FROZEN");
        home.ok(&["unfreeze", "@home"]);
    }
    assert_eq!(fs::read_to_string(owner.scratch("script.runs")).unwrap().len(), 4);
}

#[test]
fn long_lists_come_in_pages_that_skip_nothing() {
    let owner = home();
    let (agent, _server) = brokered(&owner);
    revoke(&owner);
    let env = String::from_iter((0..150).map(|n| format!("KEY_{n}=value-{n}\n")));
    fs::write(owner.scratch(".env"), env).unwrap();
    owner.ok(&["secret", "import", ".env"]);
    let long = "word ".repeat(2600);
    for (who, home) in [("alice", &owner), ("far", &agent)] {
        grant(&owner, "default", &["--to", who, "--whole-profile", "--run", "/bin/echo {word}"]);
        grant(&owner, "api", &["--to", who, "--run", &format!("/bin/true '{long}'")]);
        let mut client = home.mcp().start();
        for _ in 0..5 {
            client.call(USE, run("echo", &[&long[..1000]])).ok();
        }
        client.call(USE, run("true", &[&long])).ok();
        let refusal = client.call(USE, run("cat", &[&long])).refused("PERMISSION_DENIED");
        assert!(refusal.to_string().len() <= RESULT_BYTES);

        for (tool, name, limit) in [("list_items", "items", 200), ("get_audit", "entries", 100)] {
            let paged = pages(&mut client, tool, &json!({}));
            let whole = client.call(tool, json!({ "limit": limit })).ok();
            let ids = |pages| Vec::from_iter(rows(pages, name).iter().map(|row| row["id"].clone()));
            let whole = [whole];
            assert!(ids(&paged).len() > 10 && ids(&paged) == ids(&whole), "{tool}");
            let is_shortened = paged.iter().any(|page| page["truncated"] == true);
            assert_eq!(is_shortened, rows(&paged, name) != rows(&whole, name));
            client.call(tool, json!({ "cursor": "nothing" })).refused("VALIDATION_ERROR");
        }
        let first = client.call("list_items", json!({})).ok();
        let fields = Vec::from_iter(first["items"][0].as_object().unwrap().keys());
        assert_eq!(fields, ["id", "label", "profileId", "grants"]);
        assert_eq!(first["total"], 151);
    }
}

#[test]
fn with_a_database_any_replica_has_the_rest_of_a_keypair_agents_output() {
    let (home, elsewhere) = (home(), empty_home());
    let (agent, other) = (remote_agent(&home, "far"), remote_agent(&home, "other"));
    let call = grant_script(&home, "seq 900000 903000", &["--to", "far"]);
    let mut replicas = vec![home.serve(&[])];
    replicas.extend(home.environment().contains_key("SOVR_DATABASE_URL").then(|| home.serve(&[])));
    let bridge = |agent, replica: &Served| {
        let url = format!("http://{}", replica.address);
        remote_client(&elsewhere, agent, replica).args(&["--connect", &url]).start()
    };
    let first = bridge(&agent, &replicas[0]).call(USE, call.clone()).ok();
    let (next, last) =
        (with(call, "cursor", first["nextCursor"].clone()), replicas.last().unwrap());
    let mut shown = text(&first["stdout"]).to_owned();
    shown += text(
        &bridge(&agent, last).call(USE, with(next.clone(), "maxBytes", 1 << 20)).ok()["stdout"],
    );
    assert!(shown == String::from_iter((900_000..=903_000).map(|n| format!("{n}\n"))));
    bridge(&other, last).call(USE, next).refused("NOT_FOUND");
    assert_nowhere(&home, "902999", &[]);
}
