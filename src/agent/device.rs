//! Screen and wake requests that have been cleared. The result goes out as a command's output would.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use super::machine::Cleared;
use super::screen::Screen;
use crate::policy::{Applications, Case, Device, Mac};
use crate::ssh::channel::Ending;
use crate::ssh::link::{self, Answer};
use crate::ssh::refusal::Refusal;
use crate::ssh::session::Session;

/// A card looks for six bytes of ones, and then its address this many times.
const ADDRESS_REPEATS: usize = 16;

pub(super) async fn serve(device: Device, cleared: Cleared, session: &Session) -> Result<Option<Ending>, Refusal> {
    let done = tokio::task::spawn_blocking(move || carry_out(&cleared.case, &device)).await;
    let result = done.map_err(|error| Refusal::unavailable(error.to_string()))??;
    let sent = session.output.reply(Ok(Answer::Started)).await.and(session.output.stdout(result).await);
    Ok(sent.ok().map(|()| Ending::Status(0)))
}

fn carry_out(case: &Case, device: &Device) -> Result<Vec<u8>, Refusal> {
    let failed = |error: io::Error| Refusal::unavailable(format!("the host could not {device}: {error}"));
    match (device, &case.ceiling) {
        (Device::Observe, _) => {
            let (view, png) = Screen::open(Applications::of(case))?.observe()?;
            Ok([&link::frame(&view).map_err(failed)?, png.as_slice()].concat())
        }
        (Device::Act { window, input }, _) => {
            Screen::open(Applications::of(case))?.act(*window, input).map(|()| Vec::new())
        }
        (Device::Wake { mac, .. }, Some(ceiling)) => {
            wake(*mac, ceiling.wake_address).map(|()| Vec::new()).map_err(failed)
        }
        (Device::Wake { .. }, None) => Err(Refusal::denied("the host has no ceiling")),
    }
}

fn wake(Mac(address): Mac, to: SocketAddr) -> io::Result<()> {
    let socket = if to.is_ipv4() {
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
    } else {
        UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))
    }?;
    socket.set_broadcast(true)?;
    socket.send_to(&[vec![0xFF; 6], address.repeat(ADDRESS_REPEATS)].concat(), to).map(drop)
}
