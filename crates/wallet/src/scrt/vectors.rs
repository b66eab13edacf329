//! Bytes made by secretjs 1.22.1, with its extra signing entropy switched off. A transaction's hash
//! covers its body, its fee and its signature.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::{Address, Amount};
use sovr_keys::{IDENTITY_PATH, MasterKey, Phrase, Signer};

use super::cipher::Cipher;
use super::tx::{self, Account, Stored, UnsignedTx};

const PAYEE: &str = "secret1ylgyslls3jur2d0d5vn9ul6cz2lu6z08pl9vqk";
const SEND: &str = "26CED1CF62F3EFEF3DFE698BE6C73768297A1CB04FC45E8C38C624652F80D9F6";
const SEND_OF_ZEROS: &str = "30960BC77C04CB61890154B2EF0A5B57E7E9497FDE2854B62A1D72C7A33A69BB";
const EXECUTE: &str = "0CE8E4644B36C831ECBABD7675BF4BA015FA923AF88DBAF94305FE88F3594156";
const CLIENT_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e5f";
const NETWORK_KEY: &str = "79a631eede1bf9c98f12032cdeadd0e7a079398fc786b88cc846ec89af85a51a";
const NONCE: &str = "202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f";
const CODE_HASH: &str = "ad299bbb5d6c982568e21825d42a80ab89d66a4409abe8c0b0e668e6a9d41635";
const QUERY: &str = "\
    202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f8f40c5adb68f25624ae5b214ea76\
    7a6ec94d829d3d7b5e1ad1ba6f3e2138285f37564df12f6db9494d86d8ecdc52773ef298cf63113890def797178b\
    d375c7d27fa2845d53be4cca9bfbbee73a8710e2006eea61165af4252355401c6c4fbd25c67171e42b405e99ea9c\
    e1711a751f39d8ebbab3358adb0dd2309679e5550d0d88196e3205dcf011da2a6a5f1258426812";
const RESPONSE: &str = "\
    fa44aa9f3d8474327c85614b48a5f1bd413d3c044d3fe75d75deaba151a7c44ec48d44dfce893b68d0576f55c661\
    1d4a88cbc882ee2afbf9542b95c14dc15060a8aa6acb4a2818b40c870f7bbd95f39a5683eea3468e78861f6a7b13\
    24183f7e";

fn signer(abandons: usize, last: &str) -> Signer {
    let phrase = Phrase::parse(&("abandon ".repeat(abandons) + last)).unwrap();
    MasterKey::derive(&phrase).unwrap().signer(IDENTITY_PATH)
}

fn bytes(text: &str) -> [u8; 32] {
    hex::decode(text).unwrap().try_into().unwrap()
}

fn cipher() -> Cipher {
    Cipher::from_parts(bytes(NETWORK_KEY), &bytes(CLIENT_KEY).into(), bytes(NONCE)).unwrap()
}

fn send(from: &Signer, number: u64, sequence: u64) -> UnsignedTx {
    UnsignedTx {
        message: tx::send(from.keys().address(), &PAYEE.parse().unwrap(), Amount(1_500_000)),
        memo: String::new(),
        timeout_height: 0,
        gas: 25_000,
        fee: Amount(2500),
        account: Account { number, sequence },
        chain_id: "pulsar-3".to_owned(),
    }
}

#[test]
fn addresses_and_sends_match() {
    assert_eq!(signer(23, "art").keys().address().as_str(), PAYEE);
    let signer = signer(11, "about");
    let unsigned = UnsignedTx { memo: "invoice 42".to_owned(), ..send(&signer, 12345, 7) };
    assert_eq!(unsigned.sign(&signer).unwrap().txid, SEND);
    assert_eq!(send(&signer, 0, 0).sign(&signer).unwrap().txid, SEND_OF_ZEROS);
}

#[test]
fn a_contract_call_matches_and_reads_back() {
    let (signer, contract) = (signer(11, "about"), Address::from_key_hash([7; 20]));
    let call = cipher().seal(bytes(CODE_HASH), r#"{"register":{"name":"alice.sovr"}}"#).unwrap();
    let message = tx::execute(signer.keys().address(), &contract, call, Amount(1_000_000));
    let unsigned =
        UnsignedTx { message, gas: 200_000, fee: Amount(20_000), ..send(&signer, 12345, 8) };
    let stored = Stored::read(&unsigned.sign(&signer).unwrap()).unwrap();
    assert_eq!((stored.txid.as_str(), stored.sequence, stored.cost.0), (EXECUTE, 8, 1_020_000));
}

#[test]
fn a_query_and_its_response_match() {
    let query = cipher().seal(bytes(CODE_HASH), r#"{"resolve":{"name":"alice.sovr"}}"#).unwrap();
    assert_eq!(hex::encode(query), QUERY);
    let mut response = hex::decode(RESPONSE).unwrap();
    let json = BASE64_STANDARD.decode(cipher().open(&response).unwrap()).unwrap();
    assert_eq!(json, br#"{"address":"secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p"}"#);
    response[20] ^= 1;
    assert_eq!(cipher().open(&response), None);
    assert!(Cipher::new([0; 32]).is_err());
}
