//! What the chain, the shop and the clock do.

use sovr_core::MINUTE_MS;
use sovr_testkit::evm::SellerMode;
use sovr_wallet::{SCRT, USDC};

use super::order::Kind;
use super::run::Run;
use crate::simulation::Node;
use crate::simulation::node::TROUBLES;
use crate::support::chains::Trouble;

const TEMPERS: [SellerMode; 8] = [
    SellerMode::Fair,
    SellerMode::Fair,
    SellerMode::Slow,
    SellerMode::Slow,
    SellerMode::Failing,
    SellerMode::Keeping,
    SellerMode::Greedy,
    SellerMode::Unsettled,
];

impl<N: Node> Run<'_, N> {
    pub fn block_comes(&mut self) {
        let is_final = self.scenario.one_in(4);
        if is_final {
            self.node.finalise()
        } else {
            self.node.confirm()
        }
        self.scenario.note(format!("blocks come, final: {is_final}, with {:?}", self.node.mined()));
        self.maybe_round();
    }

    pub fn node_misbehaves(&mut self) {
        let trouble = self.scenario.rng.choice(TROUBLES).unwrap();
        self.heal();
        self.node.cause(trouble);
        self.is_node_sound = false;
        self.may_hide |= trouble == Trouble::RejectedButKept;
        self.scenario.note(format!("the node has {trouble:?}"));
        self.buyer_pays();
    }

    pub fn heal(&mut self) {
        self.node.heal();
        self.is_node_sound = true;
        self.scenario.note("the node is sound".to_owned());
    }

    pub fn node_evicts(&mut self) {
        self.ensure_one_waits();
        self.evict();
        self.maybe_round();
    }

    pub fn evict(&mut self) {
        let before = self.node.payments().len();
        self.node.evict();
        let evicted = before.saturating_sub(self.node.payments().len());
        self.scenario.add("evictions", evicted);
        self.scenario.note(format!("the node evicts {evicted}"));
    }

    /// Mostly of a block that buyer or seller has seen.
    pub fn node_reorganises(&mut self) {
        self.ensure_one_waits();
        self.node.confirm();
        self.maybe_round();
        self.seller_looks();
        let before = self.node.mined().len();
        self.node.reorganise();
        self.scenario.add("reorganisations", usize::from(self.node.mined().len() < before));
        self.scenario
            .note(format!("a block comes and one is undone, which leaves {:?}", self.node.mined()));
    }

    /// Only blocks that are final are ever pruned.
    pub fn node_prunes(&mut self) {
        self.ensure_one_waits();
        self.node.finalise();
        self.node.prune();
        self.is_node_sound = false;
        let mined = self.node.mined();
        let open = self.ledger().into_iter().filter(|payment| payment.end.is_none());
        let unproved = open.filter(|it| mined.iter().any(|txid| it.version(txid).is_some()));
        let can_prune = [SCRT, USDC].contains(&N::CHAIN);
        self.scenario.add("prunings", usize::from(can_prune && unproved.count() > 0));
        self.scenario.note(format!("the node prunes {mined:?}"));
        if self.scenario.rng.bool() {
            self.pass_time(15 * MINUTE_MS);
        }
        self.round();
    }

    pub fn fees_change(&mut self) {
        self.ensure_one_waits();
        let times = self.scenario.rng.choice([1, 3, 3, 8, 20]).unwrap();
        self.node.set_fees(times);
        self.scenario.note(format!("fees are {times} times the usual"));
        match self.scenario.rng.u8(..3) {
            0 => self.evict(),
            1 => self.pass_time(70 * MINUTE_MS),
            _ => {}
        }
        self.maybe_round();
    }

    pub fn time_passes(&mut self) {
        let minutes = self.scenario.rng.choice([2, 15, 70]).unwrap();
        self.pass_time(minutes * MINUTE_MS);
        self.maybe_round();
    }

    pub fn pass_time(&mut self, ms: i64) {
        self.elapsed_ms += ms;
        for party in self.parties {
            party.home.shift_clocks(self.elapsed_ms, self.elapsed_ms);
        }
        self.node.age(ms.unsigned_abs() / 1000);
        for order in &mut self.orders {
            order.repeatable &= !matches!(order.kind, Kind::Send { keyed: false } | Kind::ByOwner);
        }
        self.scenario.note(format!("{} minutes pass", ms / MINUTE_MS));
    }

    pub fn shop_changes(&mut self) {
        let seller_mode = self.scenario.rng.choice(TEMPERS).unwrap();
        self.node.evm().unwrap().chain().seller_mode = seller_mode;
        let purchases = self.orders.iter_mut().filter_map(|order| order.purchase());
        for purchase in
            purchases.filter(|it| seller_mode == SellerMode::Keeping && !it.under_way.is_empty())
        {
            purchase.excuse = Some("the seller kept it");
        }
        self.scenario.note(format!("the shop is {seller_mode:?}"));
        let order = self.new_purchase();
        self.pay(order);
    }

    /// The wallet's ETH is enough for anything, for one usual fee, or for nothing.
    pub fn gas_changes(&mut self) {
        let wei = self.scenario.rng.choice([None, Some(N::FEE.into()), Some(0)]).unwrap();
        self.node.evm().unwrap().chain().ether = wei;
        self.scenario.note(format!("the buyer's gas is {wei:?}"));
        self.buyer_pays();
    }

    /// Tries to give a fault a payment to strike.
    fn ensure_one_waits(&mut self) {
        if self.node.payments().len() == self.node.mined().len() && self.scenario.rng.bool() {
            self.buyer_pays();
        }
    }

    fn maybe_round(&mut self) {
        if self.scenario.rng.bool() {
            self.round();
        }
    }
}
