//! Changing the clock adds no room and revives no approval.

use sovr_testkit::esplora::Fault;

use crate::support::{
    LARGE, POLICY, SEND, SMALL, World, approved_payment, budget, payment, request_approval,
};

const DAY_MS: i64 = 86_400_000;

#[test]
fn spending_ages_out_only_when_both_clocks_agree() {
    let world = World::new(POLICY);
    let mut running = world.client();
    running.call(SEND, payment(SMALL)).ok();
    world.node.mine();
    assert_eq!(running.call(SEND, payment(SMALL)).ok()["state"], "confirmed");

    for (wall, monotonic, spent) in [(2, 0, SMALL), (-2, 0, SMALL), (-2, 2, SMALL), (1, 1, "0")] {
        world.home.shift_clocks(wall * DAY_MS, monotonic * DAY_MS);
        for client in [&mut running, &mut world.client()] {
            assert_eq!(budget(client)["spent"], spent, "wall {wall}, monotonic {monotonic}");
        }
    }
}

#[test]
fn an_unconfirmed_payment_counts_past_a_day() {
    let world = World::new(POLICY);
    world.client().call(SEND, payment(SMALL)).ok();
    world.home.shift_clocks(2 * DAY_MS, 2 * DAY_MS);
    assert_eq!(budget(&mut world.client())["spent"], SMALL);
}

#[test]
fn an_approval_expires_on_either_clock_and_stays_expired() {
    for (wall, monotonic) in [(2 * DAY_MS, 0), (-2 * DAY_MS, 16 * 60_000)] {
        let world = World::new(POLICY);
        let mut client = world.client();
        let id = request_approval(&mut client, payment(LARGE));
        world.home.ok(&["approve", &id]);
        world.home.shift_clocks(wall, monotonic);
        client.call(SEND, approved_payment(&id)).refused("APPROVAL_INVALID");
        world.home.shift_clocks(0, 0);
        world.client().call(SEND, approved_payment(&id)).refused("APPROVAL_INVALID");
    }
}

#[test]
fn a_payment_that_was_long_in_doubt_is_not_repeated_hours_later() {
    let world = World::new(POLICY);
    let mut client = world.client();
    world.node.inject(Fault::RejectBroadcast);
    assert_eq!(client.call(SEND, payment(SMALL)).ok()["state"], "unknown");
    world.node.heal();
    for later in [DAY_MS / 4, DAY_MS / 2] {
        world.home.shift_clocks(later, later);
        assert_eq!(client.call(SEND, payment(SMALL)).ok()["duplicate"], true);
    }
    assert_eq!(world.payments(), 1);
}
