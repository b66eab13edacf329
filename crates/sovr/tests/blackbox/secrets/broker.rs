//! The broker in `sovr serve`: keypair agents, the operator's routes, and what a grant hands out.

use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use serde_json::{Value, json};
use sovr_secrets::AgentKey;
use sovr_testkit::{HttpClient, HttpReply, Served, TestHome};

use crate::support::{STATUS, assert_mentions, await_and_resume, empty_home, pause_at, text, with};

const SECRET: &str = "planted-4f9c1e7b-broker";
const MINUTE: i64 = 60_000;

struct Broker {
    served: Served,
    operator: HttpClient,
    home: TestHome,
}

struct Agent {
    id: String,
    key: AgentKey,
}

impl Broker {
    fn start() -> Self {
        Self::on(empty_home())
    }

    fn on(home: TestHome) -> Self {
        let key = home.key("ops", "operator", &[]);
        let served = home.serve(&[]);
        Self { operator: served.with_key(&key), served, home }
    }

    fn agent(&self, kind: &str) -> Agent {
        let key = AgentKey::generate().unwrap();
        let new = json!({ "name": "bot", "kind": kind, "publicKey": key.public() });
        let id = text(&ok(self.operator.post("/v1/agents", new))["agent"]["id"]).to_owned();
        Agent { id, key }
    }

    fn item(&self, label: &str) -> String {
        let payload = json!({ "label": label, "fields": { "value": SECRET, "other": "second" } });
        let new = json!({ "storageMode": "server_managed", "payload": payload });
        text(&ok(self.operator.post("/v1/items", new))["id"]).to_owned()
    }

    fn grant(&self, agent: &Agent, item: &str, capability: &str) -> String {
        let new = json!({ "agentId": agent.id, "itemId": item, "capabilities": [capability] });
        text(&ok(self.operator.post("/v1/permissions", new))["permissions"][0]["id"]).to_owned()
    }

    /// One that the owner makes, with `--public-key`.
    fn owners_agent(&self, more: &[&str]) -> Agent {
        let (key, file) = (AgentKey::generate().unwrap(), tempfile::NamedTempFile::new().unwrap());
        fs::write(&file, key.public().to_json()).unwrap();
        let add = ["agent", "add", "bot", "--public-key", file.path().to_str().unwrap()];
        Agent { id: text(&self.home.json(&[&add, more].concat())["agentId"]).to_owned(), key }
    }

    /// Newest first.
    fn logged(&self, event: &str) -> Vec<Value> {
        let page = ok(self.operator.get(&format!("/v1/audit?eventType={event}&limit=100")));
        page["entries"].as_array().unwrap().clone()
    }

    fn pass(&self, ms: i64) {
        self.home.shift_clocks(ms, ms);
    }
}

impl Agent {
    fn proof(&self, served: &Served) -> Value {
        let mut proof = ok(self.challenge(served));
        proof["signature"] = self.key.sign(text(&proof["challenge"])).into();
        proof
    }

    fn challenge(&self, served: &Served) -> HttpReply {
        served.client().post(&format!("/v1/agents/{}/sessions/challenge", self.id), "")
    }

    fn exchange(&self, served: &Served, proof: &Value) -> HttpReply {
        served.client().post(&format!("/v1/agents/{}/sessions/exchange", self.id), proof)
    }

    fn token(&self, served: &Served) -> String {
        text(&ok(self.exchange(served, &self.proof(served)))["session"]["token"]).to_owned()
    }

    fn client(&self, served: &Served) -> HttpClient {
        served.with_key(&self.token(served))
    }
}

#[track_caller]
fn ok(reply: HttpReply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}

#[track_caller]
fn refused(reply: HttpReply, status: u16, code: &str) -> Value {
    assert!(reply.status == status && reply.json()["code"] == code, "expected {code}: {reply:?}");
    assert!(!reply.text.contains(SECRET));
    reply.json()
}

#[test]
fn a_bootstrap_token_enrols_once_and_within_ten_minutes() {
    let broker = Broker::start();
    let new = json!({ "name": "bot", "kind": "remote", "issueBootstrapToken": true });
    let made = ok(broker.operator.post("/v1/agents", new));
    let agent =
        Agent { id: text(&made["agent"]["id"]).to_owned(), key: AgentKey::generate().unwrap() };
    let enrol = |issued: &Value, key: &str| {
        let body = json!({ "bootstrapToken": issued["bootstrapToken"], "publicKey": key });
        broker.served.client().post("/v1/agents/enroll", body)
    };
    let public = agent.key.public().to_json();
    refused(agent.challenge(&broker.served), 403, "ENROLLMENT_REQUIRED");
    broker.pass(10 * MINUTE);
    refused(enrol(&made, &public), 403, "BOOTSTRAP_TOKEN_EXPIRED");

    let issue = || ok(broker.operator.post(&format!("/v1/agents/{}/bootstrap", agent.id), ""));
    let (first, second) = (issue(), issue());
    assert_mentions(
        &refused(enrol(&first, &agent.key.to_json()), 400, "VALIDATION_ERROR"),
        "private key",
    );
    assert_eq!(ok(enrol(&first, &public))["agent"]["publicKeyConfigured"], true);
    refused(enrol(&first, &public), 403, "INVALID_BOOTSTRAP_TOKEN");
    refused(enrol(&second, &public), 403, "AGENT_ALREADY_ENROLLED");

    let session = agent.token(&broker.served);
    for (token, prefix) in [(text(&first["bootstrapToken"]), "abe_"), (&session, "abs_")] {
        assert!(token.starts_with(prefix) && token.len() == 47, "{token}");
        for (path, bytes) in broker.home.files() {
            assert!(!String::from_utf8_lossy(&bytes).contains(&token[4..]), "{path:?}");
        }
    }
    for event in ["agent.create", "agent.enroll", "agent.session_issue"] {
        assert_eq!(broker.logged(event).len(), 1, "{event}");
    }
}

#[test]
fn a_replayed_expired_or_foreign_challenge_and_a_bad_signature_are_refused() {
    let broker = Broker::start();
    let (served, agent, other) = (&broker.served, broker.agent("remote"), broker.agent("remote"));
    let signed_by = |signer: &Agent, proof: &Value| {
        with(proof.clone(), "signature", signer.key.sign(text(&proof["challenge"])))
    };
    let (proof, late) = (agent.proof(served), agent.proof(served));
    refused(agent.exchange(served, &signed_by(&other, &proof)), 403, "PERMISSION_DENIED");
    refused(other.exchange(served, &signed_by(&other, &proof)), 403, "AGENT_CHALLENGE_NOT_FOUND");
    ok(agent.exchange(served, &proof));
    refused(agent.exchange(served, &proof), 403, "AGENT_CHALLENGE_NOT_FOUND");
    broker.pass(MINUTE);
    refused(agent.exchange(served, &late), 403, "AGENT_CHALLENGE_EXPIRED");
    let freshened = with(late, "challengeId", agent.proof(served)["challengeId"].clone());
    refused(agent.exchange(served, &freshened), 403, "AGENT_CHALLENGE_NOT_FOUND");

    let logged = broker.logged("agent.session_reject");
    let reasons: Vec<_> = logged.iter().rev().map(|entry| text(&entry["meta"]["reason"])).collect();
    let invalid = "invalid_challenge";
    assert_eq!(reasons, ["invalid_signature", invalid, invalid, "challenge_expired", invalid]);
}

#[test]
fn a_challenge_yields_one_session_across_two_servers() {
    let broker = Broker::start();
    let (agent, second) = (broker.agent("remote"), broker.home.serve(&[]));
    let proof = agent.proof(&broker.served);
    let won = thread::scope(|scope| {
        let (agent, proof) = (&agent, &proof);
        let race = |served| scope.spawn(move || agent.exchange(served, proof).status);
        let racers = [&broker.served, &second].repeat(6).into_iter().map(race).collect::<Vec<_>>();
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .filter(|status| *status == 200)
            .count()
    });
    assert_eq!(won, 1);
}

#[test]
fn many_challenges_store_nothing_and_crowd_nobody_out() {
    let broker = Broker::start();
    let (served, agent) = (&broker.served, broker.agent("remote"));
    let (early, before) = (agent.proof(served), broker.home.files());
    let unsigned: Vec<_> =
        (0..100).map(|_| with(ok(agent.challenge(served)), "signature", "")).collect();
    let mut after = broker.home.files();
    // SQLite's readers leave their marks in this one.
    after.retain(|path, bytes| before.get(path) != Some(bytes) && !path.ends_with("vault.db-shm"));
    assert!(after.is_empty(), "{:?}", after.keys());
    for proof in &unsigned[..30] {
        refused(agent.exchange(served, proof), 403, "PERMISSION_DENIED");
    }
    assert_eq!(broker.logged("agent.session_reject").len(), 10);
    ok(agent.exchange(served, &early));
}

#[test]
fn a_session_ends_by_revocation_by_time_and_with_its_agent() {
    let broker = Broker::start();
    let (served, agent, other) = (&broker.served, broker.agent("remote"), broker.agent("remote"));
    let list = |token: &str| served.with_key(token).get("/v1/items");
    let revoke = |by: &HttpClient, token: &str| {
        ok(by.send("DELETE", &format!("/v1/agents/sessions/{token}"), ""))
    };
    let [first, second, third] = [(); 3].map(|()| agent.token(served));
    revoke(&broker.operator, &first);
    revoke(&served.with_key(&second), &second);
    revoke(&other.client(served), &third);
    refused(list(&first), 401, "UNAUTHORIZED");
    refused(list(&second), 401, "UNAUTHORIZED");
    assert_eq!(broker.logged("agent.session_revoke").len(), 2);
    ok(list(&third));
    broker.pass(15 * MINUTE);
    assert_mentions(&refused(list(&third), 401, "UNAUTHORIZED"), "expired");

    let (fresh, proof) = (agent.token(served), agent.proof(served));
    broker.grant(&agent, &broker.item("api"), "read");
    broker.home.ok(&["agent", "rm", &agent.id]);
    refused(list(&fresh), 401, "UNAUTHORIZED");
    refused(agent.exchange(served, &proof), 403, "AGENT_REVOKED");
    refused(agent.challenge(served), 404, "AGENT_NOT_FOUND");
    assert_eq!(ok(broker.operator.get("/v1/permissions"))["permissions"], json!([]));
}

#[test]
fn only_the_operator_scope_manages_and_only_a_session_has_access() {
    let broker = Broker::start();
    let (served, agent, item) = (&broker.served, broker.agent("local_cli"), broker.item("api"));
    let admin = served.with_key(&broker.home.key("root", "admin", &[]));
    let wish = json!({ "agentId": agent.id, "itemId": item, "capabilities": ["read"] });
    for client in [&admin, &agent.client(served)] {
        refused(client.post("/v1/permissions", &wish), 403, "FORBIDDEN");
        refused(client.get("/v1/agents"), 403, "FORBIDDEN");
    }
    refused(admin.get("/v1/audit"), 403, "FORBIDDEN");
    refused(served.client().get("/v1/items"), 401, "UNAUTHORIZED");
    refused(broker.operator.post(&format!("/v1/access/{item}/read"), ""), 401, "UNAUTHORIZED");
    assert_eq!(broker.operator.get("/v1/collections").status, 403);
    assert_eq!(agent.client(served).get("/v1/collections").status, 403);
    assert_eq!(broker.home.run(&["agent", "add", "boss", "--scopes", "operator"]).code, Some(1));
}

#[test]
fn a_stolen_agent_key_yields_no_value_under_url_and_run_grants() {
    let broker = Broker::start();
    let (agent, item) = (broker.agent("local_mcp"), broker.item("api"));
    let url = format!("http://{}/healthz", broker.served.address);
    broker.home.ok(&["secret", "grant", "api", "--to", "bot", "--url", &url]);
    let print = ["--run", "/usr/bin/printenv TOKEN", "--env", "TOKEN"];
    broker.home.ok(&[&["secret", "grant", "api", "--to", "bot"], &print[..]].concat());
    let client = agent.client(&broker.served);
    let access = |route: &str, body| client.post(&format!("/v1/access/{item}/{route}"), body);

    assert_eq!(ok(client.post("/v1/access/fetch", json!({ "url": url })))["status"], 200);
    let ran = ok(access("run", json!({ "command": "/usr/bin/printenv", "args": ["TOKEN"] })));
    assert!(ran["outputLineCount"]["stdout"] == 1 && !ran.to_string().contains(SECRET), "{ran}");
    for event in ["access.fetch", "access.mount_env"] {
        assert_eq!(broker.logged(event)[0]["surface"], "api");
    }
    refused(access("mount", json!({})), 403, "PERMISSION_DENIED");
    broker.home.ok(&["secret", "grant", "api", "--to", "bot", "--run", "/usr/bin/wc -c {file}"]);
    let mount = ok(access("mount", json!({})));
    let mount = format!("/v1/access/mounts/{}", text(&mount["mountId"]));
    refused(client.post(&format!("{mount}/redeem"), ""), 404, "MOUNT_NOT_FOUND");
    ok(client.send("DELETE", &mount, ""));
    refused(access("read", json!({})), 403, "PERMISSION_DENIED");
    for delivery in [json!({ "delivery": "env" }), json!({ "delivery": "file" })] {
        refused(
            client.post("/v1/profiles/default/access/use", &delivery),
            403,
            "PERMISSION_DENIED",
        );
        refused(access("use", delivery), 403, "PERMISSION_DENIED");
    }

    broker.grant(&agent, &item, "use");
    refused(access("run", json!({ "command": "/bin/true" })), 403, "INVALID_CAPABILITY");
    let shell = json!({ "itemId": item, "command": "/bin/true" });
    client.call("use_secret", shell).refused("INVALID_CAPABILITY");
    assert_eq!(broker.logged("access.mount_env")[0]["surface"], "mcp");
    let granted = ok(broker.operator.get("/v1/permissions"))["permissions"].clone();
    assert_eq!([text(&granted[0]["grantedBy"]), text(&granted[1]["grantedBy"])], ["ops", "owner"]);
}

#[test]
fn a_handle_is_redeemed_once_by_its_agent_while_the_grant_stands() {
    let broker = Broker::start();
    let (agent, item) = (broker.agent("local_cli"), broker.item("api"));
    let grant = broker.grant(&agent, &item, "mount_env");
    let (client, other) =
        (agent.client(&broker.served), broker.agent("local_cli").client(&broker.served));
    let reserve = || {
        let body = json!({ "delivery": "env", "field": "value" });
        let handle = ok(client.post(&format!("/v1/access/{item}/use"), body));
        format!("/v1/access/mounts/{}/redeem", text(&handle["mountId"]))
    };
    let (first, late) = (reserve(), reserve());
    refused(other.post(&first, ""), 404, "MOUNT_NOT_FOUND");
    assert_eq!(ok(client.post(&first, ""))["payload"]["fields"], json!({ "value": SECRET }));
    refused(client.post(&first, ""), 404, "MOUNT_NOT_FOUND");
    assert_eq!(broker.logged("access.mount_env").len(), 2);
    broker.pass(5 * MINUTE);
    refused(client.post(&late, ""), 404, "MOUNT_NOT_FOUND");
    refused(client.post(&format!("/v1/access/{item}/read"), ""), 403, "PERMISSION_DENIED");

    let orphan = reserve();
    ok(broker.operator.send("DELETE", &format!("/v1/permissions/{grant}"), ""));
    refused(client.post(&orphan, ""), 403, "PERMISSION_DENIED");
    let refusals = broker.logged("access.redeem");
    assert!(refusals.len() == 4 && refusals.iter().all(|entry| entry["result"] == "denied"));
    assert_eq!(refusals[0]["itemId"], item);
    assert_eq!(ok(other.get("/v1/audit?eventType=access.mount_env"))["entries"], json!([]));
}

#[test]
fn read_hands_out_plaintext_or_a_sealed_item_and_a_freeze_stops_it() {
    let broker = Broker::start();
    let sealed = json!({ "storageMode": "zero_knowledge", "label": "zk", "encryptedItemKey": "a2V5", "ciphertext": "Ym94" });
    ok(broker.operator.post("/v1/items", sealed));
    broker.item("api");
    let [local, remote] = ["local_cli", "remote"].map(|kind| {
        let agent = broker.agent(kind);
        for (item, capability) in [("api", "read"), ("api", "use"), ("zk", "read")] {
            broker.grant(&agent, item, capability);
        }
        agent.client(&broker.served)
    });
    assert_eq!(ok(remote.post("/v1/access/api/read", ""))["payload"]["fields"]["value"], SECRET);
    assert_eq!(ok(local.post("/v1/access/zk/read", ""))["ciphertext"], "Ym94");
    assert_eq!(
        (broker.logged("access.reveal").len(), broker.logged("access.ciphertext").len()),
        (1, 1)
    );
    refused(remote.post("/v1/access/zk/read", ""), 403, "INVALID_CAPABILITY");
    refused(
        remote.post("/v1/access/api/use", json!({ "delivery": "env" })),
        403,
        "INVALID_CAPABILITY",
    );
    broker.home.ok(&["freeze", "--all"]);
    refused(local.post("/v1/access/api/read", ""), 403, "FROZEN");
}

#[test]
fn a_grant_that_asks_needs_the_owner_each_time() {
    let broker = Broker::start();
    let (agent, item) = (broker.agent("remote"), broker.item("api"));
    let new = json!({ "agentId": agent.id, "itemId": item, "capabilities": ["read"], "ask": true });
    ok(broker.operator.post("/v1/permissions", new));
    let client = agent.client(&broker.served);
    let asked = refused(client.post("/v1/access/api/read", ""), 403, "APPROVAL_REQUIRED");
    broker.home.ok(&["approve", text(&asked["meta"]["approvalId"])]);
    let named = json!({ "approvalId": asked["meta"]["approvalId"] });
    assert_mentions(&ok(client.post("/v1/access/api/read", &named)), SECRET);
    assert_eq!(client.post("/v1/access/api/read", &named).status, 403);
}

#[test]
fn the_operator_pages_and_updates_items_and_never_sees_a_value() {
    let broker = Broker::start();
    let (operator, ids) = (&broker.operator, ["a", "b", "c"].map(|label| broker.item(label)));
    let first = ok(operator.get("/v1/items?limit=2"));
    let rest = ok(operator.get(&format!("/v1/items?cursor={}", text(&first["nextCursor"]))));
    assert_eq!(
        (text(&first["items"][0]["id"]), text(&rest["items"][0]["id"])),
        (&*ids[2], &*ids[0])
    );
    assert!(rest["nextCursor"].is_null() && !first.to_string().contains(SECRET));
    refused(operator.get("/v1/items?limit=101"), 400, "VALIDATION_ERROR");
    refused(
        operator.post("/v1/items", json!({ "payload": { "fields": SECRET } })),
        400,
        "VALIDATION_ERROR",
    );

    let path = format!("/v1/items/{}", ids[0]);
    let update =
        json!({ "data": { "payload": { "fields": { "value": "new" } }, "contentVersion": 1 } });
    assert_eq!(ok(operator.send("PATCH", &path, &update.to_string()))["contentVersion"], 2);
    refused(operator.send("PATCH", &path, &update.to_string()), 409, "STALE_VERSION");
    ok(operator.send("DELETE", &path, ""));
    refused(operator.get(&path), 404, "ITEM_NOT_FOUND");
}

#[test]
fn agent_add_makes_a_private_key_whose_session_has_its_scopes_at_mcp() {
    let home = empty_home();
    let (address, served) = (home.init("alice"), home.serve(&[]));
    ok(served.client().get("/v1/collections"));
    let add = |args: &[&str]| {
        let added = home.json(&[&["agent", "add"], args].concat());
        let path = text(&added["config"]["mcpServers"]["sovr"]["env"]["ABADGE_PRIVATE_KEY_PATH"]);
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
        let key = AgentKey::parse(&fs::read_to_string(path).unwrap()).unwrap();
        Agent { id: text(&added["agentId"]).to_owned(), key }.client(&served)
    };
    let (wide, plain) = (add(&["wide", "--scopes", "identity"]), add(&["plain"]));
    assert_eq!(served.client().get("/v1/collections").status, 401);
    assert_eq!(wide.call(STATUS, json!({})).ok()["address"], address);
    assert!(wide.call("sovr_wallet_addresses", json!({})).is_error);
    assert!(plain.call(STATUS, json!({})).is_error);
    assert_eq!(plain.call("list_items", json!({})).ok()["items"], json!([]));

    home.ok(&["agent", "rm", "wide"]);
    assert_eq!(wide.rpc("tools/list", json!({})).status, 401);
    assert_mentions(&home.ok(&["agent", "list"]), "revoked");
}

#[test]
fn an_agent_added_by_public_key_redeems_nothing_while_its_identity_is_frozen() {
    let broker = Broker::start();
    broker.home.init("alice");
    let (item, agent) = (broker.item("api"), broker.owners_agent(&["--identity", "alice"]));
    assert!(
        !broker.home.files().keys().any(|path| path.ends_with(format!("{}.ed25519.jwk", agent.id)))
    );
    broker.grant(&agent, &item, "use");
    let client = agent.client(&broker.served);
    let handle = ok(client.post("/v1/access/api/use", json!({ "delivery": "env" })));
    let redeem = format!("/v1/access/mounts/{}/redeem", text(&handle["mountId"]));
    broker.home.ok(&["freeze", "alice"]);
    refused(client.post(&redeem, ""), 403, "FROZEN");
    broker.home.ok(&["unfreeze", "alice"]);
    assert_mentions(&ok(client.post(&redeem, "")), SECRET);
}

#[test]
fn the_operator_cannot_bootstrap_an_agent_that_the_owner_made() {
    let broker = Broker::start();
    let namesake = broker.served.with_key(&broker.home.key("owner", "operator", &[]));
    let added = broker.home.json(&["agent", "add", "bot", "--bootstrap"]);
    let path = format!("/v1/agents/{}/bootstrap", text(&added["agentId"]));
    for operator in [&broker.operator, &namesake] {
        refused(operator.post(&path, ""), 403, "FORBIDDEN");
    }
}

#[test]
fn a_session_revoked_while_it_waits_for_the_owner_does_not_act() {
    let mut home = empty_home();
    let paused = pause_at(&mut home, "approval.waiting");
    let broker = Broker::on(home);
    let (agent, _) = (broker.agent("remote"), broker.item("api"));
    let url = format!("http://{}/healthz", broker.served.address);
    broker.home.ok(&["secret", "grant", "api", "--to", "bot", "--url", &url, "--ask"]);
    let token = agent.token(&broker.served);
    let fetch = |body| broker.served.with_key(&token).post("/v1/access/fetch", body);
    let asked = refused(fetch(json!({ "url": url })), 403, "APPROVAL_REQUIRED");
    let id = text(&asked["meta"]["approvalId"]);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| fetch(json!({ "url": url, "approvalId": id })));
        await_and_resume(&paused);
        ok(broker.operator.send("DELETE", &format!("/v1/agents/sessions/{token}"), ""));
        broker.home.ok(&["approve", id]);
        refused(waiting.join().unwrap(), 401, "UNAUTHORIZED");
    });
    assert!(broker.logged("access.outcome").is_empty());
}

#[test]
fn a_profile_is_used_whole_or_no_item_is_logged_as_used() {
    let broker = Broker::start();
    let (agent, items) =
        (broker.agent("local_cli"), ["a", "b", "c"].map(|label| broker.item(label)));
    let client = agent.client(&broker.served);
    let use_all = || client.post("/v1/profiles/default/access/use", json!({ "delivery": "env" }));
    broker.grant(&agent, &items[0], "use");
    broker.grant(&agent, &items[2], "use");
    refused(use_all(), 403, "PERMISSION_DENIED");
    let asking =
        json!({ "agentId": agent.id, "itemId": "b", "capabilities": ["use"], "ask": true });
    ok(broker.operator.post("/v1/permissions", asking));
    assert_mentions(&refused(use_all(), 403, "PERMISSION_DENIED"), "one by one");
    let logged = broker.logged("access.mount_env");
    assert_eq!(
        logged.iter().map(|entry| text(&entry["result"])).collect::<Vec<_>>(),
        ["denied"; 2]
    );
    broker.grant(&agent, &items[1], "use");
    assert_eq!(ok(use_all())["items"].as_array().unwrap().len(), 3);
}
