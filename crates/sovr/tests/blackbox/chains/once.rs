//! One intent is one payment, through crashes, failed writes, lost replies and retries.

use serde_json::json;

use crate::support::chains::{Payer, StandIn, Trouble};
use crate::support::{SEND, eventually, text, with};

/// Every step from the draft to the last write, in order.
const STEPS: [&str; 9] = [
    "send.drafted",
    "audit.payment.authorized",
    "ledger.reserved",
    "send.reserved",
    "ledger.signed",
    "send.stored",
    "send.broadcast",
    "audit.payment.submitted",
    "ledger.submitted",
];
/// From this step on, the signed bytes are on disk.
const FIRST_STORED: usize = 5;

pub fn a_kill_at_any_step_then_a_retry_pays_once<N: StandIn>() {
    for (index, step) in STEPS.iter().enumerate() {
        let alice = Payer::<N>::new();
        let mut doomed = alice.faulty_client(&format!("crash:{step}"));
        let call = doomed.begin(SEND, alice.keyed("rent"));
        assert!(doomed.try_finish(call).is_none(), "{step} was never reached");

        let mut client = alice.client();
        let stored = index >= FIRST_STORED;
        assert_eq!(alice.spent(&mut client), if stored { N::SMALL } else { 0 }, "{step}");
        if stored {
            eventually("recovery sends the stored bytes", || alice.node.payments().len() == 1);
        }
        assert_eq!(client.call(SEND, alice.keyed("rent")).ok()["duplicate"], stored, "{step}");
        assert_eq!(alice.node.paid_to(N::PAYEE), N::SMALL, "{step}");
        assert_eq!(alice.spent(&mut client), N::SMALL, "{step}");
        alice.home.ok(&["audit", "verify"]);
    }
}

pub fn a_failed_write_is_an_error_only_while_nothing_has_been_signed<N: StandIn>() {
    for (index, step) in STEPS.iter().enumerate() {
        let alice = Payer::<N>::new();
        let outcome = alice.faulty_client(&format!("fail:{step}")).call(SEND, alice.keyed("rent"));
        if index >= FIRST_STORED {
            assert_eq!(outcome.ok()["state"], "unknown", "{step}");
        } else {
            outcome.refused("UNAVAILABLE");
            assert_eq!(alice.node.payments().len(), 0, "{step}");
        }
        let retry = alice.client().call(SEND, alice.keyed("rent")).ok();
        assert_eq!(retry["state"], "submitted", "{step}");
        assert_eq!(alice.node.paid_to(N::PAYEE), N::SMALL, "{step}");
    }
}

pub fn a_lost_or_false_reply_never_leads_to_a_second_payment<N: StandIn>() {
    for mishap in [Trouble::LostReply, Trouble::RejectedButKept, Trouble::Rejected] {
        let alice = Payer::<N>::new();
        let mut client = alice.client();
        alice.node.cause(mishap);
        let first = client.call(SEND, alice.keyed("first")).ok();
        assert_eq!(first["state"], "unknown", "{mishap:?}");
        assert_eq!(alice.spent(&mut client), N::SMALL);

        let mut retry = |arguments| {
            let again = client.call(SEND, arguments).ok();
            let same = (&first["txid"], &json!(true));
            assert_eq!((&again["txid"], &again["duplicate"]), same, "{mishap:?}");
            again
        };
        retry(alice.keyed("a key the model made up"));
        retry(alice.payment(N::SMALL));
        alice.node.heal();
        retry(alice.keyed("first"));
        alice.node.confirm();
        assert_eq!(
            retry(alice.keyed("a key the model made up"))["state"],
            "confirmed",
            "{mishap:?}"
        );
        assert_eq!(alice.node.payments(), [text(&first["txid"])], "{mishap:?}");
        assert_eq!(alice.node.paid_to(N::PAYEE), N::SMALL, "{mishap:?}");
    }
}

pub fn one_key_pays_once_in_parallel_and_across_restarts<N: StandIn>() {
    let alice = Payer::<N>::new();
    let mut clients = [alice.client(), alice.client()];
    let calls: Vec<_> = (0..10).map(|n| clients[n % 2].begin(SEND, alice.keyed("rent"))).collect();
    let mut results: Vec<_> =
        calls.into_iter().enumerate().map(|(n, call)| clients[n % 2].finish(call).ok()).collect();
    drop(clients);
    alice.node.confirm();
    alice.home.shift_clocks(23 * 3_600_000, 23 * 3_600_000);
    results.push(alice.client().call(SEND, alice.keyed("rent")).ok());

    assert!(results.iter().all(|result| result["txid"] == results[0]["txid"]));
    assert_eq!(results.iter().filter(|result| result["duplicate"] == false).count(), 1);
    assert_eq!(alice.node.payments().len(), 1);
    let other = with(alice.keyed("rent"), "amount", alice.decimal(2 * N::SMALL));
    alice.client().call(SEND, other).refused("IDEMPOTENCY_CONFLICT");
}
