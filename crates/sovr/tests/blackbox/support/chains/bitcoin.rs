use sovr_core::Asset;
use sovr_testkit::esplora::Fault;
use sovr_testkit::{MockEsplora, TestHome};

use super::{StandIn, Trouble};

impl StandIn for MockEsplora {
    const CHAIN: Asset = sovr_wallet::BTC;
    const PAYEE: &str = crate::support::PAYEE;
    const FOREIGN_PAYEE: &str = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu";
    const SMALL: u64 = 10_000;
    const FEE: u64 = 300;

    fn start() -> Self {
        Self::start()
    }

    fn connect(&self, home: &mut TestHome) {
        home.use_esplora("regtest", self.url());
    }

    fn fund(&self, address: &str, amount: u64) {
        self.fund(address, amount);
    }

    fn confirm(&self) {
        self.mine();
    }

    fn finalise(&self) {
        self.finalise();
    }

    fn evict(&self) {
        self.clear_mempool();
    }

    fn reorganise(&self) {
        self.reorganise();
    }

    fn set_fees(&self, times: u64) {
        self.set_going_rate(2 * times as u32);
    }

    fn mined(&self) -> Vec<String> {
        self.mined()
    }

    fn cause(&self, trouble: Trouble) {
        self.inject(match trouble {
            Trouble::LostReply => Fault::DropBroadcastReply,
            Trouble::RejectedButKept => Fault::RejectButKeep,
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::WrongGenesis,
        });
    }

    fn heal(&self) {
        self.heal();
    }

    fn payments(&self) -> Vec<String> {
        self.accepted().iter().map(|tx| tx.compute_txid().to_string()).collect()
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
