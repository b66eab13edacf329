//! What every chain must do, and what is particular to each. A chain joins the shared suite with a
//! `StandIn` in `support/chains` and a line at the end of this file.

mod balances;
mod bitcoin_nodes;
mod ending;
mod evm;
mod fees;
mod history;
mod limits;
mod monero_wallet;
mod offline;
mod once;
mod owners;
mod registry;
mod secret_network;

macro_rules! suite {
    ($chain:ident, $stand_in:ty; $($module:ident::$test:ident),*) => {
        suite!($chain, $stand_in:
            once::a_kill_at_any_step_then_a_retry_pays_once,
            once::a_failed_write_is_an_error_only_while_nothing_has_been_signed,
            once::a_lost_or_false_reply_never_leads_to_a_second_payment,
            once::one_key_pays_once_in_parallel_and_across_restarts,
            limits::fifty_parallel_sends_from_two_processes_stop_at_the_cap,
            limits::each_cap_holds_to_one_base_unit,
            limits::each_fee_cap_holds_to_one_base_unit,
            limits::bad_input_is_named_and_logged_before_any_request,
            ending::a_call_that_is_cancelled_before_its_commit_signs_nothing,
            ending::an_evicted_payment_is_sent_again_and_followed_until_it_is_final,
            ending::a_payment_that_a_lower_cap_holds_back_is_stuck_for_all_to_see,
            ending::an_invoice_is_paid_once_by_hand_and_by_its_tool_in_either_order,
            ending::an_invoice_that_is_paid_by_hand_in_parts_or_rounded_up_is_not_paid_again,
            owners::the_owner_pays_outside_the_caps_and_through_a_freeze,
            owners::the_owner_empties_the_wallet_once,
            $($module::$test,)*
            balances::a_down_or_lying_node_gives_an_error_and_never_a_zero_balance,
            balances::an_invoice_is_paid_once_and_settles_only_itself
        );
    };
    ($chain:ident, $stand_in:ty: $($module:ident::$test:ident),+) => {
        mod $chain {
            $(#[test]
            fn $test() {
                super::$module::$test::<$stand_in>();
            })+
        }
    };
}

/// For chains with a market in fees.
macro_rules! suite_with_fees {
    ($chain:ident, $stand_in:ty; $($module:ident::$test:ident),*) => {
        suite!($chain, $stand_in;
            $($module::$test,)*
            ending::a_payment_whose_block_is_undone_is_sent_again,
            owners::the_owner_ends_a_refused_payment_and_the_wallet_goes_on,
            fees::a_payment_that_fees_overtake_is_replaced_and_counts_once,
            fees::a_later_payment_clears_the_way_or_is_refused_with_the_cause,
            fees::no_fee_is_raised_past_a_cap_or_an_approval_but_by_the_owner,
            fees::a_freeze_stops_every_new_version_but_a_cancellation,
            fees::an_old_version_that_is_mined_after_a_kill_is_the_payment
        );
    };
}

suite_with_fees!(btc, sovr_testkit::MockEsplora;);
suite_with_fees!(usdc, sovr_testkit::MockEvm;
    ending::a_payment_that_the_node_has_pruned_is_never_paid_again
);
suite!(scrt, sovr_testkit::MockLcd;
    ending::a_payment_that_the_node_has_pruned_is_never_paid_again
);
suite!(xmr, crate::support::chains::monero::WalletRpcs<true>;
    ending::a_payment_whose_block_is_undone_is_sent_again,
    owners::the_owner_ends_a_refused_payment_and_the_wallet_goes_on
);
suite!(toy, sovr_testkit::MockToy;);
