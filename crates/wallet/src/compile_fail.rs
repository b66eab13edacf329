//! What must not compile outside the gate. Each example follows a twin that compiles, and differs
//! from it in one line.
//!
//! A spending key comes from a permit, and not from the keys that a wallet holds.
//! ```no_run
//! fn sign(keys: &sovr_keys::Keys, permit: sovr_gate::SpendPermit) {
//!     let _key = permit.signer().secp256k1_key(&[]);
//! }
//! ```
//! ```compile_fail,E0624
//! fn sign(keys: &sovr_keys::Keys, permit: sovr_gate::SpendPermit) {
//!     let _key = keys.signing_key("m/44'/60'/0'/0/0");
//! }
//! ```
//!
//! Nor does Monero's.
//! ```no_run
//! fn derive(keys: &sovr_keys::Keys) {
//!     let _keys = keys.monero_public_keys(0);
//! }
//! ```
//! ```compile_fail,E0599
//! fn derive(keys: &sovr_keys::Keys) {
//!     let _keys = keys.monero();
//! }
//! ```
//!
//! Nor does one come from the spending keys that a session holds.
//! ```no_run
//! fn sign(keys: &sovr_gate::SpendingKeys, rail: &dyn sovr_gate::Rail) {
//!     let _ = keys.keys();
//! }
//! ```
//! ```compile_fail,E0624
//! fn sign(keys: &sovr_gate::SpendingKeys, rail: &dyn sovr_gate::Rail) {
//!     let _ = keys.signer(rail);
//! }
//! ```
//!
//! A draft is not signed without a permit.
//! ```no_run
//! fn sign(draft: Box<dyn sovr_gate::Unsigned>, permit: sovr_gate::SpendPermit) {
//!     let _ = draft.sign(permit);
//! }
//! ```
//! ```compile_fail,E0061
//! fn sign(draft: Box<dyn sovr_gate::Unsigned>, permit: sovr_gate::SpendPermit) {
//!     let _ = draft.sign();
//! }
//! ```
//!
//! A permit cannot be made, not even from another.
//! ```no_run
//! fn alter(permit: sovr_gate::SpendPermit) -> sovr_gate::SpendPermit {
//!     permit
//! }
//! ```
//! ```compile_fail,E0451
//! fn alter(permit: sovr_gate::SpendPermit) -> sovr_gate::SpendPermit {
//!     sovr_gate::Permit { 0: permit.into_inner() }
//! }
//! ```
//!
//! It cannot be cloned.
//! ```no_run
//! fn keep(permit: sovr_gate::SpendPermit) {
//!     let _kept = permit;
//! }
//! ```
//! ```compile_fail,E0599
//! fn keep(permit: sovr_gate::SpendPermit) {
//!     let _kept = permit.clone();
//! }
//! ```
//!
//! It is used once.
//! ```no_run
//! fn sign(first: sovr_gate::SpendPermit, second: sovr_gate::SpendPermit) {
//!     let _one = first.signer();
//!     let _other = second.signer();
//! }
//! ```
//! ```compile_fail,E0382
//! fn sign(first: sovr_gate::SpendPermit, second: sovr_gate::SpendPermit) {
//!     let _one = first.signer();
//!     let _other = first.signer();
//! }
//! ```
//!
//! A rail broadcasts no bare bytes.
//! ```no_run
//! use sovr_gate::{BroadcastPermit, Rail, Signed};
//! async fn send(rail: &dyn Rail, signed: Signed, permit: BroadcastPermit) {
//!     let _ = rail.broadcast(permit).await;
//! }
//! ```
//! ```compile_fail,E0308
//! use sovr_gate::{BroadcastPermit, Rail, Signed};
//! async fn send(rail: &dyn Rail, signed: Signed, permit: BroadcastPermit) {
//!     let _ = rail.broadcast(signed).await;
//! }
//! ```
//!
//! Nor does an EVM node's client.
//! ```no_run
//! use sovr_gate::{BroadcastPermit, Signed};
//! async fn send(rpc: &sovr_evm::Rpc, signed: Signed, permit: BroadcastPermit) {
//!     let _ = rpc.send(permit).await;
//! }
//! ```
//! ```compile_fail,E0308
//! use sovr_gate::{BroadcastPermit, Signed};
//! async fn send(rpc: &sovr_evm::Rpc, signed: Signed, permit: BroadcastPermit) {
//!     let _ = rpc.send(signed).await;
//! }
//! ```
//!
//! What a permit to broadcast carries cannot be made.
//! ```no_run
//! use sovr_gate::{Broadcast, BroadcastPermit, Signed};
//! fn make(signed: Signed, permit: BroadcastPermit) -> Broadcast {
//!     permit.into_inner()
//! }
//! ```
//! ```compile_fail,E0624
//! use sovr_gate::{Broadcast, BroadcastPermit, Signed};
//! fn make(signed: Signed, permit: BroadcastPermit) -> Broadcast {
//!     Broadcast::new(signed)
//! }
//! ```
//!
//! It is used once.
//! ```no_run
//! use sovr_gate::{BroadcastPermit, Rail};
//! async fn send(rail: &dyn Rail, first: BroadcastPermit, second: BroadcastPermit) {
//!     let _ = rail.broadcast(first).await;
//!     let _ = rail.broadcast(second).await;
//! }
//! ```
//! ```compile_fail,E0382
//! use sovr_gate::{BroadcastPermit, Rail};
//! async fn send(rail: &dyn Rail, first: BroadcastPermit, second: BroadcastPermit) {
//!     let _ = rail.broadcast(first).await;
//!     let _ = rail.broadcast(first).await;
//! }
//! ```
//!
//! One for gas sends no payment.
//! ```no_run
//! use sovr_gate::{BroadcastPermit, GasUse, Rail};
//! async fn send(rail: &dyn Rail, payment: BroadcastPermit, gas: BroadcastPermit<GasUse>) {
//!     let _ = rail.broadcast(payment).await;
//! }
//! ```
//! ```compile_fail,E0308
//! use sovr_gate::{BroadcastPermit, GasUse, Rail};
//! async fn send(rail: &dyn Rail, payment: BroadcastPermit, gas: BroadcastPermit<GasUse>) {
//!     let _ = rail.broadcast(gas).await;
//! }
//! ```
//!
//! The key for gas signs only through a permit.
//! ```no_run
//! fn sign(key: &sovr_gate::GasKey, permit: sovr_gate::GasPermit) {
//!     let _ = permit.sign(key);
//! }
//! ```
//! ```compile_fail,E0616
//! fn sign(key: &sovr_gate::GasKey, permit: sovr_gate::GasPermit) {
//!     let _ = key.0.sign_recoverable([0; 32]);
//! }
//! ```
