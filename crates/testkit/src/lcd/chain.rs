//! Accounts, a mempool and blocks, under the Cosmos SDK's rules.

use std::collections::BTreeMap;

use bitcoin::bech32::{self, Bech32, Hrp};
use bitcoin::hashes::{Hash, hash160, sha256};
use bitcoin::secp256k1::ecdsa::Signature;
use bitcoin::secp256k1::{self, PublicKey, Secp256k1};
use jiff::Timestamp;
use prost::Message;

use super::contract::Registry;
use super::proto::{AuthInfo, Coin, MsgExecuteContract, MsgSend, PubKey, SignDoc, TxBody, TxRaw};
use super::{CHAIN_ID, NAMES_CONTRACT};

const MAX_MEMO_BYTES: usize = 256;
/// A node's default price of 0.0125 uscrt.
const GAS_PER_USCRT: u64 = 80;
const FAUCET: [u8; 20] = [0xfa; 20];

/// A code of the `sdk` codespace, and its log.
pub type Rejection = (u32, String);

#[derive(Default)]
pub struct Chain {
    pub height: u64,
    /// How far its clock is ahead.
    pub ahead: std::time::Duration,
    pub accounts: BTreeMap<String, Account>,
    pub mempool: Vec<Tx>,
    pub included: Vec<Tx>,
    pub registry: Registry,
    /// In thousandths of a uscrt, where that is above the default.
    pub gas_price: u64,
    /// By txid.
    pub fees: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    pub number: u64,
    pub sequence: u64,
    pub balance: u64,
}

/// A transaction of one message.
#[derive(Debug, Clone, Default)]
pub struct Tx {
    pub txid: String,
    pub from: String,
    pub to: String,
    pub amount: u64,
    pub fee: u64,
    pub gas: u64,
    pub memo: String,
    pub sequence: u64,
    pub timeout_height: u64,
    /// A contract call, encrypted.
    pub call: Option<Vec<u8>>,
    /// Zero in the mempool.
    pub height: u64,
    pub time: Timestamp,
    /// Not zero if it failed in its block.
    pub code: u32,
}

impl Chain {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.ahead
    }

    pub fn accepted(&self) -> impl Iterator<Item = &Tx> {
        let faucet = address(&FAUCET);
        self.included.iter().chain(&self.mempool).filter(move |tx| tx.from != faucet)
    }

    pub fn fund(&mut self, to: &str, amount: u64, memo: &str) -> String {
        self.height += 1;
        self.account(to).balance += amount;
        let (from, txid) = (address(&FAUCET), txid(&self.height.to_be_bytes()));
        let (to, memo) = (to.to_owned(), memo.to_owned());
        self.include(Tx { txid: txid.clone(), from, to, amount, memo, ..Tx::default() });
        txid
    }

    /// Admission to the mempool, which does not run the message.
    pub fn submit(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        if self.accepted().any(|tx| tx.txid == txid(bytes)) {
            return Err((19, String::new()));
        }
        let parsed = Parsed::read(bytes).ok_or((2, "tx parse error".to_owned()))?;
        let tx = &parsed.tx;
        let account = *self.accounts.get(&tx.from).ok_or((9, "unknown address".to_owned()))?;
        let waiting = self.mempool.iter().filter(|other| other.from == tx.from).count();
        let expected = account.sequence + waiting as u64;
        let mismatch =
            format!("account sequence mismatch, expected {expected}, got {}", tx.sequence);
        let checks = [
            (tx.has_lapsed_at(self.height), 30, "tx timeout height"),
            (tx.memo.len() > MAX_MEMO_BYTES, 12, "memo too large"),
            (self.is_underpriced(tx), 13, "insufficient fee"),
            (tx.fee > account.balance, 5, "insufficient funds"),
            (tx.sequence != expected, 32, &mismatch),
            (!parsed.is_signed_for(account.number), 4, "signature verification failed"),
        ];
        if let Some((_, code, log)) = checks.into_iter().find(|(broken, ..)| *broken) {
            return Err((code, log.to_owned()));
        }
        self.fees.insert(tx.txid.clone(), tx.fee);
        self.mempool.push(parsed.tx);
        Ok(())
    }

    pub fn mine(&mut self, out_of_gas: bool) {
        self.height += 1;
        for mut tx in std::mem::take(&mut self.mempool) {
            if tx.has_lapsed_at(self.height)
                || self.is_underpriced(&tx)
                || tx.sequence != self.account(&tx.from).sequence
            {
                continue;
            }
            let sender = self.account(&tx.from);
            sender.sequence += 1;
            sender.balance -= tx.fee;
            tx.code = if out_of_gas { 11 } else { self.run(&tx) };
            self.include(tx);
        }
    }

    fn is_underpriced(&self, tx: &Tx) -> bool {
        tx.fee < tx.gas.div_ceil(GAS_PER_USCRT).max(tx.gas * self.gas_price / 1000)
    }

    fn run(&mut self, tx: &Tx) -> u32 {
        if self.account(&tx.from).balance < tx.amount {
            return 5;
        }
        if let Some(call) = &tx.call
            && (tx.to != NAMES_CONTRACT || !self.registry.execute(call, &tx.from, tx.amount))
        {
            return 3;
        }
        self.account(&tx.from).balance -= tx.amount;
        self.account(&tx.to).balance += tx.amount;
        0
    }

    fn include(&mut self, tx: Tx) {
        self.included.push(Tx { height: self.height, time: self.now(), ..tx });
    }

    fn account(&mut self, address: &str) -> &mut Account {
        let number = self.accounts.len() as u64 + 12;
        self.accounts.entry(address.to_owned()).or_insert(Account { number, ..Account::default() })
    }
}

impl Tx {
    fn has_lapsed_at(&self, height: u64) -> bool {
        self.timeout_height != 0 && height > self.timeout_height
    }
}

struct Parsed {
    tx: Tx,
    raw: TxRaw,
    key: PublicKey,
}

impl Parsed {
    fn read(bytes: &[u8]) -> Option<Self> {
        let raw = TxRaw::decode(bytes).ok()?;
        let body = TxBody::decode(&*raw.body_bytes).ok()?;
        let auth = AuthInfo::decode(&*raw.auth_info_bytes).ok()?;
        let ([message], [signer]) = (&body.messages[..], &auth.signer_infos[..]) else {
            return None;
        };
        let is_direct = signer.mode_info.as_ref()?.single.as_ref()?.mode == 1;
        let key = PubKey::decode(&*signer.public_key.as_ref()?.value).ok()?.key;
        let (from, to, coins, call) = match message.type_url.as_str() {
            "/cosmos.bank.v1beta1.MsgSend" => {
                let send = MsgSend::decode(&*message.value).ok()?;
                (send.from_address, send.to_address, send.amount, None)
            }
            "/secret.compute.v1beta1.MsgExecuteContract" => {
                let call = MsgExecuteContract::decode(&*message.value).ok()?;
                (address(&call.sender), address(&call.contract), call.sent_funds, Some(call.msg))
            }
            _ => return None,
        };
        let fee = auth.fee?;
        let tx = Tx {
            txid: txid(bytes),
            from,
            to,
            amount: uscrt(&coins)?,
            fee: uscrt(&fee.amount)?,
            gas: fee.gas_limit,
            memo: body.memo,
            sequence: signer.sequence,
            timeout_height: body.timeout_height,
            call,
            ..Tx::default()
        };
        let key = PublicKey::from_slice(&key).ok()?;
        is_direct.then_some(Self { tx, raw, key })
    }

    fn is_signed_for(&self, account_number: u64) -> bool {
        let Self { tx, raw, key, .. } = self;
        let doc = SignDoc {
            body_bytes: raw.body_bytes.clone(),
            auth_info_bytes: raw.auth_info_bytes.clone(),
            chain_id: CHAIN_ID.to_owned(),
            account_number,
        };
        let digest = sha256::Hash::hash(&doc.encode_to_vec()).to_byte_array();
        let digest = secp256k1::Message::from_digest(digest);
        let verifies = |signature| Secp256k1::new().verify_ecdsa(&digest, &signature, key).is_ok();
        address(hash160::Hash::hash(&key.serialize()).as_byte_array()) == tx.from
            && Signature::from_compact(&raw.signatures.concat()).is_ok_and(verifies)
    }
}

pub fn txid(bytes: &[u8]) -> String {
    hex::encode_upper(sha256::Hash::hash(bytes))
}

pub fn address(bytes: &[u8]) -> String {
    bech32::encode::<Bech32>(Hrp::parse_unchecked("secret"), bytes).unwrap()
}

/// `None` for another denomination, or a coin of zero.
fn uscrt(coins: &[Coin]) -> Option<u64> {
    let value =
        |coin: &Coin| coin.amount.parse::<u64>().ok().filter(|n| *n > 0 && coin.denom == "uscrt");
    coins.iter().map(value).sum::<Option<u64>>()
}
