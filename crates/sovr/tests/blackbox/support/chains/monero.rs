use std::cell::RefCell;
use std::collections::BTreeMap;

use sovr_core::Asset;
use sovr_testkit::monero::{self, Fault, Spend};
use sovr_testkit::{MockWalletRpc, TestHome};
use sovr_wallet::XMR;

use super::{StandIn, Trouble};

/// Change stays locked for this many blocks, and a payment is final after as many.
const DEPTH: usize = 10;
/// Funds come as this many coins, so that payments need not wait for change.
const COINS: u64 = 10;
const ON_MAINNET: &str = "43SMrTtLZsyZL81653f6b3BWpU5u6XZ2SRdAaM1MxLCGDcTq6mKi9D11ZgN2hbmCdS9j66xu8Wz3J9wgiwkYssLnEK44756";
const ON_STAGENET: &str = "53ePwJoJDV5ZL81653f6b3BWpU5u6XZ2SRdAaM1MxLCGDcTq6mKi9D11ZgN2hbmCdS9j66xu8Wz3J9wgiwkYssLnEExDU4i";

/// A monero-wallet-rpc holds one wallet, so the payee has its own. The two share no chain:
/// [`StandIn::confirm`] carries payments across.
/// On mainnet, which is the default, `sovr send` needs an owner key.
pub struct WalletRpcs<const STAGENET: bool = false> {
    payer: MockWalletRpc,
    payee: RefCell<Option<MockWalletRpc>>,
    /// The payee's txid for each of the payer's.
    carried: RefCell<BTreeMap<String, String>>,
}

impl<const STAGENET: bool> WalletRpcs<STAGENET> {
    pub fn start_payee(&self, home: &mut TestHome) {
        let mut payee = self.payee.borrow_mut();
        home.set_env("SOVR_XMR_WALLET_RPC_URL", payee.insert(MockWalletRpc::start()).url());
    }

    pub fn age_both(&self, seconds: u64) {
        self.payee.borrow().iter().chain([&self.payer]).for_each(|rpc| rpc.age(seconds));
    }
}

impl<const STAGENET: bool> StandIn for WalletRpcs<STAGENET> {
    const CHAIN: Asset = XMR;
    const PAYEE: &str = if STAGENET { ON_STAGENET } else { ON_MAINNET };
    const FOREIGN_PAYEE: &str = if STAGENET { ON_MAINNET } else { ON_STAGENET };
    const SMALL: u64 = 10_000_000_000;
    const FEE: u64 = monero::FEE;

    fn start() -> Self {
        Self { payer: MockWalletRpc::start(), payee: None.into(), carried: RefCell::default() }
    }

    fn connect(&self, home: &mut TestHome) {
        if STAGENET {
            home.set_env("SOVR_XMR_NETWORK", "stagenet");
        }
        home.set_env("SOVR_XMR_WALLET_RPC_URL", self.payer.url());
    }

    fn prepare(&self, home: &TestHome, name: &str) {
        home.ok(&["xmr", "setup", name]);
    }

    fn enrol(&self, home: &mut TestHome, name: &str) -> String {
        self.connect(home);
        if self.payer.connections() > 0 {
            self.start_payee(home);
        }
        let address = home.init(name);
        self.prepare(home, name);
        address
    }

    fn fund(&self, address: &str, amount: u64) {
        for _ in 0..COINS {
            self.payer.fund(address, amount / COINS);
        }
    }

    fn confirm(&self) {
        self.payer.mine();
        let Some(payee) = &*self.payee.borrow() else { return };
        let is_due = |it: &Spend| it.height.is_some() && payee.index_of(&it.to).is_some();
        for spend in self.payer.accepted().into_iter().filter(is_due) {
            let receive = || payee.fund_unconfirmed(&spend.to, spend.amount, 0);
            self.carried.borrow_mut().entry(spend.txid.clone()).or_insert_with(receive);
        }
        payee.mine();
    }

    fn finalise(&self) {
        (0..DEPTH).for_each(|_| self.confirm());
    }

    fn evict(&self) {
        self.payer.evict();
    }

    fn reorganise(&self) {
        self.payer.reorganise();
        let Some(payee) = &*self.payee.borrow() else { return };
        let (mined, mut carried) = (self.mined(), self.carried.borrow_mut());
        let undone = carried.extract_if(.., |txid, _| !mined.contains(txid));
        undone.for_each(|(_, theirs)| payee.undo_funding(&theirs));
    }

    fn set_fees(&self, times: u64) {
        self.payer.set_fee(times * Self::FEE);
    }

    fn mined(&self) -> Vec<String> {
        let mined = self.payer.accepted().into_iter().filter(|spend| spend.height.is_some());
        mined.map(|spend| spend.txid).collect()
    }

    fn cause(&self, trouble: Trouble) {
        self.payer.inject(match trouble {
            Trouble::LostReply => Fault::DropBroadcastReply,
            Trouble::RejectedButKept => Fault::RejectButKeep,
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::OtherWallet,
        });
    }

    fn heal(&self) {
        self.payer.heal();
    }

    fn payments(&self) -> Vec<String> {
        self.payer.accepted().into_iter().map(|spend| spend.txid).collect()
    }

    fn txid_for_payee(&self, txid: &str) -> String {
        self.carried.borrow()[txid].clone()
    }

    fn fee_of(&self, txid: &str) -> u64 {
        self.payer.fee_of(txid)
    }

    fn paid_to(&self, address: &str) -> u64 {
        self.payer.paid_to(address)
    }

    fn requests(&self) -> usize {
        self.payer.connections()
    }
}
