//! Ctrl-C and its kin: the first asks for a clean stop, the second exits at once.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

static RECEIVED: AtomicU8 = AtomicU8::new(0);

/// The signal that asked this process to stop, if one has.
pub fn received() -> Option<u8> {
    Some(RECEIVED.load(Ordering::Relaxed)).filter(|number| *number != 0)
}

pub fn listen() -> Result<()> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let number = kind.as_raw_value() as u8;
        if kind == SignalKind::hangup() && hangup_is_ignored() {
            continue;
        }
        let mut arrivals = runtime.block_on(async { signal(kind) })?;
        runtime.spawn(async move {
            while arrivals.recv().await.is_some() {
                // A closing terminal hangs up more than once; that is not impatience.
                if RECEIVED.swap(number, Ordering::Relaxed) != 0 && kind != SignalKind::hangup() {
                    // The wardens kill their children, and the next run recovers as from a crash.
                    std::process::exit(128 + i32::from(number));
                }
            }
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

/// True under `nohup`, whose user means the run to outlive the terminal.
#[allow(unsafe_code)]
fn hangup_is_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
