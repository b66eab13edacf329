//! What every chain must do. A chain joins with a [`StandIn`] and a line at the end of this file.

mod bitcoin;
mod buying;
mod evm;
mod history;
mod limits;
pub mod monero;
mod once;
mod secret;
pub mod stand_in;
mod trade;

macro_rules! suite {
    ($chain:ident, $stand_in:ty) => {
        suite!($chain, $stand_in:
            once::a_kill_at_any_step_then_a_retry_pays_once,
            once::a_failed_write_is_an_error_only_while_nothing_has_been_signed,
            once::a_lost_or_false_reply_never_leads_to_a_second_payment,
            once::one_key_pays_once_in_parallel_and_across_restarts,
            limits::fifty_parallel_sends_from_two_processes_stop_at_the_cap,
            limits::each_cap_holds_to_one_base_unit,
            limits::each_fee_cap_holds_to_one_base_unit,
            limits::bad_input_is_named_and_logged_before_any_request,
            trade::a_down_or_lying_node_gives_an_error_and_never_a_zero_balance,
            trade::an_invoice_is_paid_once_and_settles_only_itself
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

suite!(btc, sovr_testkit::MockEsplora);
suite!(scrt, sovr_testkit::MockLcd);
suite!(xmr, super::monero::WalletRpcs);
suite!(usdc, sovr_testkit::MockEvm);
