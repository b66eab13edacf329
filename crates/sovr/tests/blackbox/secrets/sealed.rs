//! What an agent sends with a secret is on no disk in the clear, and the owner reads it all the same.

use serde_json::{Value, json};
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{Client, Form, Outcome, PASSPHRASE, Ran, TestHome};

use crate::support::console::Browser;
use crate::support::owner::{OWNER_PASSPHRASE, by_owner, owner};
use crate::support::secrets::{MARK, PARTS, assert_nowhere, remote_agent, remote_client};
use crate::support::terminal::Terminal;
use crate::support::{assert_mentions, edit_json, empty_home, eventually, id_in, text, with};

const FETCH: &str = "sovr_fetch";

/// A vault whose secret is granted to alice for `/open`, and with `--ask` for `/ask`.
struct Fixture {
    home: TestHome,
    site: EchoServer,
    client: Client,
    address: String,
}

impl Fixture {
    fn new() -> Self {
        let (mut home, site) = (empty_home(), EchoServer::start());
        home.set_env("SOVR_TEST_OWNER_WAIT_MS", "1");
        let address = home.init("alice");
        let notices = json!({ "approval": { "notify_url": site.url("/notices") } });
        home.write_policy(&address, &notices.to_string());
        Ran::of(home.command("sovr").args(["secret", "add", "api"]), "planted-secret-value");
        home.ok(&["secret", "grant", "api", "--url", &site.url("/open")]);
        home.ok(&["secret", "grant", "api", "--url", &site.url("/ask"), "--ask"]);
        let client = home.mcp().env("SOVR_LOG", "trace").start();
        Self { home, site, client, address }
    }

    fn request(&self, path: &str) -> Value {
        json!({
            "url": self.site.url(&format!("{path}{}#{MARK}f", PARTS[0])),
            "method": "POST",
            "headers": { "X-Team": PARTS[1] },
            "body": PARTS[2],
        })
    }

    fn ask(&mut self) -> String {
        let request = self.request("/ask/echo");
        id_in(&self.client.call(FETCH, request).refused("APPROVAL_REQUIRED"))
    }

    fn use_approval(&mut self, id: &str) -> Outcome {
        let request = with(self.request("/ask/echo"), "approvalId", id);
        self.client.call(FETCH, request)
    }

    /// Only the server, which has the vault open, can still read without being given a passphrase.
    fn leave_to_a_human(&mut self) {
        self.client.call("list_items", json!({})).ok();
        self.home.set_env("SOVR_NEW_PASSPHRASE", PASSPHRASE);
        owner(&self.home, &["passwd", "@home", "--custody", "human"]);
        self.home.unset_env("SOVR_PASSPHRASE");
    }

    fn edit_record(&self, id: &str, edit: impl FnOnce(&mut Value)) {
        edit_json(&self.home.file(&self.address, &format!("pending-approvals/{id}.json")), edit);
    }
}

#[track_caller]
fn assert_whole(shown: &impl ToString) {
    PARTS.iter().for_each(|part| assert_mentions(shown, part));
}

#[test]
fn no_way_of_fetching_writes_a_query_header_or_body() {
    let mut fixture = Fixture::new();
    let keyed = with(fixture.request("/open/echo"), "idempotencyKey", format!("{MARK}k"));
    let with_login = text(&keyed["url"]).replace("://", &format!("://{MARK}u:{MARK}p@"));
    for (request, refusal) in [
        (keyed.clone(), None),
        (keyed.clone(), None),
        (with(keyed.clone(), "body", MARK), Some("IDEMPOTENCY_CONFLICT")),
        (with(keyed, "url", with_login), Some("INVALID_INPUT")),
        (fixture.request("/denied"), Some("POLICY_DENIED")),
        (fixture.request("/open/hang-up"), Some("UNAVAILABLE")),
    ] {
        let outcome = fixture.client.call(FETCH, request);
        refusal.map_or_else(
            || assert!(!outcome.is_error),
            |code| assert_mentions(&outcome.body, code),
        );
    }
    let denied = fixture.ask();
    assert_eq!(fixture.ask(), denied);
    assert_whole(&fixture.home.ok(&["approvals"]));
    assert_whole(&fixture.home.json(&["approvals"])["approvals"][0]["secret"]);
    assert_nowhere(&fixture.home, MARK, &[fixture.home.ok(&["deny", &denied])]);

    let id = fixture.ask();
    let mut approve = fixture.home.command("sovr-mcp-approve");
    assert_whole(&Ran::of(approve.args(["--id", &id, "--approve"]), "").stdout);
    let other =
        with(fixture.request("/ask/echo"), "url", fixture.site.url("/ask/echo?token=other"));
    fixture.client.call(FETCH, with(other, "approvalId", id.as_str())).refused("APPROVAL_INVALID");
    fixture.use_approval(&id).ok();

    // This form is for a record that another server made.
    fixture.ask();
    let mut with_forms = fixture.home.mcp().forms().start();
    let form = with_forms.ask(FETCH, fixture.request("/ask/echo"));
    assert_whole(&form.message);
    with_forms.answer(&form, Form::accept(true)).ok();

    let notices = || fixture.site.seen().into_iter().filter(|seen| seen.uri == "/notices");
    eventually("every notice is in", || notices().count() == 3);
    let mut written = Vec::from_iter(notices().map(|it| format!("{:?} {}", it.headers, it.body)));
    written.push(fixture.client.call("get_audit", json!({})).ok().to_string());
    for whose in ["alice", "@home"] {
        written.push(fixture.home.ok(&["audit", whose]));
        assert_mentions(written.last().unwrap(), "/open/echo?…");
        assert_mentions(&fixture.home.ok(&["audit", whose, "--unseal"]), PARTS[0]);
        fixture.home.ok(&["audit", "verify", whose]);
    }
    written.push(fixture.client.close().stderr);
    assert_nowhere(&fixture.home, MARK, &written);
}

#[test]
fn no_command_writes_its_arguments_or_purpose() {
    let Fixture { home, mut client, .. } = Fixture::new();
    home.ok(&["secret", "grant", "api", "--run", "/bin/echo {word}", "--ask"]);
    home.ok(&["secret", "grant", "api", "--run", "/usr/bin/test -e {file} -o -e {other}"]);
    let (word, purpose) = (format!("{MARK}w"), format!("{MARK} is why"));
    let run = |command: &str, args: Value| json!({ "itemId": "api", "command": command, "args": args, "purpose": purpose });
    for denied in [
        run("/bin/echo", json!([format!("-{word}")])),
        run("/bin/ls", json!([word])),
        run(&format!("KEY={word} curl"), json!([])),
    ] {
        client.call("use_secret", denied).refused("PERMISSION_DENIED");
    }
    let echo = run("/bin/echo", json!([word]));
    let id = id_in(&client.call("use_secret", echo.clone()).refused("APPROVAL_REQUIRED"));
    let shown = home.ok(&["approve", &id]);
    assert!(shown.contains(&format!("/bin/echo {word}")) && shown.contains(&purpose), "{shown}");
    let approved = with(echo, "approvalId", id);
    client
        .call("use_secret", with(approved.clone(), "args", json!(["x"])))
        .refused("APPROVAL_INVALID");
    client.call("use_secret", approved).ok();

    let mount = json!({ "itemId": "api", "purpose": purpose });
    let id = id_in(&client.call("mount_secret", mount.clone()).refused("APPROVAL_REQUIRED"));
    assert_mentions(&home.ok(&["approve", &id]), &purpose);
    let mount = client.call("mount_secret", with(mount, "approvalId", id)).ok();
    let test = run("/usr/bin/test", json!(["-e", mount["mountId"], "-o", "-e", word]));
    assert_eq!(client.call("use_secret", test).ok()["exitCode"], 0);
    assert_mentions(&client.call("get_audit", json!({})).ok(), &purpose);
    assert_mentions(&home.ok(&["audit", "alice", "--unseal"]), &format!("/bin/echo {word}"));
    assert_nowhere(&home, MARK, &[client.close().stderr]);
}

#[test]
fn neither_end_of_a_broker_writes_them_and_any_replica_shows_them() {
    let fixture = Fixture::new();
    let (home, mut elsewhere) = (&fixture.home, empty_home());
    elsewhere.set_env("SOVR_LOG", "trace");
    let (agent, served) = (remote_agent(home, "far"), home.serve(&[]));
    home.ok(&[
        "secret",
        "grant",
        "api",
        "--to",
        "far",
        "--url",
        &fixture.site.url("/ask"),
        "--ask",
    ]);
    home.ok(&["secret", "grant", "api", "--to", "far", "--any-command"]);
    let mut client = remote_client(&elsewhere, &agent, &served).start();
    client.call(FETCH, fixture.request("/denied")).refused("POLICY_DENIED");
    let request = with(fixture.request("/ask/echo"), "idempotencyKey", MARK);
    let id = id_in(&client.call(FETCH, request.clone()).refused("APPROVAL_REQUIRED"));
    assert_nowhere(home, MARK, &[]);

    let mut replica = TestHome::new(env!("CARGO_BIN_EXE_sovr"));
    let database = home.environment().remove("SOVR_DATABASE_URL");
    database.iter().for_each(|url| replica.set_env("SOVR_DATABASE_URL", url));
    assert_whole(&if database.is_some() { &replica } else { home }.ok(&["approve", &id]));
    client.call(FETCH, with(request, "approvalId", id)).ok();
    let run = json!({ "itemId": "api", "command": "/bin/echo", "args": [MARK], "purpose": MARK });
    client.call("use_secret", run).ok();
    assert_nowhere(home, MARK, &[]);
    assert_nowhere(&elsewhere, MARK, &[client.close().stderr]);
}

#[test]
fn without_the_passphrase_it_can_be_denied_but_not_approved_unseen() {
    let mut fixture = Fixture::new();
    fixture.leave_to_a_human();
    let id = fixture.ask();
    let listed = fixture.home.ok(&["approvals"]);
    assert!(listed.contains("/ask/echo?…") && !listed.contains(MARK), "{listed}");
    assert_mentions(&listed, "in a terminal");
    assert_eq!(fixture.home.json(&["approvals"])["approvals"][0]["sealed"], true);
    let refused = fixture.home.run(&["approve", &id]);
    assert_eq!(refused.code, Some(1));
    assert_mentions(&refused.stderr, "in a terminal, or set SOVR_PASSPHRASE");
    fixture.use_approval(&id).refused("APPROVAL_REQUIRED");
    fixture.home.ok(&["deny", &id]);

    let plain = json!({ "url": fixture.site.url("/ask/echo") });
    let id = id_in(&fixture.client.call(FETCH, plain).refused("APPROVAL_REQUIRED"));
    fixture.home.ok(&["approve", &id]);
    fixture.ask();
    fixture.home.ok(&["freeze", "--all"]);
}

#[test]
fn at_a_terminal_one_passphrase_opens_it_and_the_answer_comes_after() {
    for (question, passphrase) in
        [("Passphrase of @home", PASSPHRASE), ("Owner's passphrase", OWNER_PASSPHRASE)]
    {
        let mut fixture = Fixture::new();
        if passphrase == OWNER_PASSPHRASE {
            owner(&fixture.home, &["owner", "init"]);
        }
        fixture.leave_to_a_human();
        let id = fixture.ask();
        let mut terminal = Terminal::run(&fixture.home, &["approvals"]);
        terminal.answer(question, passphrase);
        assert_whole(&terminal.finish(0));
        for (answer, code) in [("", 1), ("y", 0)] {
            fixture.use_approval(&id).refused("APPROVAL_REQUIRED");
            let mut terminal = Terminal::run(&fixture.home, &["approve", &id]);
            terminal.answer(question, passphrase);
            terminal.answer("Approve it?", answer);
            assert_whole(&terminal.finish(code).split("Approve it?").next().unwrap());
        }
        fixture.use_approval(&id).ok();
        assert_nowhere(&fixture.home, MARK, &[]);
    }
}

#[test]
fn a_typed_passphrase_approves_nothing_unseen_wherever_the_streams_lead() {
    let mut fixture = Fixture::new();
    fixture.leave_to_a_human();
    let id = fixture.ask();
    for (rest, answer, code) in
        [("</dev/null", "", 1), (">/dev/null", "n", 1), ("--json </dev/null", "y", 0)]
    {
        fixture.use_approval(&id).refused("APPROVAL_REQUIRED");
        let mut terminal =
            Terminal::run_line(&fixture.home, &format!(r#""$0" approve {id} {rest}"#));
        terminal.answer("Passphrase of @home", PASSPHRASE);
        terminal.answer("Approve it?", answer);
        assert_whole(&terminal.finish(code).split("Approve it?").next().unwrap());
    }
    fixture.use_approval(&id).ok();
}

#[test]
fn the_console_opens_it_by_custody_by_the_login_or_by_a_passphrase_typed_there() {
    for opened_by in ["custody", "login", "passphrase"] {
        let mut fixture = Fixture::new();
        if opened_by == "login" {
            owner(&fixture.home, &["owner", "init"]);
        }
        if opened_by != "custody" {
            fixture.leave_to_a_human();
        }
        let id = fixture.ask();
        let mut browser = Browser::on(&fixture.home, &[]);
        assert_eq!(browser.log_in(OWNER_PASSPHRASE), 200);
        if opened_by == "passphrase" {
            let page = browser.client.get("/parts/pending").text;
            assert!(!page.contains(MARK) && !page.contains("/do/approve"), "{page}");
            assert!(page.contains("/do/deny") && page.contains("/do/unlock"), "{page}");
            let refused = browser.act("approve", &browser.approval(&id));
            assert_mentions(&refused.text, "cannot be approved unseen");
            browser
                .act("unlock", &format!("agent=@home&passphrase={}", PASSPHRASE.replace(' ', "+")));
        }
        for page in ["/", "/parts/pending", "/agents/alice"] {
            assert_whole(&browser.client.get(page).text);
        }
        browser.act("approve", &browser.approval(&id));
        fixture.use_approval(&id).ok();
        assert_nowhere(&fixture.home, MARK, &[browser.client.get("/agents/alice").text]);
    }
}

#[test]
fn the_owner_cannot_be_shown_one_request_and_sign_another() {
    let mut fixture = Fixture::new();
    owner(&fixture.home, &["owner", "init"]);
    fixture.leave_to_a_human();
    let harmless = with(fixture.request("/ask/echo"), "body", "harmless");
    let harmless = id_in(&fixture.client.call(FETCH, harmless).refused("APPROVAL_REQUIRED"));
    let (id, mut copied) = (fixture.ask(), Value::Null);
    fixture.edit_record(&harmless, |record| copied = record.clone());

    let mut own = Value::Null;
    fixture.edit_record(&id, |record| {
        own = record["secret"]["sealed"].clone();
        record["forOwner"] = copied["forOwner"].clone();
    });
    let refused = by_owner(&fixture.home, &["approve", &id]);
    assert!(refused.code == Some(1) && refused.stderr.contains("changed"), "{refused:?}");

    fixture
        .edit_record(&id, |record| record["secret"]["sealed"] = copied["secret"]["sealed"].take());
    assert_mentions(&owner(&fixture.home, &["approve", &id]), "harmless");
    fixture.use_approval(&id).refused("APPROVAL_INVALID");
    fixture.edit_record(&id, |record| record["secret"]["sealed"] = own);
    fixture.use_approval(&id).refused("APPROVAL_REQUIRED");
}

#[test]
fn a_request_that_an_earlier_release_recorded_in_the_clear_is_still_that_request() {
    let mut fixture = Fixture::new();
    let id = fixture.ask();
    let whole = fixture.home.json(&["approvals"])["approvals"][0]["secret"].take();
    fixture.edit_record(&id, |record| record["secret"] = whole);
    assert_eq!(fixture.ask(), id);
    fixture.home.unset_env("SOVR_PASSPHRASE");
    assert_whole(&fixture.home.ok(&["approve", &id]));
    fixture.use_approval(&id).ok();
}
