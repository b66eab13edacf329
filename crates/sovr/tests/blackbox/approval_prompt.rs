//! The owner sees exactly what will be signed, and cannot be flooded.

use sovr_testkit::{Form, MODERN};

use crate::world::{
    LARGE, PAYEE, POLICY, SEND, SMALL, World, assert_mentions, payment, request_approval, text,
    with,
};

#[test]
fn the_form_shows_what_the_owner_needs_to_decide() {
    let world = World::new(POLICY);
    let mut client = world.client_with_forms(MODERN);
    let stranger = client.ask(SEND, payment(LARGE)).message;
    for fact in ["regtest", PAYEE, "NEW", "0.0006 BTC", "0.002 BTC"] {
        assert_mentions(&stranger, fact);
    }
    client.call(SEND, payment(SMALL)).ok();
    world.node.mine();

    let form = client.ask(SEND, payment("0.0007"));
    assert_mentions(&form.message, "0.0019 BTC");
    assert!(!form.message.contains("NEW"));
    let paid = client.answer(&form, Form::accept(true)).ok();
    assert_mentions(&form.message, text(&paid["fee"]));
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
