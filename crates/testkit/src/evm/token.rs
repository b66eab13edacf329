//! The part of USDC's interface that the node answers.

alloy_sol_types::sol! {
    function decimals();
    function balanceOf(address holder);
    function transfer(address to, uint256 value);
    function authorizationState(address authorizer, bytes32 nonce);
    event Transfer(address indexed from, address indexed to, uint256 value);
}
