use sovr_core::Asset;
use sovr_testkit::lcd::Fault;
use sovr_testkit::{MockLcd, TestHome};
use sovr_wallet::SCRT;

use super::{StandIn, Trouble};

impl StandIn for MockLcd {
    const CHAIN: Asset = SCRT;
    const PAYEE: &str = "secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p";
    /// Secret's own networks all share one prefix.
    const FOREIGN_PAYEE: &str = "cosmos1gkle2qetd47g4qlruxu8kx4m97875t66z4u2ja";
    const SMALL: u64 = 100_000;
    const FEE: u64 = 5000;

    fn start() -> Self {
        Self::start()
    }

    fn connect(&self, home: &mut TestHome) {
        home.set_env("SOVR_SCRT_LCD_URL", self.url());
    }

    fn fund(&self, address: &str, amount: u64) {
        self.fund(address, amount);
    }

    fn confirm(&self) {
        self.mine();
    }

    fn keep_pace(&self) {
        self.mine_at_once();
    }

    fn evict(&self) {
        self.clear_mempool();
    }

    fn set_fees(&self, times: u64) {
        self.set_gas_price(100 * times);
    }

    fn prune(&self) {
        self.prune();
    }

    fn mined(&self) -> Vec<String> {
        self.accepted().into_iter().filter(|tx| tx.height > 0).map(|tx| tx.txid).collect()
    }

    fn cause(&self, trouble: Trouble) {
        self.inject(match trouble {
            Trouble::LostReply => Fault::DropBroadcastReply,
            Trouble::RejectedButKept => Fault::RejectButKeep,
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::WrongChain,
        });
    }

    fn heal(&self) {
        self.heal();
    }

    fn payments(&self) -> Vec<String> {
        self.accepted().into_iter().map(|tx| tx.txid).collect()
    }

    fn fee_of(&self, txid: &str) -> u64 {
        self.fee_of(txid)
    }

    fn paid_to(&self, address: &str) -> u64 {
        self.paid_to(address)
    }

    fn requests(&self) -> usize {
        self.requests()
    }
}
