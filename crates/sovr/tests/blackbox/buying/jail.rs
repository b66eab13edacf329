//! A purchase from within `sovr run`.

use super::{FETCH, buyer};
use crate::support::jail::{mcp, ok};
use crate::support::{text, with};

#[test]
#[ignore = "needs bubblewrap"]
fn the_file_that_a_result_names_can_be_read_in_the_jail() {
    let (alice, _) = buyer();
    let order = with(alice.order(), "url", format!("{}/shop/noise?30000", alice.node.url()));
    let result = mcp(&alice.home, &[], "").start().call(FETCH, order).ok();
    let file = text(&result["file"]);
    let sum = ok(&alice.home, &[], &format!("refused rm {file}; sha256sum < {file}"));
    assert!(sum.starts_with(text(&result["sha256"])), "{sum}");
}
