use sovr_core::Asset;
use sovr_testkit::evm::{FINAL_DEPTH, Fault};
use sovr_testkit::{MockEvm, TestHome};

use super::{StandIn, Trouble};

impl StandIn for MockEvm {
    const CHAIN: Asset = sovr_wallet::USDC;
    const PAYEE: &str = "0xF278cF59F82eDcf871d630F28EcC8056f25C1cdb";
    /// Every EVM network spells addresses alike.
    const FOREIGN_PAYEE: &str = crate::support::PAYEE;
    const SMALL: u64 = 100_000;
    const FEE: u64 = 800_000_000_000;

    fn start() -> Self {
        Self::start()
    }

    fn connect(&self, home: &mut TestHome) {
        home.set_env("SOVR_USDC_RPC_URL", self.url());
    }

    fn fund(&self, address: &str, amount: u64) {
        self.chain().fund(address, amount);
    }

    fn confirm(&self) {
        self.chain().mine();
    }

    fn finalise(&self) {
        let mut chain = self.chain();
        chain.mine();
        chain.pass(FINAL_DEPTH);
    }

    fn evict(&self) {
        self.chain().evict();
    }

    fn reorganise(&self) {
        self.chain().reorganise();
    }

    fn set_fees(&self, times: u64) {
        self.chain().limits.fee_times = times.into();
    }

    fn prune(&self) {
        let mut chain = self.chain();
        chain.limits.pruned = chain.height();
    }

    fn mined(&self) -> Vec<String> {
        self.chain().in_blocks()
    }

    fn cause(&self, trouble: Trouble) {
        self.chain().fault = Some(match trouble {
            Trouble::LostReply => Fault::DropBroadcastReply,
            Trouble::RejectedButKept => Fault::RejectButKeep,
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::WrongChain,
        });
    }

    fn heal(&self) {
        let mut chain = self.chain();
        (chain.fault, chain.limits.pruned) = (None, 0);
    }

    fn payments(&self) -> Vec<String> {
        let chain = self.chain();
        [chain.in_blocks(), chain.in_pool()].concat()
    }

    fn fee_of(&self, txid: &str) -> u64 {
        let chain = self.chain();
        let sent = chain.accepted.iter().find(|it| it.hash.to_string() == txid).unwrap();
        u64::try_from(sent.max_fee).unwrap() * sent.gas
    }

    fn paid_to(&self, address: &str) -> u64 {
        self.chain().paid_to(address)
    }

    fn requests(&self) -> usize {
        self.chain().requests
    }
}
