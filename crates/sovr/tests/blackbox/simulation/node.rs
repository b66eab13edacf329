//! What the simulation needs of a chain's stand-in, beyond what the shared suite does.

use sovr_testkit::{MockEsplora, MockEvm, MockLcd, TestHome};

use crate::support::chains::monero::WalletRpcs;
use crate::support::chains::{StandIn, Trouble};

pub const TROUBLES: [Trouble; 5] = [
    Trouble::LostReply,
    Trouble::RejectedButKept,
    Trouble::Rejected,
    Trouble::Down,
    Trouble::Impostor,
];

pub trait Node: StandIn {
    /// Whether a payment that has become too cheap can be signed again at a higher fee.
    const REPLACES: bool = false;

    /// Connects the home of a second wallet on the same chain.
    fn connect_payee(&self, home: &mut TestHome) {
        self.connect(home);
    }

    /// Moves its clock on. Nothing that waits is mined meanwhile.
    fn age(&self, seconds: u64);

    /// Where there are purchases, and gas in another coin.
    fn evm(&self) -> Option<&MockEvm> {
        None
    }
}

impl Node for MockEsplora {
    const REPLACES: bool = true;

    fn age(&self, seconds: u64) {
        self.age(seconds);
    }
}

impl Node for MockLcd {
    fn age(&self, seconds: u64) {
        self.age(seconds);
        self.skip_blocks(seconds / 6);
    }
}

impl Node for WalletRpcs<true> {
    fn age(&self, seconds: u64) {
        self.age_both(seconds);
    }

    fn connect_payee(&self, home: &mut TestHome) {
        self.start_payee(home);
    }
}

impl Node for MockEvm {
    const REPLACES: bool = true;

    fn age(&self, seconds: u64) {
        self.chain().age(seconds);
    }

    fn evm(&self) -> Option<&MockEvm> {
        Some(self)
    }
}
