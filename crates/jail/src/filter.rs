//! The system calls that would reach past bubblewrap's namespaces.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// Set in the number of every call of the x32 interface, which would pass the other rules.
const X32_BIT: u32 = 0x4000_0000;

/// Holds for this process and all that it starts.
pub(crate) fn apply() -> Result<(), seccompiler::Error> {
    // The kernel reads only the low half of these arguments, so only that is compared.
    let when = |argument, value: u32| {
        let is = SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            value.into(),
        );
        SeccompRule::new(vec![is?])
    };
    let rules = BTreeMap::from([
        (libc::SYS_ioctl, vec![when(1, libc::TIOCSTI as u32)?, when(1, libc::TIOCLINUX as u32)?]),
        (libc::SYS_socket, vec![when(0, libc::AF_VSOCK as u32)?]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_add_key, vec![]),
        (libc::SYS_request_key, vec![]),
        (libc::SYS_io_uring_setup, vec![]),
    ]);
    let (refuse, machine) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, machine.try_into()?)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?;
    if machine == "x86_64" { seccompiler::apply_filter_all_threads(&without_x32()) } else { Ok(()) }
}

/// seccompiler has no rule for a range of calls.
fn without_x32() -> [sock_filter; 4] {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ]
}
