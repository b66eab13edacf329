//! The system's clocks. Code that decides anything takes a [`Moment`] instead of calling this.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};
use sovr_core::Moment;

// Both of these keep counting while the machine sleeps.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

static BOOT: LazyLock<u32> = LazyLock::new(|| {
    boot_uuid().and_then(|uuid| u32::from_str_radix(uuid.get(..8)?, 16).ok()).unwrap_or(0)
});

pub fn now() -> Moment {
    let read = |clock| {
        let time = clock_gettime(clock);
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    };
    let now = Moment { wall: read(ClockId::Realtime), mono: read(SINCE_BOOT), boot: *BOOT };
    crate::hooks::shifted(now)
}

#[cfg(target_os = "macos")]
fn boot_uuid() -> Option<String> {
    use sysctl::Sysctl;
    sysctl::Ctl::new("kern.bootsessionuuid").and_then(|ctl| ctl.value_string()).ok()
}

#[cfg(not(target_os = "macos"))]
fn boot_uuid() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}
