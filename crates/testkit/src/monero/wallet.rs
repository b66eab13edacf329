//! One wallet's view of a chain.

use curve25519_dalek::{EdwardsPoint, Scalar};
use monero_address::{AddressType, MoneroAddress};
use monero_ed25519::CompressedPoint;
use monero_primitives::keccak256;

/// What a transaction costs until [`super::MockWalletRpc::set_fee`]: 0.00003 XMR.
pub const FEE: u64 = 30_000_000;
/// Coins are locked for this many blocks, and no reorganisation goes as deep.
const LOCK_BLOCKS: u64 = 10;
/// How far past its last subaddress a wallet looks.
const LOOKAHEAD: usize = 200;

#[derive(Default)]
pub struct Wallet {
    /// The height of the latest block.
    pub tip: u64,
    /// How many seconds its clock is ahead.
    pub ahead: u64,
    pub fee: Option<u64>,
    /// All that were ever derived.
    pub addresses: Vec<String>,
    /// The last of them that the wallet's file has.
    pub last_subaddress: usize,
    pub coins: Vec<Coin>,
    pub prepared: Vec<Spend>,
    /// All that the network ever took.
    pub spends: Vec<Spend>,
    receipts: usize,
}

/// A transaction of the wallet's own.
#[derive(Debug, Clone, Default)]
pub struct Spend {
    pub txid: String,
    pub to: String,
    pub amount: u64,
    pub fee: u64,
    /// What `relay_tx` takes.
    pub metadata: String,
    pub height: Option<u64>,
    pub(super) inputs: Vec<String>,
    /// All that comes back to the wallet.
    pub(super) change: u64,
    /// Whether the wallet has heard that its daemon took it, and so knows whom it pays.
    pub(super) recorded: bool,
    /// Whether the network has forgotten it.
    pub(super) dropped: bool,
}

#[derive(Default)]
pub struct Coin {
    /// Also its key image, since each transaction makes one coin.
    pub txid: String,
    pub amount: u64,
    pub subaddress: usize,
    pub height: Option<u64>,
    pub unlock_time: u64,
    pub is_change: bool,
    /// Whether the last scan did not look at its subaddress.
    pub is_missed: bool,
}

impl Wallet {
    pub fn index_of(&self, address: &str) -> Option<usize> {
        self.addresses.iter().position(|it| it == address)
    }

    pub fn receive(&mut self, subaddress: usize, amount: u64, unlock_time: u64) -> String {
        self.receipts += 1;
        let txid = hex::encode(keccak256(format!("coin {}", self.receipts)));
        let coin = Coin { txid: txid.clone(), amount, subaddress, unlock_time, ..Coin::default() };
        self.coins.push(coin);
        txid
    }

    pub fn fund(&mut self, subaddress: usize, amount: u64) -> String {
        let txid = self.receive(subaddress, amount, 0);
        self.coins.last_mut().expect("a coin").height = Some(self.tip + 1);
        self.tip += LOCK_BLOCKS;
        txid
    }

    pub fn going_fee(&self) -> u64 {
        self.fee.unwrap_or(FEE)
    }

    pub fn mine(&mut self) {
        self.tip += 1;
        let fee = self.going_fee();
        let is_due = |it: &&mut Spend| it.height.is_none() && !it.dropped && it.fee >= fee;
        for spend in self.spends.iter_mut().filter(is_due) {
            spend.height = Some(self.tip);
            let (txid, amount) = (spend.txid.clone(), spend.change);
            self.coins.extend((amount > 0).then(|| Coin {
                txid,
                amount,
                is_change: true,
                ..Coin::default()
            }));
        }
        for coin in &mut self.coins {
            coin.height.get_or_insert(self.tip);
        }
    }

    pub fn evict(&mut self) {
        self.spends.iter_mut().for_each(|spend| spend.dropped = spend.height.is_none());
    }

    /// The wallet keeps no record of what was in a block that is undone.
    pub fn reorganise(&mut self) {
        let last = self.spends.iter().filter_map(|spend| spend.height).max();
        let Some(last) = last.filter(|last| self.tip + 1 - last < LOCK_BLOCKS) else { return };
        for spend in self.spends.iter_mut().filter(|spend| spend.height == Some(last)) {
            (spend.height, spend.recorded, spend.dropped) = (None, false, true);
            self.coins.retain(|coin| coin.txid != spend.txid);
        }
    }

    /// Reads the chain from its start. The real wallet tries a whole batch of blocks against the
    /// subaddresses that it had before that batch, and here the chain is one batch.
    pub fn scan(&mut self) {
        let reach = self.last_subaddress + LOOKAHEAD;
        self.coins.iter_mut().for_each(|coin| coin.is_missed = coin.subaddress >= reach);
        let found = self.seen().map(|coin| coin.subaddress).max().unwrap_or(0);
        self.last_subaddress = self.last_subaddress.max(found);
        self.spends.iter_mut().for_each(|spend| spend.recorded = false);
    }

    pub fn seen(&self) -> impl Iterator<Item = &Coin> {
        self.coins.iter().filter(|coin| !coin.is_missed)
    }

    pub fn blocks_to_unlock(&self, coin: &Coin) -> u64 {
        let free_at = coin.height.unwrap_or(self.tip + 1) + LOCK_BLOCKS;
        free_at.max(coin.unlock_time).saturating_sub(self.tip + 1)
    }

    pub fn add_subaddress(&mut self, spend_key: &str, view_key: &str) {
        let (spend, view) = (scalar(spend_key), scalar(view_key));
        let index = u32::try_from(self.addresses.len()).expect("an index").to_le_bytes();
        let hash = keccak256([b"SubAddr\0".as_slice(), view.as_bytes(), &[0; 4], &index].concat());
        let spend = spend + Scalar::from_bytes_mod_order(hash);
        let point = |key: Scalar| {
            let bytes = EdwardsPoint::mul_base(&key).compress().to_bytes();
            CompressedPoint::from(bytes).decompress().expect("a point")
        };
        let (spend, view) = (point(spend), point(spend * view));
        let main = MoneroAddress::from_str_with_unchecked_network(&self.addresses[0]);
        let network = main.expect("an address").network();
        let address = MoneroAddress::new(network, AddressType::Subaddress, spend, view);
        self.addresses.push(address.to_string());
    }
}

fn scalar(key: &str) -> Scalar {
    Scalar::from_bytes_mod_order(hex::FromHex::from_hex(key).expect("a key in hex"))
}
