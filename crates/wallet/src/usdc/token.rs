//! Questions to the token's contract.

use std::time::Duration;

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use sovr_core::{Amount, Error, Result};
use sovr_evm::{Block, NodeUrl, Rpc, Tag, if_kept};
use tokio::sync::OnceCell;

use super::UsdcSettings;
use crate::USDC;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const HINT: &str =
    "Try again later. The owner can name other nodes in SOVR_USDC_RPC_URL or rpcUrl.";

sol! {
    function decimals() returns (uint8);
    function balanceOf(address holder) returns (uint256);
    function transfer(address to, uint256 value) returns (bool);
    function authorizationState(address authorizer, bytes32 nonce) returns (bool);
    event Transfer(address indexed from, address indexed to, uint256 value);
}

pub struct Token {
    pub rpc: Rpc,
    pub address: Address,
    verified: OnceCell<()>,
}

impl Token {
    pub fn new(settings: &UsdcSettings, urls: Vec<NodeUrl>) -> Self {
        let rpc = Rpc::new(urls, settings.chain_id, TIME_LIMIT, HINT)
            .without_nodes(crate::Protocol::offline(USDC));
        Self { rpc, address: settings.token, verified: OnceCell::new() }
    }

    /// Has the node name its chain afresh, and gives that chain's height.
    pub async fn connect(&self) -> Result<u64> {
        self.rpc.recheck_chain();
        let tip = self.rpc.block_number().await?;
        self.verify().await.map(|()| tip)
    }

    /// As [`Token::connect`], for its latest block.
    pub async fn head(&self) -> Result<Block> {
        self.rpc.recheck_chain();
        let head = self.rpc.block(Tag::Latest).await?;
        self.verify().await.map(|()| head)
    }

    /// `None` if the node no longer has that block's state, or the token was not there yet.
    pub async fn held_at(&self, holder: Address, block: u64) -> Result<Option<Amount>> {
        Ok(self.ask_if_kept(balanceOfCall { holder }, block).await?.map(amount))
    }

    pub async fn ask_if_kept<C: SolCall>(&self, call: C, block: u64) -> Result<Option<C::Return>> {
        let answer = self.rpc.view(self.address, &call.abi_encode().into(), block.into()).await;
        Ok(if_kept(answer)?.and_then(|answer| C::abi_decode_returns(&answer).ok()))
    }

    pub async fn held_by(&self, holder: Address) -> Result<Amount> {
        self.verify().await?;
        self.ask(balanceOfCall { holder }, Tag::Latest).await.map(amount)
    }

    pub async fn ask<C: SolCall>(&self, call: C, at: Tag) -> Result<C::Return> {
        let answer = self.rpc.view(self.address, &call.abi_encode().into(), at).await?;
        C::abi_decode_returns(&answer)
            .map_err(|_| self.unsuitable(&format!("does not answer {}", C::SIGNATURE)))
    }

    /// With other decimals, a cap in dollars would mean another sum.
    async fn verify(&self) -> Result<()> {
        let check = || async {
            match self.ask(decimalsCall {}, Tag::Latest).await? {
                decimals if usize::from(decimals) == USDC.unit.decimals => Ok(()),
                other => Err(self.unsuitable(&format!("has {other} decimals, not 6"))),
            }
        };
        self.verified.get_or_try_init(check).await.copied()
    }

    fn unsuitable(&self, fault: &str) -> Error {
        let hint = "The owner should check usdc.token and usdc.rpcUrl in sovr-wallet.json.";
        Error::not_configured(format!("The token {} {fault}.", self.address), hint)
    }
}

/// For the 64-bit checksums and ids of what is stored, never for a sum that is paid or shown.
pub fn saturated(amount: Amount) -> u64 {
    amount.to_u64().unwrap_or(u64::MAX)
}

pub fn amount(value: U256) -> Amount {
    Amount(value.saturating_to())
}
