//! One wallet's view of a chain.

use curve25519_dalek::{EdwardsPoint, Scalar};
use monero_address::{AddressType, MoneroAddress, Network};
use monero_ed25519::CompressedPoint;
use monero_primitives::keccak256;

/// What a transaction costs until [`super::MockWalletRpc::set_fee`]: 0.00003 XMR.
pub const FEE: u64 = 30_000_000;
const LOCK_BLOCKS: u64 = 10;

#[derive(Default)]
pub struct Wallet {
    /// The height of the latest block.
    pub tip: u64,
    pub fee: Option<u64>,
    pub addresses: Vec<String>,
    pub coins: Vec<Coin>,
    pub prepared: Vec<Spend>,
    pub spends: Vec<Spend>,
}

/// A transaction of the wallet's own.
#[derive(Debug, Clone)]
pub struct Spend {
    pub txid: String,
    pub to: String,
    pub amount: u64,
    pub fee: u64,
    /// What `relay_tx` takes.
    pub metadata: String,
    pub(super) inputs: Vec<String>,
    pub(super) change: u64,
    pub(super) height: Option<u64>,
    /// Whether the wallet has heard that its daemon took it.
    pub(super) recorded: bool,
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
}

impl Wallet {
    pub fn receive(&mut self, address: &str, amount: u64, unlock_time: u64) -> String {
        let subaddress = self.addresses.iter().position(|it| it == address).expect("our address");
        let txid = hex::encode(keccak256(format!("coin {}", self.coins.len())));
        let coin = Coin { txid: txid.clone(), amount, subaddress, unlock_time, ..Coin::default() };
        self.coins.push(coin);
        txid
    }

    pub fn fund(&mut self, address: &str, amount: u64) -> String {
        let txid = self.receive(address, amount, 0);
        self.coins.last_mut().expect("a coin").height = Some(self.tip + 1);
        self.tip += LOCK_BLOCKS;
        txid
    }

    pub fn mine(&mut self) {
        self.tip += 1;
        for spend in self.spends.iter_mut().filter(|spend| spend.height.is_none()) {
            (spend.height, spend.recorded) = (Some(self.tip), true);
            let (txid, amount) = (spend.txid.clone(), spend.change);
            self.coins.push(Coin { txid, amount, is_change: true, ..Coin::default() });
        }
        for coin in &mut self.coins {
            coin.height.get_or_insert(self.tip);
        }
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
        let address = MoneroAddress::new(Network::Mainnet, AddressType::Subaddress, spend, view);
        self.addresses.push(address.to_string());
    }
}

fn scalar(key: &str) -> Scalar {
    Scalar::from_bytes_mod_order(hex::FromHex::from_hex(key).expect("a key in hex"))
}
