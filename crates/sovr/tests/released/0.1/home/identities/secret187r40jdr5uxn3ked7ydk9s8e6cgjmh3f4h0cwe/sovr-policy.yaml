spending:
  per_tx_max: { btc: 0.001 }
  daily_max: { btc: 0.002 }
  require_human_above: { btc: 0.0005 }
