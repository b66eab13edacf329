use sovr_core::{Asset, AssetSpec, Unit};
use sovr_testkit::toy::{self, Fault};
use sovr_testkit::{MockToy, TestHome};

use super::{StandIn, Trouble};

const UNIT: Unit = Unit::new("TOY", 4);

impl StandIn for MockToy {
    /// The tests read only its name and units. The program has its own declaration.
    const CHAIN: Asset =
        Asset(&AssetSpec { name: "toy", unit: UNIT, fee_unit: UNIT, ..*sovr_wallet::SCRT.0 });
    const PAYEE: &str = "toy111111111111111111111111111111111111111111111111111111111111111100";
    const FOREIGN_PAYEE: &str = crate::support::PAYEE;
    const SMALL: u64 = 10_000;
    const FEE: u64 = toy::FEE;

    fn start() -> Self {
        Self::start()
    }

    fn connect(&self, home: &mut TestHome) {
        home.use_program(env!("CARGO_BIN_EXE_sovr-toy"));
        home.set_env("SOVR_TOY_URL", self.url());
    }

    fn fund(&self, address: &str, amount: u64) {
        self.chain().fund(address, amount);
    }

    fn confirm(&self) {
        self.chain().mine();
    }

    fn evict(&self) {
        self.chain().transactions.retain(|it| it.height.is_some());
    }

    fn set_fees(&self, times: u64) {
        assert_eq!(times, 1, "the toy chain's fee is fixed");
    }

    fn mined(&self) -> Vec<String> {
        self.chain().payments().filter(|it| it.height.is_some()).map(|it| it.txid.clone()).collect()
    }

    fn cause(&self, trouble: Trouble) {
        self.chain().fault = Some(match trouble {
            Trouble::LostReply => Fault::KeepAndAnswer(504),
            Trouble::RejectedButKept => Fault::KeepAndAnswer(400),
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::WrongNetwork,
        });
    }

    fn heal(&self) {
        self.chain().fault = None;
    }

    fn payments(&self) -> Vec<String> {
        self.chain().payments().map(|it| it.txid.clone()).collect()
    }

    fn fee_of(&self, _txid: &str) -> u64 {
        toy::FEE
    }

    fn paid_to(&self, address: &str) -> u64 {
        self.chain().paid_to(address)
    }

    fn requests(&self) -> usize {
        self.chain().requests
    }
}
