//! Identity, messages and policy-gated wallets for AI agents, over MCP.
