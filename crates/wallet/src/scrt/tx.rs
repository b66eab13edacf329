//! Building, signing and reading back transactions of one message, in direct mode.

use bitcoin::secp256k1;
use prost::Message;
use sha2::{Digest, Sha256};
use sovr_core::{Address, Amount, Result};
use sovr_gate::Signed;
use sovr_keys::{Signer, secp};

use super::DENOM;
use super::proto::{
    Any, AuthInfo, Coin, Fee, MSG_EXECUTE, MSG_SEND, ModeInfo, MsgExecuteContract, MsgSend,
    PUB_KEY, PubKey, SIGN_MODE_DIRECT, SignDoc, SignerInfo, Single, TxBody, TxRaw,
};

pub struct UnsignedTx {
    pub message: Any,
    pub memo: String,
    /// The last block that may include it.
    pub timeout_height: u64,
    pub gas: u64,
    pub fee: Amount,
    pub account: Account,
    pub chain_id: String,
}

/// As of the latest block: the mempool does not count.
#[derive(Debug, Clone, Copy)]
pub struct Account {
    pub number: u64,
    /// What the next transaction must carry.
    pub sequence: u64,
}

/// What matters of a transaction that we have signed.
#[derive(Debug)]
pub struct Stored {
    pub txid: String,
    pub sequence: u64,
    pub timeout_height: u64,
    /// The amount and the fee.
    pub cost: Amount,
}

pub fn send(from: &Address, to: &Address, amount: Amount) -> Any {
    let (from_address, to_address) = (from.to_string(), to.to_string());
    any(MSG_SEND, &MsgSend { from_address, to_address, amount: coins(amount) })
}

/// `msg` is already encrypted.
pub fn execute(sender: &Address, contract: &Address, msg: Vec<u8>, funds: Amount) -> Any {
    let (sender, contract) = (sender.key_hash().into(), contract.key_hash().into());
    any(MSG_EXECUTE, &MsgExecuteContract { sender, contract, msg, sent_funds: coins(funds) })
}

impl UnsignedTx {
    pub fn sign(self, signer: &Signer) -> Result<Signed> {
        let Self { message, memo, timeout_height, gas, fee, account, chain_id } = self;
        let key = signer.secp256k1_key(&[])?;
        let public_key = PubKey { key: key.public_key().serialize().into() };
        let signer = SignerInfo {
            public_key: Some(any(PUB_KEY, &public_key)),
            mode_info: Some(ModeInfo { single: Some(Single { mode: SIGN_MODE_DIRECT }) }),
            sequence: account.sequence,
        };
        let fee = Some(Fee { amount: coins(fee), gas_limit: gas });
        let doc = SignDoc {
            body_bytes: TxBody { messages: vec![message], memo, timeout_height }.encode_to_vec(),
            auth_info_bytes: AuthInfo { signer_infos: vec![signer], fee }.encode_to_vec(),
            chain_id,
            account_number: account.number,
        };
        let digest = secp256k1::Message::from_digest(Sha256::digest(doc.encode_to_vec()).into());
        let signature = secp().sign_ecdsa(&digest, key.expose()).serialize_compact();
        let SignDoc { body_bytes, auth_info_bytes, .. } = doc;
        let raw = TxRaw { body_bytes, auth_info_bytes, signatures: vec![signature.into()] };
        let bytes = raw.encode_to_vec();
        Ok(Signed { txid: hex::encode_upper(Sha256::digest(&bytes)), bytes })
    }
}

impl Stored {
    pub fn read(signed: &Signed) -> Result<Self> {
        Self::decode(signed).ok_or_else(|| signed.undecodable("Secret"))
    }

    pub fn read_all(signed: &[Signed]) -> Result<Vec<Self>> {
        signed.iter().map(Self::read).collect()
    }

    fn decode(signed: &Signed) -> Option<Self> {
        let raw = TxRaw::decode(&*signed.bytes).ok()?;
        let body = TxBody::decode(&*raw.body_bytes).ok()?;
        let auth = AuthInfo::decode(&*raw.auth_info_bytes).ok()?;
        let Any { type_url, value } = body.messages.first()?;
        let paid = match type_url.as_str() {
            MSG_SEND => MsgSend::decode(&**value).ok()?.amount,
            MSG_EXECUTE => MsgExecuteContract::decode(&**value).ok()?.sent_funds,
            _ => return None,
        };
        let leaving = paid.into_iter().chain(auth.fee?.amount);
        Some(Self {
            txid: signed.txid.clone(),
            sequence: auth.signer_infos.first()?.sequence,
            timeout_height: body.timeout_height,
            cost: leaving.map(|coin| Amount::try_from(coin.amount).ok()).sum::<Option<_>>()?,
        })
    }
}

fn any(type_url: &str, message: &impl Message) -> Any {
    Any { type_url: type_url.to_owned(), value: message.encode_to_vec() }
}

/// The chain refuses a coin of zero.
fn coins(amount: Amount) -> Vec<Coin> {
    let coin = || Coin { denom: DENOM.to_owned(), amount: amount.into() };
    (amount > Amount::ZERO).then(coin).into_iter().collect()
}
