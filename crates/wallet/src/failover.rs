//! Moving on to the next node when one cannot answer.

use sovr_core::{Code, Error, Result};

/// Marks an `UNAVAILABLE` that is no fault of the node, so that no other is asked.
#[derive(PartialEq)]
pub struct WalletBusy;

/// Asks the nodes at these positions in turn. If all are unavailable, the error gives every cause.
pub async fn first_answer<T, Answer: Future<Output = Result<T>>>(
    positions: impl Iterator<Item = usize>,
    ask: impl Fn(usize) -> Answer,
) -> Result<T> {
    let mut failures = Error::unavailable("", "");
    for position in positions {
        match ask(position).await {
            Err(error) if error.code == Code::Unavailable && !error.is(WalletBusy) => {
                tracing::debug!("{}", error.message);
                let message = format!("{} {}", failures.message, error.message);
                failures = Error::unavailable(message.trim_start(), error.hint);
            }
            answer => return answer,
        }
    }
    Err(failures)
}
