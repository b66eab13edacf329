# What this agent may spend. Changes hold from its next action.
# Under an owner key, run `sovr policy sign` after each one.
# `sovr policy check` shows how this file is understood.
spending:
  # The most for one payment. No approval can lift it.
  per_tx_max: { btc: 0.001 }
  # The most in any 24 hours. Fees have a budget of their own.
  daily_max: { btc: 0.002 }
  # From this amount on, a payment waits for you.
  require_human_above: { btc: 0.0005 }
autonomy:
  # guardian asks you, as set above; sovereign pays anything within the caps.
  mode: guardian
  # Freeze after this many denials in a row; 0 is off.
  auto_freeze_denials: 0
