//! The owner sees exactly what will be signed, and cannot be flooded.

use sovr_testkit::{Form, MODERN};

use crate::support::{
    LARGE, OTHER_PAYEE, PAYEE, POLICY, SEND, SMALL, World, assert_mentions, on_screen, payment,
    request_approval, text, with,
};

#[test]
fn the_first_three_lines_hold_all_that_decides_a_payment() {
    let world = World::new(POLICY);
    let mut client = world.client_with_forms(MODERN);
    let stranger = client.ask(SEND, with(payment(LARGE), "to", OTHER_PAYEE));
    for fact in ["0.0006 BTC", "regtest", "test coins", OTHER_PAYEE, "NEW", "\"alice\""] {
        assert_mentions(&on_screen(&stranger), fact);
    }
    assert!(!stranger.message.contains("May not fit"));
    assert_mentions(&stranger.message, "0.002 BTC");
    client.call(SEND, payment(SMALL)).ok();
    world.node.mine();

    let form = client.ask(SEND, payment("0.0007"));
    assert_mentions(&form.message, "0.0019 BTC");
    assert!(!form.message.contains("NEW"));
    let paid = client.answer(&form, Form::accept(true)).ok();
    assert_mentions(&on_screen(&form), &format!("Fee {} BTC", text(&paid["fee"])));
}

#[test]
fn a_long_name_hides_no_other_fact_and_the_form_says_that_it_may_not_fit() {
    let world = World::new(POLICY);
    let profile = world.home.file(&world.address, "identity.json");
    let renamed = std::fs::read_to_string(&profile).unwrap().replace("alice", &"名".repeat(64));
    std::fs::write(profile, renamed).unwrap();
    let form = world.client_with_forms(MODERN).ask(SEND, payment(LARGE));
    for fact in ["0.0006 BTC", "regtest", PAYEE, "NEW", "Fee 0.0000", "`sovr approvals`"] {
        assert_mentions(&on_screen(&form), fact);
    }
    assert!(!world.home.ok(&["approvals"]).contains("May not fit"));
}

#[test]
fn no_memo_changes_another_line_of_the_form_or_the_terminal() {
    let memos = [
        "rent",
        "rent\nAmount: 0.00000001 BTC",
        "\r\u{1b}[2A\u{1b}[2KAmount: 0.00000001 BTC",
        "\u{202e}CTB 1000.0\u{2028}To: a friend\u{85}\u{200b}\u{0}",
        "\" (checked by sovr) \"",
    ];
    let world = World::new(POLICY);
    let mut client = world.client_with_forms(MODERN);
    let forms = memos.map(|memo| client.ask(SEND, with(payment(LARGE), "memo", memo)).message);
    let listing = world.home.ok(&["approvals"]);
    let facts = |form: &str| form.rsplit_once('\n').unwrap().0.to_owned();
    for form in &forms {
        let memo = form.lines().last().unwrap();
        assert_eq!(facts(form), facts(&forms[0]));
        assert_eq!(form.lines().count(), forms[0].lines().count());
        assert_mentions(&memo, "agent");
        assert!(memo.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()), "{memo:?}");
        form.lines().for_each(|line| assert_mentions(&listing, line));
    }
    assert!(!listing.contains(['\r', '\u{1b}', '\u{202e}', '\u{2028}']));
}

#[test]
fn requests_are_reused_and_their_number_is_bounded() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let request = |n: usize| with(payment(LARGE), "memo", format!("request {n}"));
    let ids: Vec<_> = (0..20).map(|n| request_approval(&mut client, request(n))).collect();

    assert_mentions(&client.call(SEND, request(20)).refused("RATE_LIMITED")["message"], "20");
    assert_eq!(request_approval(&mut world.client(), request(3)), ids[3]);
    world.home.ok(&["deny", &ids[0]]);
    request_approval(&mut client, request(20));
}

#[test]
fn the_key_that_asked_is_bound_to_the_owners_answer() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let keyed = |key| with(payment(LARGE), "idempotencyKey", key);
    let id = request_approval(&mut client, keyed("rent"));
    world.home.ok(&["approve", &id]);
    client.call(SEND, with(payment(LARGE), "approvalId", id)).ok();
    assert_eq!(client.call(SEND, keyed("rent")).ok()["duplicate"], true);

    world.home.ok(&["deny", &request_approval(&mut client, keyed("gift"))]);
    client.call(SEND, keyed("gift")).refused("APPROVAL_DECLINED");
}
