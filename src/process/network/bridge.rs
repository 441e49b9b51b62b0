//! The link between a sandbox's own loopback and the runner.
//!
//! The first program in the sandbox opens the listening sockets there, hands them to the runner, and becomes the
//! child's command. A socket stays in the network where it was opened, so the runner then accepts the child's
//! connections itself, and no process is left inside to relay them.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The first argument that makes the `ralph` binary a bridge.
pub const ARGUMENT: &str = "__bridge";

/// Where the sandbox shows the `ralph` binary and the runner's socket. Its `/dev` is the one folder that is always new.
pub(super) const PROGRAM: &str = "/dev/ralph/bridge";
pub(super) const SOCKET: &str = "/dev/ralph/socket";

/// Takes ports separated by commas, then a command. Returns only if that cannot be started.
pub fn main(arguments: &[OsString]) -> Result<u8> {
    let [ports, program, arguments @ ..] = arguments else {
        bail!("{ARGUMENT} is for ralph's own use");
    };
    let runner = UnixStream::connect(SOCKET).context("cannot reach the runner")?;
    for port in ports.to_string_lossy().split(',') {
        let port: u16 = port.parse()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        // Not every machine has IPv6, and the ports below 1024 are root's.
        let others = TcpListener::bind((IpAddr::from(Ipv6Addr::LOCALHOST), port));
        for listener in [listener, others].into_iter().flatten() {
            send(&runner, &listener).context("cannot reach the runner")?;
        }
    }
    drop(runner);
    let error = std::process::Command::new(program).args(arguments).exec();
    Err(error).with_context(|| format!("cannot start {}", program.display()))
}

fn send(runner: &UnixStream, listener: &TcpListener) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachments = SendAncillaryBuffer::new(&mut space);
    let sockets = [listener.as_fd()];
    attachments.push(SendAncillaryMessage::ScmRights(&sockets));
    rustix::net::sendmsg(
        runner,
        &[IoSlice::new(&[0])],
        &mut attachments,
        SendFlags::empty(),
    )?;
    Ok(())
}

/// The next listener that the bridge has sent, or `None` after the last.
pub(super) fn receive(bridge: impl AsFd) -> std::io::Result<Option<TcpListener>> {
    // Another job's child must not inherit it.
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachments = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        bridge,
        &mut [IoSliceMut::new(&mut [0])],
        &mut attachments,
        flags,
    )?;
    let socket = attachments.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    Ok(socket.map(TcpListener::from))
}
